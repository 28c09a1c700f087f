"""The parsers raise only their own errors, ignore where bytes are cut, and agree with others."""

import contextlib
import copy
import email
import email.policy
import gzip
import json
import re
import zlib
from urllib.parse import quote

import msgspec
import pytest
from anthropic.lib.streaming._messages import accumulate_event
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mcp.types import CallToolRequest
from multidict import CIMultiDict
from openai._streaming import SSEDecoder
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from ruamel.yaml import YAML
from yarl import URL

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import BadInput, SetupError, TooLarge
from reviewer_proxy.core.schema import Schema
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.protocols import mcp, review_api, sse, transcripts
from reviewer_proxy.protocols.http import bodies, paths, styles
from reviewer_proxy.protocols.http.bodies import split_parts
from reviewer_proxy.protocols.http.calls import HttpRequest, prepare, read_call
from reviewer_proxy.protocols.http.openapi import read_api
from reviewer_proxy.protocols.llm.anthropic import MessagesStream
from reviewer_proxy.protocols.llm.chat_stream import ChatStream
from reviewer_proxy.protocols.llm.exchange import BrokenReply, StreamError
from reviewer_proxy.protocols.llm.responses import ResponsesStream
from tests.client import call, exchange, tool, user
from tests.provider import Provider, Turn, frame
from tests.servers import SHOP_DOCUMENT

quickly = settings(max_examples=50)

LIMIT = 10**6
DOCUMENT = msgspec.to_builtins(YAML(typ="safe").load(SHOP_DOCUMENT))
API = read_api(json.dumps(DOCUMENT), "shop.json")

TEXT = st.text(max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=4
)
ARGUMENTS = st.dictionaries(st.text("abé", max_size=2), VALUES, max_size=3)
MISFITS = st.sampled_from([None, True, 0, -1, 1, 1.5, "", "x", [], [1], [{}], {}, {"x": 1}])
CUTS = st.lists(st.integers(0, 10**4), max_size=12)


def spelled(*pieces, most=10):
    """Text or bytes made of the pieces that matter to a parser."""
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@st.composite
def damaged(draw, whole):
    """A sound document with a few values removed, or replaced by ones that do not fit."""
    value = json.loads(json.dumps(whole))
    for _ in range(draw(st.integers(1, 3))):
        if found := places(value):
            parent, key = found[draw(st.integers(0, len(found) - 1))]
            parent[key] = copy.deepcopy(draw(MISFITS))
            if draw(st.integers(0, 4)) == 4:
                del parent[key]
    return value


def encoded(value):
    return json.dumps(value).encode()


def cut(data, cuts):
    ends = sorted(each % (len(data) + 1) for each in cuts)
    return [data[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def unless_refused(function, *arguments, errors=BadInput):
    with contextlib.suppress(errors):
        return function(*arguments)
    return None


# Server-sent events

STREAMS = spelled(b"\n", b"\n\n", b"\r", b"\r\n", b"data: a", b"data:b", b": c", b"id: 1", most=14)


def events_of(pieces):
    splitter = sse.Splitter()
    return [event for piece in pieces for event in splitter.feed(piece)], splitter.rest()


@quickly
@given(STREAMS, CUTS)
@example(b"data: a\n\n\n", [9])
def test_events_are_the_same_wherever_a_stream_is_cut_and_no_byte_is_lost(stream, cuts):
    events, rest = events_of(cut(stream, cuts))
    assert (events, rest) == events_of([stream])
    assert b"".join(events) + rest == stream


@quickly
@given(STREAMS)
def test_events_hold_the_data_that_an_sdk_finds(stream):
    stream += b"\n\n\n"
    ours = [sse.data_of(event).decode().split() for event in events_of([stream])[0]]
    theirs = [event.data.split() for event in SSEDecoder().iter_bytes(iter([stream]))]
    assert list(filter(None, ours)) == list(filter(None, theirs))


@quickly
@given(VALUES, st.sampled_from([None, 1]), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_an_event_with_other_data_keeps_its_name_and_id(value, indent, newline):
    original = newline.join([b"id: 7", b"data: old", b"event: message", b"", b""])
    event = sse.with_data(original, json.dumps(value, indent=indent, ensure_ascii=False).encode())
    [read] = SSEDecoder().iter_bytes(iter([event]))
    assert (read.id, read.event, read.json()) == ("7", "message", value)


# Bodies

PART = b'Content-Disposition: form-data; name="a"\r\n\r\n'
CONTENTS = spelled(b"x", b"\r\n", b"\n", b"\r", b"--b", b"--", b" ", b"\xff", PART, most=6)


def multipart_of(contents):
    return b"".join(b"--b\r\n" + PART + content + b"\r\n" for content in contents) + b"--b--"


@quickly
@given(st.lists(CONTENTS, min_size=1, max_size=3), st.just(b"") | CONTENTS)
@example([b"x\n--b\r\n" + PART + b"hidden"], b"")
@example([b"x"], b"\r\n--b\r\n" + PART + b"hidden\r\n--b--")
@example([b"x"], b"hidden")
def test_a_multipart_body_is_refused_or_has_the_parts_that_a_mail_parser_finds(contents, epilogue):
    data = multipart_of(contents) + epilogue
    parts = unless_refused(split_parts, data, b"b", 10)
    if not epilogue and not any(b"--b" in content for content in contents):
        assert [part.content for part in parts] == contents
    if parts is not None:
        head = b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        theirs = email.message_from_bytes(head + data, policy=email.policy.HTTP).get_payload()
        assert [part.content for part in parts] == [p.get_payload(decode=True) for p in theirs]
        assert data.count(b"--b") == len(parts) + 1


QUERIES = spelled(*"a=&;+%[]", "b", "%20", "%2B", "%26", "%3d", "%C3%A9", "%ff", "%00", "%25")


@quickly
@given(QUERIES)
def test_a_query_is_refused_or_has_the_fields_that_aiohttp_finds(query):
    theirs = list(URL.build(query_string=query, encoded=True).query.items())
    assert unless_refused(bodies.read_query, query) in (None, theirs)


@quickly
@given(VALUES, st.booleans(), st.sampled_from([bodies.JSON, "Application/X+JSON; charset=UTF-8"]))
def test_a_json_body_has_the_value_that_was_written(value, escaped, content_type):
    data = json.dumps(value, ensure_ascii=escaped).encode()
    assert encoded(bodies.read_body(data, content_type).value) == encoded(value)


@quickly
@given(spelled(*'{}[]:," 1-.e0\\', '"a"', '"a":', "null", "NaN", "\\ud800", "\x0c", "\u00a0"))
def test_a_json_body_is_refused_or_has_the_value_that_the_standard_parser_finds(text):
    parsed = unless_refused(bodies.read_body, text.encode(), bodies.JSON)
    assert parsed is None or encoded(parsed.value) == encoded(json.loads(text))


@quickly
@given(st.binary(max_size=40), st.sampled_from(["gzip", "deflate"]), st.data())
def test_a_body_decompresses_only_if_it_is_one_whole_stream_within_the_limit(plain, encoding, data):
    packed = gzip.compress(plain, mtime=0) if encoding == "gzip" else zlib.compress(plain)
    assert bodies.decompress(packed, encoding, len(plain)) == plain
    if plain:
        with pytest.raises(TooLarge):
            bodies.decompress(packed, encoding, len(plain) - 1)
    shorter = packed[: data.draw(st.integers(0, len(packed) - 1))]
    for wrong in (shorter, packed + packed, packed + b"\0"):
        with pytest.raises(BadInput):
            bodies.decompress(wrong, encoding, LIMIT)


# Paths, parameters and whole requests

PATHS = spelled(*"//.;\\%+aA", "%2F", "%2e", "%25", "%20", "%00", "%C3%A9", "%C3", "%3F", "41")


@quickly
@given(PATHS)
def test_a_path_is_refused_or_has_the_segments_that_aiohttp_finds(rest):
    theirs = list(URL.build(path="/a" + rest, encoded=True).parts[1:])
    assert unless_refused(paths.segments, "/a" + rest) in (None, theirs)


@quickly
@given(st.text("abé -_", min_size=1).filter(str.strip), st.data())
def test_a_tool_has_one_name_however_its_path_is_percent_encoded(name, data):
    spellings = ([quote(c), "%" + c.encode().hex("%")] for c in name)
    path = "".join(data.draw(st.sampled_from(each)) for each in spellings)
    assert paths.tool_name(f"//{path}/") == name.strip()


WORDS = st.text("abé&+%/", min_size=1, max_size=3)
NUMBERS = {"type": "array", "items": {"type": "integer"}}
RECORD = {"type": "object", "properties": {"n": {"type": "integer"}, "s": {"type": "string"}}}
TYPED = st.one_of(
    st.tuples(st.just({"type": "string"}), WORDS),
    st.tuples(st.just({"type": "boolean"}), st.booleans()),
    st.tuples(st.just({"type": "number"}), st.floats(allow_nan=False, allow_infinity=False)),
    st.tuples(st.just(NUMBERS), st.lists(st.integers(), min_size=1, max_size=3)),
    st.tuples(st.just(RECORD), st.fixed_dictionaries({"n": st.integers()}, optional={"s": WORDS})),
)
STYLES = [
    *((style, explode) for style in ("form", "simple", "label") for explode in (False, True)),
    *(("spaceDelimited", False), ("pipeDelimited", False), ("deepObject", True), ("json", False)),
]


@quickly
@given(TYPED, st.sampled_from(STYLES))
def test_a_value_survives_being_written_and_read_in_any_style(typed, style):
    schema, value = typed
    parameter = styles.Parameter(Schema(schema), *style)
    fields = styles.write_fields("p", value, parameter)
    assert styles.read_fields(fields, {"p": parameter}) == ({"p": value}, set())


@quickly
@given(spelled(*"0019-+.eE_ x", "\u0663", "inf", "nan", most=6))
def test_text_is_a_number_only_if_python_reads_the_same_one(text):
    number = styles.as_number(text)
    assert number is None or number == float(text)
    if type(theirs := unless_refused(json.loads, text, errors=ValueError)) in (int, float):
        assert number == theirs or text != text.strip()


FIELDS = spelled(
    *("&", "=", ",", "|", ";", "[]", "[0]", "[above]", "1", "1e999", "{", "%ff", "%7B%7D"),
    *("&ids", "&tag", "&total", "&size=", "&paid=", "&amount=", "&order_id=", "&then"),
)
CONTENT_TYPES = st.tuples(
    st.sampled_from([bodies.JSON, bodies.FORM, bodies.MULTIPART, "text/plain", ""]),
    spelled("; boundary=b", "; charset=", "utf-8", "x", '"', ";", ",", "\udcff", "世", most=3),
).map("".join)
BODIES = st.one_of(
    st.binary(max_size=8),
    FIELDS.map(str.encode),
    st.dictionaries(st.sampled_from(["amount", "order_id", "body", "_method"]), VALUES).map(
        encoded
    ),
    st.lists(CONTENTS, max_size=2).map(multipart_of),
)
ROUTES = st.sampled_from([(o.tool.method, o.path) for o in API.operations.values()])


@quickly
@given(st.sampled_from([API, None]), ROUTES, PATHS, FIELDS, CONTENT_TYPES, BODIES)
def test_any_request_is_a_call_that_can_be_shown_or_one_with_a_fault(
    api, route, segment, query, content_type, body
):
    method, path = route[0], route[1].replace("{order_id}", segment)
    request = HttpRequest(method, path, query, CIMultiDict({"Content-Type": content_type}), body)
    try:
        made = read_call(request, api, NO_TOOLSET, LIMIT)
    except BadInput as refusal:
        assert str(refusal).startswith("the path")
        return
    assert json.loads(made.shown) == (None if made.fault else made.arguments)
    assert len(made.fingerprint) == 32


NAMES = ["amount", "order_id", "note", "ids", "tag", "total", "body", "_method", "password", "a;b"]


@quickly
@given(
    st.sampled_from([API, None]),
    st.sampled_from([*API.operations, "a/b", "..", "a?b", "é", "%41"]),
    st.dictionaries(st.sampled_from(NAMES), VALUES | PATHS, max_size=3),
)
def test_the_call_that_is_reviewed_is_the_one_that_its_request_makes(api, name, arguments):
    written, request = prepare(Call.of(name, arguments), api, CIMultiDict(), LIMIT)
    if not written.fault:
        assert written == read_call(request, api, NO_TOOLSET, LIMIT)
        assert written.name == name


@quickly
@given(damaged(DOCUMENT), FIELDS)
@example(json.loads(json.dumps(DOCUMENT).replace('"pipeDelimited"', "{}")), "&size=S")
def test_a_damaged_openapi_document_is_refused_at_start_up_or_serves_requests(document, query):
    api = unless_refused(read_api, json.dumps(document), "shop.json", errors=SetupError)
    for name, operation in api.operations.items() if api else ():
        path, headers = operation.path.replace("{order_id}", "7"), CIMultiDict()
        request = HttpRequest(operation.tool.method, path, query, headers, b"")
        assert read_call(request, api, NO_TOOLSET, LIMIT).name == name
        named = Call.of(name, dict.fromkeys(["order_id", *operation.in_query], (1,)))
        assert prepare(named, api, headers, LIMIT)[0].name == name


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.YAMLWarning")
@quickly
@given(spelled(*"[]{}:,-? \n", "a", "&a ", "*a", "<<: ", "!!int ", "!!set ", "2020-13-01", "\0"))
@example("&a [*a]")
@example("2020-13-01")
@example("{[a]: a}")
def test_any_yaml_is_read_or_refused_with_the_name_of_its_file(text):
    try:
        assert not read_api(f"openapi: 3.1.0\ninfo: {text}", "api.yaml").operations
    except SetupError as error:
        assert str(error).startswith("api.yaml: ")


# MCP

MCP_MEMBERS = st.sampled_from(
    [
        *('"id": 1', '"id": null', '"id": [1]', '"method": "tools/call"', '"method": "ping"'),
        *('"Method": "tools/call"', '"\\u006dethod": "tools/call"', '"x": NaN', '"x": "\\ud800"'),
        *('"params": {"name": "a"}', '"params": {"name": "b", "arguments": {"n": 1e2}}'),
        *('"params": {"name": "a", "name": "b"}', '"params": {"name": "a", "arguments": []}'),
        *('"params": {"name": "a", "arguments": {"n": 1, "n": 2}}', '"params": ["a"]'),
    ]
)
MCP_CALL = ['"id": 1', '"method": "tools/call"', '"params": {"name": "c", "arguments": {"n": 1}}']


@quickly
@given(st.sets(st.sampled_from(MCP_CALL), min_size=2), st.lists(MCP_MEMBERS, max_size=2), st.data())
def test_an_mcp_message_that_a_server_could_take_for_a_call_is_read_as_that_call(sound, odd, data):
    members = data.draw(st.permutations([*sorted(sound), *odd]))
    text = "{" + ",\r\n".join(members) + "}\n"
    message = unless_refused(mcp.read_message, text.encode(), errors=mcp.Refusal)
    if message is None or (message.call and message.call.fault):
        assert odd or len(sound) < 3
        return
    assert len(message.line.splitlines()) == 1
    for keep in (dict, lambda pairs: {key.lower(): value for key, value in reversed(pairs)}):
        theirs = json.loads(message.line, object_pairs_hook=keep)
        assert (theirs.get("method") == "tools/call") == bool(message.call)
        if message.call:
            params = CallToolRequest.model_validate(theirs).params
            assert message.call == Call.of(params.name, params.arguments or {})


RESULT = {"content": [{"type": "text", "text": "Done."}], "structuredContent": {"n": 1}}
RESPONSES = [{"id": 1, "result": RESULT}, {"id": 1, "error": {"code": -32602, "message": "No."}}]


@quickly
@given(st.sampled_from(RESPONSES).flatmap(damaged))
@example({"result": {"content": 1}})
def test_any_mcp_response_has_an_outcome_and_loses_nothing_to_a_receipt(response):
    assert mcp.server_message(encoded(response)) == response
    assert mcp.outcome_of(response, 100).state in ("ok", "failed", "unknown")
    if "result" not in response:
        return
    if (amended := json.loads(mcp.with_block(encoded(response), "receipt"))) != response:
        assert amended["result"]["content"].pop() == {"type": "text", "text": "receipt"}
        assert amended == response | {"result": {"content": []} | response["result"]}


LISTED = {"name": "a", "description": "A", "inputSchema": RECORD, "outputSchema": RECORD}


@quickly
@given(damaged(LISTED), MISFITS)
def test_a_damaged_mcp_tool_spoils_no_other_and_is_a_read_only_if_it_says_so(listed, hint):
    listed["annotations"] = {"readOnlyHint": hint}
    tools = mcp.toolset([listed, {"name": "b"}], trust_annotations=True).tools
    assert not tools.pop("b").reads
    assert all(each.reads == (hint is True) for each in tools.values())


# The review API, and transcripts

REVIEW = {
    "messages": [user("Hi"), *exchange(call("find", n=1), "Found.")],
    "tools": [tool("refund", amount="number")],
    "candidates": [{"content": "So.", "tool_calls": [call("refund", amount=5)]}],
}


def read_review(data):
    body = review_api.ReviewBody.read(data)
    return [each.as_draft() for each in body.proposed()], body.transcript(), body.toolset()


@quickly
@given(damaged(REVIEW))
def test_a_damaged_review_request_is_refused_or_loses_no_call(request):
    if read := unless_refused(read_review, encoded(request)):
        drafts, transcript, _ = read
        sent = [len(each.get("tool_calls") or ()) for each in request["candidates"]]
        assert [len(draft.calls) for draft in drafts] == sent
        assert transcript is None or len(transcript.steps) <= 1


@quickly
@given(ARGUMENTS, st.booleans(), st.integers(0, 10**4), st.binary(min_size=1, max_size=2))
def test_arguments_read_alike_as_text_or_object_and_stray_bytes_never_crash(
    arguments, as_text, position, stray
):
    made = call("a", json.dumps(arguments) if as_text else arguments)
    data = encoded({"tool_calls": [made]})
    assert read_review(data)[0][0].calls == (Call.of("a", arguments),)
    read = unless_refused(read_review, stray.join(cut(data, [position])))
    assert read is None or len(read[0]) == 1


USE = {"type": "tool_use", "id": "1", "name": "ls", "input": {"path": "."}}
USED = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "a"}]}
ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "function_call", "call_id": "1", "name": "ls", "arguments": '{"path": "."}'},
    {"type": "function_call_output", "call_id": "1", "output": "a"},
]
RAN = {"id": "1", "name": "ls", "args": {"path": "."}, "status": "success"}
RAN["result"] = [{"functionResponse": {"response": {"output": "a"}}}]
TRANSCRIPTS = {
    "claude-code": [
        {"type": role, "message": {"role": role, "content": content}}
        for role, content in (("user", "Hi"), ("assistant", [USE]), ("user", [USED]))
    ],
    "codex": [{"type": "response_item", "payload": item} for item in ITEMS],
    "gemini-cli": [
        {"id": "u", "type": "user", "content": [{"text": "Hi"}]},
        {"id": "g", "type": "gemini", "content": "", "toolCalls": [RAN]},
    ],
}


def steps_in(agent, data):
    transcript = transcripts.read_transcript(agent, data, own=True)
    return transcript and [(s.call.name, s.call.arguments) for s in transcript.steps]


@settings(quickly, max_examples=3 * quickly.max_examples)
@given(st.one_of(st.tuples(st.just(agent), damaged(each)) for agent, each in TRANSCRIPTS.items()))
@example(("gemini-cli", [{"type": "gemini", "toolCalls": [RAN | {"name": [1]}]}]))
def test_a_damaged_transcript_is_dropped_or_can_be_read_back_from_the_store(written):
    agent, lines = written[0], b"\n".join(map(encoded, written[1]))
    if transcript := transcripts.read_transcript(agent, lines, own=True):
        stored = review_api.read_transcript(bytes(transcript.source.data))
        assert (stored.mark, stored.steps) == (transcript.mark, transcript.steps)


@pytest.mark.parametrize("agent", TRANSCRIPTS)
@quickly
@given(st.integers(1, 30), st.integers(1, 30))
def test_cut_lines_at_the_ends_of_a_transcript_change_nothing(agent, start, end):
    lines = list(map(encoded, TRANSCRIPTS[agent]))
    data = b"\n".join([lines[-1][start:], *lines, lines[0][:-end]])
    assert steps_in(agent, data) == [("ls", {"path": "."})]


# Model streams

READERS = {
    "chat": lambda: ChatStream(None),
    "messages": lambda: MessagesStream(None),
    "responses": lambda: ResponsesStream(expects_calls=False, may_pass=True),
}
CALLS = st.tuples(st.sampled_from(["refund", "wipe"]), ARGUMENTS.map(json.dumps))
TURNS = st.builds(Turn, st.text("aé\n", max_size=4), st.lists(CALLS, min_size=1, max_size=3))
CALL = re.compile(rb'"type": "(tool_use|function_call)"|"tool_calls": \[{')
every_api = pytest.mark.parametrize("api", READERS)


def sdk_events(stream):
    return [e.json() for e in SSEDecoder().iter_bytes(iter([stream])) if e.data != "[DONE]"]


def spoken(api, turn):
    speak = getattr(Provider(), f"_{api}")
    return sdk_events(b"".join(speak({"messages": [], "input": ""}, turn)[1]))


def read_stream(api, events, cuts=()):
    """What goes out at once, and the reply or the type of the error."""
    reader, stream = READERS[api](), b"".join(frame(event, named=False) for event in events)
    try:
        for piece in cut(stream, cuts):
            reader.feed(piece)
        reply = reader.finish()
    except (BrokenReply, StreamError) as error:
        reply = type(error)
    return reader.drain(), reply


def sdk_calls(api, events):
    if api == "chat":
        state = ChatCompletionStreamState()
        for event in events:
            state.handle_chunk(ChatCompletionChunk.construct(**event))
        made = state.current_completion_snapshot.choices[0].message.tool_calls or ()
        return [(each.function.name, json.loads(each.function.arguments or "{}")) for each in made]
    if api == "messages":
        message, buffers = None, {}
        for event in events:
            message = accumulate_event(event=event, current_snapshot=message, json_bufs=buffers)
        return [(each.name, each.input) for each in message.content if each.type == "tool_use"]
    output = [e for e in events if e["type"] == "response.completed"][-1]["response"]["output"]
    return [(item["name"], json.loads(item["arguments"])) for item in output if "call_id" in item]


@every_api
@quickly
@given(TURNS, CUTS)
def test_a_stream_has_the_calls_that_the_sdk_finds_and_holds_them_all_back(api, turn, cuts):
    events = spoken(api, turn)
    live, reply = read_stream(api, events, cuts)
    [attempt] = reply.attempts
    assert [(c.name, c.arguments) for c in attempt.draft.calls] == sdk_calls(api, events)
    assert (attempt.draft.content or "") == turn.text
    assert CALL.search(reply.raw) and not CALL.search(live)


@every_api
@quickly
@given(st.data(), CUTS)
def test_a_damaged_stream_reads_the_same_wherever_it_is_cut_and_leaks_no_call(api, data, cuts):
    events = data.draw(damaged(spoken(api, Turn("So.", (("refund", '{"amount": 5}'),)))))
    live, reply = read_stream(api, events, cuts)
    assert (live, reply) == read_stream(api, events)
    assert reply in (BrokenReply, StreamError) or all(
        len(fingerprint) == 32 for each in reply.attempts for fingerprint in each.draft.fingerprint
    )
    assert not CALL.search(live)


def test_a_block_in_an_event_of_an_unknown_type_does_not_go_out():
    live, reply = read_stream("messages", [{"type": "novel", "index": 0, "content_block": USE}])
    assert (live, reply) == (b"", BrokenReply)


@every_api
@quickly
@given(st.data())
def test_with_events_lost_repeated_or_moved_a_client_gets_only_calls_that_were_read(api, data):
    events = spoken(api, Turn("So.", (("refund", '{"n":9000000}'), ("wipe", "{}"))))
    for _ in range(data.draw(st.integers(1, 2))):
        event = events.pop(source := data.draw(st.integers(0, len(events) - 1)))
        for _ in range(data.draw(st.integers(0, 2))):
            events.insert(max(0, source + data.draw(st.integers(-3, 3))), event)
    live, reply = read_stream(api, events)
    assert not CALL.search(live)
    if reply in (BrokenReply, StreamError) or reply.raw is None:
        return
    ours = reply.attempts[0].draft.calls
    theirs = unless_refused(sdk_calls, api, sdk_events(live + reply.raw), errors=Exception)
    if theirs is not None and not any(each.fault for each in ours):
        assert theirs == [(each.name, each.arguments) for each in ours]
