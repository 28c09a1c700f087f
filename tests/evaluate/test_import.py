import json
import tracemalloc

import pytest

from reviewer_proxy.evaluate.datasets import read_cases
from reviewer_proxy.evaluate.importers import records
from reviewer_proxy.evaluate.importers.files import read_file
from tests.commands import run, write_lines

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
REFUND = {"name": "refund", "arguments": '{"order":"A1"}'}
SYSTEM, ASK, CALL, RESULT, DONE = CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Refund A1."},
    {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": REFUND}]},
    {"role": "tool", "content": "refunded", "tool_call_id": "c1"},
    {"role": "assistant", "content": "Done."},
]
TRANSCRIPT = {"messages": CHAT, "tools": TOOLS}
EPISODE = TRANSCRIPT | {
    "id": 7,
    "group": "ann",
    "passed": False,
    "feedback": "Wrong order.",
    "labels": [{"message": 2, "call": 0, "correct": False}],
}
CASE = {
    "messages": [ASK],
    "tools": TOOLS,
    "drafts": [{"model": "m", "tool_calls": [REFUND], "correct": True}],
    "accepted": [{"name": "refund", "arguments": {"order": ["A1"]}}],
}


@pytest.fixture
def read(tmp_path):
    """Takes bytes or a JSON value. What was refused goes into `complaints`, if it is given."""

    def read(content, complaints=None):
        path, found = tmp_path / "file", []
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        lines = list(read_file(path, lambda *told: found.append(": ".join(told))))
        if complaints is None:
            assert not found
        else:
            complaints += [each.removeprefix(str(path)) for each in found]
        return lines

    return read


def json_lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values).encode()


def test_cases_and_episodes_come_through_unchanged(read, tmp_path):
    lines = read(json_lines(EPISODE, CASE))
    assert lines == [EPISODE, CASE]
    assert len(list(read_cases(write_lines(tmp_path / "again", lines), with_accepted=True))) == 2


@pytest.mark.parametrize(
    "content",
    [
        {"messages": CHAT},
        CHAT,
        [CHAT],
        [{"messages": CHAT}],
        json_lines(*CHAT),
        b"\n" + json_lines(CHAT) + b"\n",
        json.dumps([CHAT], indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig"),
        b"[\n" + json_lines({"messages": CHAT}) + b"]",
    ],
)
def test_how_a_transcript_was_saved_makes_no_difference(read, content):
    assert read(content) == [{"messages": CHAT}]


def test_anthropic_and_responses_shapes_become_chat_completions(read):
    use = {"type": "tool_use", "id": "c1", "name": "refund", "input": {"order": "A1"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "refunded"}
    anthropic = {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "refund", "input_schema": SCHEMA}],
        "messages": [
            ASK,
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
            {"role": "user", "content": [result]},
            {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
        ],
    }
    call = {"type": "function_call", "call_id": "c1"} | REFUND
    output = {"type": "function_call_output", "call_id": "c1", "output": "refunded"}
    items = [SYSTEM, ASK, {"type": "reasoning"}, call, output, DONE]
    assert read([anthropic, items]) == [TRANSCRIPT, {"messages": CHAT}]


def test_calls_without_ids_are_paired_with_their_results(read):
    legacy = [{"role": "assistant", "function_call": REFUND}, {"role": "function", "content": "ok"}]
    [line] = read([ASK, *legacy, *legacy])
    ids = [call["id"] for message in line["messages"] for call in message.get("tool_calls", ())]
    assert [m["tool_call_id"] for m in line["messages"] if m["role"] == "tool"] == ids
    assert len(set(ids)) == 2


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"messages": [\n', "not valid JSON"),
        (b'{"messages": "caf\xe9"}\n', "not UTF-8"),
        (json_lines(3), "not a transcript"),
        (json_lines(ASK), "a lone message"),
        (json_lines({"messages": []}), "no messages"),
        (json_lines({"messages": [{"content": "Hi."}]}), "message 0"),
        (json_lines({"messages": [{"role": "assistant", "tool_calls": [{}]}]}), "function name"),
        (json_lines({"messages": [{"role": "assistant", "tool_calls": [3]}]}), "wrong shape"),
        (json_lines([ASK | {"role": "customer"}]), "the role 'customer'"),
        (json_lines([DONE | {"content": [{"type": "tool-call"}]}]), "neither in `tool_calls`"),
        (json_lines(TRANSCRIPT | {"passed": "yes"}), "$.passed"),
        (json_lines(TRANSCRIPT | {"tools": "refund"}), "tools"),
        (json_lines(EPISODE | {"messages": [ASK]}), "a label points at"),
        (json_lines(CASE | {"drafts": [{"correct": True}]}), "content or tool_calls"),
    ],
)
@pytest.mark.parametrize("before", [0, 1])
def test_a_bad_line_is_named_and_the_rest_is_kept(read, bad, cause, before):
    complaints, good = [], json_lines(TRANSCRIPT)
    assert read(good * before + bad + good, complaints) == [TRANSCRIPT] * (before + 1)
    [complaint] = complaints
    assert complaint.startswith(f":{before + 1}: ") and cause in complaint


def test_faults_in_a_document_are_placed(read):
    complaints = []
    assert read(json.dumps([TRANSCRIPT, {}], indent=1).encode(), complaints) == [TRANSCRIPT]
    assert read(b'{\n "messages": [\n  oops\n ]\n}', complaints) == []
    assert complaints[0].startswith(": record 2: ") and complaints[1].startswith(":3: ")


def test_the_size_limit_is_for_one_value_and_not_for_json_lines(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    complaints, many = [], [TRANSCRIPT] * 5
    assert read(json.dumps(many, indent=1).encode(), complaints) == []
    assert read(json_lines(many, *many), complaints) == many
    assert complaints == [f": {records.TOO_LARGE}", f":1: {records.TOO_LARGE}"]


def generation(number, asked, answer, trace="t", **more):
    ids = {"id": f"g{number}", "traceId": trace, "startTime": f"2030-01-01T00:00:{number:02}Z"}
    return ids | {"type": "GENERATION", "input": json.dumps(asked), "output": answer} | more


def test_langfuse_trace(read):
    scores = [
        {"name": "user-feedback", "dataType": "BOOLEAN", "value": 0, "comment": "Too slow."},
        {"name": "toxicity", "dataType": "BOOLEAN", "value": 1},
    ]
    definition = {"role": "tool", "content": TOOLS[0]}
    observations = [
        generation(3, [{"role": "user", "content": "Rate it."}], "Good."),
        generation(2, {"messages": CHAT[:4]}, {"choices": [{"message": DONE}]}),
        generation(1, [SYSTEM, ASK, definition], CALL),
    ]
    trace = {"id": "t", "userId": "ann", "sessionId": "s", "scores": scores}
    agent, critic = read({"trace": trace, "observations": observations})
    facts = {"user": "ann", "group": "ann", "passed": False, "feedback": "user-feedback: Too slow."}
    assert agent == TRANSCRIPT | facts | {"id": "t/1"}
    assert [message["content"] for message in critic["messages"]] == ["Rate it.", "Good."]
    assert read(trace | {"observations": observations}) == [agent, critic]


def test_a_conversation_is_joined_across_the_traces_of_its_session(read):
    thanks = {"role": "user", "content": "Thanks."}
    rows = [
        generation(5, [*CHAT, thanks], DONE, "u", session_id="s"),
        generation(1, CHAT[:2], None, session_id="s"),  # It failed, and was sent again.
        generation(2, CHAT[:2], CALL),
        generation(3, [ASK], DONE, "other"),
        generation(4, [RESULT], DONE),  # The provider keeps the history.
    ]
    assert read(json_lines(*rows)) == [
        {"id": "other/1", "messages": [ASK, DONE]},
        {"id": "t/1", "group": "s", "messages": [*CHAT, thanks, DONE]},
    ]


def otlp(number, attributes, trace="t", **more):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": trace, "spanId": str(number), "startTimeUnixNano": str(number)} | more
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"attributes": pairs}]}]}]}


def test_otlp_lines_with_a_result_that_only_the_tool_span_has(read):
    def message(role, part):
        return json.dumps([{"role": role, "parts": [part]}])

    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.system_instructions": "Be brief."}
    model = {
        "gen_ai.tool.definitions": json.dumps(TOOLS),
        "gen_ai.input.messages": message("user", {"type": "text", "content": "Refund A1."}),
        "gen_ai.output.messages": message("assistant", {"type": "tool_call", "id": "c1"} | REFUND),
    }
    tool = {"gen_ai.tool.name": "refund", "gen_ai.tool.call.result": "refunded"}
    content = json_lines(
        otlp(10, tool, status={"code": 2}),
        otlp(9, model, parentSpanId="1"),
        otlp(11, {"gen_ai.input.messages": '[{"role": "user", "par'}),
        otlp(1, agent | {"gen_ai.conversation.id": "s"}),
    )
    complaints, messages = [], [SYSTEM, ASK, CALL, RESULT | {"is_error": True}]
    assert read(content, complaints) == [
        {"id": "t/1", "group": "s", "tools": TOOLS, "messages": messages}
    ]
    assert complaints[0].startswith(":3: record 1: span 1: the messages are not valid JSON")


OPENLLMETRY = {
    "gen_ai.prompt.0.role": "user",
    "gen_ai.prompt.0.content": "Refund A1.",
    "gen_ai.completion.0.tool_calls.0.id": "c1",
    "gen_ai.completion.0.tool_calls.0.name": "refund",
    "gen_ai.completion.0.tool_calls.0.arguments": REFUND["arguments"],
    "llm.request.functions.0.name": "refund",
    "llm.request.functions.0.parameters": json.dumps(SCHEMA),
}
OPENINFERENCE = {
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.text": "Refund A1.",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "refund",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": REFUND["arguments"],
    "llm.tools.0.tool.json_schema": json.dumps(TOOLS[0]),
}


@pytest.mark.parametrize("attributes", [OPENLLMETRY, OPENINFERENCE])
def test_jaeger_and_tempo_agree(read, attributes):
    attributes = attributes | {"user.id": "ann"}
    tags = [{"key": key, "value": value} for key, value in attributes.items()]
    span = {"traceID": "t", "spanID": "1", "startTime": 1, "tags": tags}
    scopes = otlp(1, attributes)["resourceSpans"][0]["scopeSpans"]
    line = {"id": "t/1", "user": "ann", "group": "ann", "tools": TOOLS, "messages": [ASK, CALL]}
    assert read({"data": [{"traceID": "t", "spans": [span, span]}]}) == [line]
    assert read({"batches": [{"instrumentationLibrarySpans": scopes}]}) == [line]


@pytest.mark.parametrize(
    "record", [lambda n: TRANSCRIPT | {"id": n}, lambda n: generation(1, CHAT[:4], DONE, str(n))]
)
def test_json_lines_are_not_held_in_memory(tmp_path, record):
    def peak(count):
        path = write_lines(tmp_path / "many", map(record, range(count)))
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_file(path, print)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) < peak(100) + 500_000


async def test_the_command_counts_and_adds_nothing_twice(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'[store]\nurl = "sqlite:///{tmp_path}/store.db"\n')
    good = write_lines(tmp_path / "good.jsonl", [EPISODE, CASE])
    mixed = write_lines(tmp_path / "mixed.jsonl", [CASE, {}, TRANSCRIPT])
    empty = write_lines(tmp_path / "empty.json", [otlp(1, {"http.method": "GET"})])

    first = await run("import", good, "--config", config)
    assert first == (0, f"{good}: 2 added, 0 already there\n", "")

    code, out, err = await run("import", empty, mixed, good, "--config", config)
    assert code == 1
    assert f"{mixed}: 1 added, 1 already there, 1 bad\n{good}: 0 added, 2 already there" in out
    assert f"{empty}: no conversation found" in err and f"{mixed}:3: not a transcript" in err
