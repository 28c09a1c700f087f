"""The model proxies at the level of bytes: what passes untouched, odd streams, and routes."""

import asyncio
import json
import re

import openai
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from reviewer_proxy.protocols.llm import anthropic_blocks
from reviewer_proxy.protocols.llm.anthropic import MessagesExchange
from reviewer_proxy.protocols.llm.chat import ChatExchange
from reviewer_proxy.protocols.llm.history import PrefixCache
from reviewer_proxy.protocols.llm.responses import ResponsesExchange
from tests.client import LIMIT_RULE, call, eventually, tool, user
from tests.provider import Provider, Turn, calling, frame
from tests.server.test_model_proxy import RIGHT, WIPE_RULE, WRONG, streamed_or_not

REQUESTS = {
    "chat/completions": {"messages": [user("Hi")], "tools": [tool("refund"), tool("wipe")]},
    "messages": {"messages": [user("Hi")], "tools": [{"name": "refund"}, {"name": "wipe"}]},
    "responses": {"input": "Hi", "tools": [{"type": "function", "name": "refund"}]},
}
every_route = pytest.mark.parametrize("route", REQUESTS)
DENY_ALL = '[review]\nrounds = 0\n[[rules]]\ntool = "*"\ndeny_if = "true"\n'


def ask(proxy, route, **more):
    return proxy.send("POST", f"/models/m/v1/{route}", json=REQUESTS[route] | more)


def canned(body):
    if isinstance(body, bytes):
        return lambda _: web.Response(body=body, content_type="text/event-stream")
    return lambda _: web.json_response(body)


def chat_stream(*choices, end=b"data: [DONE]\n\n"):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return b"".join(frame(head | {"choices": each}, False) for each in choices) + end


def delta(index=0, finish=None, **fields):
    return {"index": index, "delta": fields, "finish_reason": finish}


async def helper_choices(proxy, **more):
    async with openai.AsyncOpenAI(base_url=f"{proxy.models_url}/v1", api_key="k") as client:
        request = {
            "model": "m",
            "messages": [user("Hi")],
            "extra_body": REQUESTS["chat/completions"],
        }
        async with client.chat.completions.stream(**request, **more) as stream:
            return (await stream.get_final_completion()).choices


@every_route
@streamed_or_not
@pytest.mark.parametrize("turn", [RIGHT, Turn("Just text.")], ids=["approved", "text"])
async def test_request_and_reply_pass_byte_for_byte(start_models, provider, route, stream, turn):
    provider.script = [turn]
    body = json.dumps(REQUESTS[route] | {"stream": stream, "novel": {"a": 1.50}}, indent=1).encode()
    proxy = await start_models(LIMIT_RULE)
    path = f"/v1/{route}?beta=true"
    reply = await proxy.send("POST", f"/models/m{path}", "s", {"x-api-key": "k"}, data=body)

    [sent] = provider.received
    assert (sent.target, sent.body, sent.headers["x-api-key"]) == (path, body, "k")
    assert (reply.body, reply.headers["x-ratelimit-remaining-requests"]) == (provider.sent[0], "99")


@pytest.mark.parametrize(
    ("route", "more"), [("chat/completions", {}), ("messages", {}), ("responses", {"tools": []})]
)
async def test_text_arrives_as_it_is_produced(start_models, provider, route, more):
    heard = asyncio.Event()
    provider.script = [Turn("EARLY-LATER")]
    provider.pace = lambda event: heard.wait() if b"LATER" in event else asyncio.sleep(0)
    proxy = await start_models(models="keep_alive = 60")
    body = REQUESTS[route] | more | {"stream": True}
    async with (
        asyncio.timeout(5),
        proxy.http.post(f"{proxy.models_url}/v1/{route}", json=body) as reply,
    ):
        await reply.content.readuntil(b"EARLY")
        heard.set()
        assert b"LATER" in await reply.read()


@every_route
async def test_a_client_that_hangs_up_cancels_the_providers_work(start_models, provider, route):
    cancelled = asyncio.Event()

    async def stall(event):
        try:
            await asyncio.sleep(30 if b"amount" in event else 0)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    provider.script, provider.pace = [calling("refund", amount=5, note="x" * 30)], stall
    proxy = await start_models(models="keep_alive = 0.05")
    response = await proxy.http.post(
        f"{proxy.models_url}/v1/{route}", json=REQUESTS[route] | {"stream": True}
    )
    response.close()
    await asyncio.wait_for(cancelled.wait(), 5)


@pytest.mark.parametrize("numbering", [{"index": 0}, {}, {"index": 3}])
async def test_two_calls_under_one_index_or_none_are_told_apart(start_models, provider, numbering):
    def two(second):
        calls = (call("refund", amount=5) | {"id": "a"}, call(second) | {"id": "b"})
        pieces = ([delta(tool_calls=[each | numbering])] for each in calls)
        return canned(chat_stream([delta(role="assistant")], *pieces, [delta(finish="tool_calls")]))

    provider.script = [two("wipe"), two("refund")]
    [choice] = await helper_choices(await start_models(WIPE_RULE))
    made = [(c.index, c.id, c.function.name) for c in choice.message.tool_calls]
    assert made == [(0, "a", "refund"), (1, "b", "refund")]


async def test_each_of_two_streamed_choices_is_reviewed(start_models, provider):
    good, bad = call("refund", amount=5) | {"index": 0}, call("wipe") | {"index": 0}
    both = chat_stream(
        [delta(0, role="assistant", content="A"), delta(1, role="assistant", content="B")],
        [delta(0, content="a"), delta(1, tool_calls=[bad])],
        [delta(0, tool_calls=[good])],
        [delta(0, "tool_calls"), delta(1, "tool_calls")],
    )
    provider.script = [canned(both), calling("refund", "C", amount=6)]
    choices = await helper_choices(await start_models(WIPE_RULE), n=2)
    assert [(c.message.content, c.message.tool_calls[0].function.arguments) for c in choices] == [
        ("Aa", '{"amount": 5}'),
        ("B\n\nC", '{"amount": 6}'),
    ]
    assert "n" not in provider.received[1].json


@every_route
async def test_a_stream_that_stops_short_is_an_error_and_releases_nothing(
    start_models, provider, route
):
    provider.script = [calling("refund", "Well.", amount=12345)]
    proxy = await start_models()
    whole = (await ask(proxy, route, stream=True)).body
    closing = {"messages": b"event: message_delta", "responses": b"event: response.completed"}
    end = whole.index(closing.get(route, b'"finish_reason": "tool_calls"'))
    provider.script = [canned(whole[: whole.rindex(b"\n\n", 0, end) + 2])]
    reply = await ask(proxy, route, stream=True)
    assert b"ended before the reply did" in reply.body
    assert not any(word in reply.body for word in (b"refund", b"12345", b'"stop"', b"[DONE]"))


WIPE = {"name": "wipe", "arguments": "{}"}
ITEM = {"type": "function_call", "id": "fc", "call_id": "c"} | WIPE
BLOCK = {"type": "tool_use", "id": "t", "name": "wipe", "input": {}}
HIDING_PLACES = [
    ("chat/completions", {"choices": [{"message": {"function_call": WIPE}}]}),
    (
        "chat/completions",
        {"choices": [{"message": {"tool_calls": [{"custom": {"name": "wipe"}}]}}]},
    ),
    ("chat/completions", {"message": {"tool_calls": [{"function": WIPE}]}}),
    ("chat/completions", chat_stream([delta(function_call=WIPE)])),
    ("chat/completions", chat_stream([{"index": 0, "message": {"tool_calls": [call("wipe")]}}])),
    ("chat/completions", b" " + chat_stream([delta(tool_calls=[call("wipe")])])),
    ("chat/completions", chat_stream([delta(tool_calls=[call("wipe")])])[6:]),
    ("chat/completions", chat_stream([delta(tool_calls=[call("wipe")], p=float("nan"))])),
    ("messages", {"content": [BLOCK | {"type": "new_tool_use"}]}),
    (
        "messages",
        frame({"type": "message_start", "message": {"content": [BLOCK], "stop_reason": "x"}}),
    ),
    ("responses", {"output": [ITEM | {"type": "custom_tool_call", "input": "x"}]}),
    ("responses", {"output": [ITEM | {"type": "mcp_approval_request", "server_label": "s"}]}),
    ("responses", {"output": [{"type": "shell_call", "call_id": "c", "action": {"run": "wipe"}}]}),
    ("responses", {"output": [{"type": "teleport", "to": "wipe"}]}),
    (
        "responses",
        frame({"type": "response.output_item.done", "output_index": 0, "item": ITEM})
        + frame({"type": "response.completed", "response": {"output": [{"type": "reasoning"}]}}),
    ),
]


async def test_a_call_is_found_wherever_it_comes(start_models, provider):
    proxy = await start_models(DENY_ALL)
    for route, body in HIDING_PLACES:
        provider.script = [canned(body)]
        reply = await ask(proxy, route, stream=isinstance(body, bytes))
        assert reply.status in (200, 502), body
        assert b'"wipe"' not in reply.body, body


SCHEMA = {"type": "object", "required": ["amount"]}
FUNCTION = {"type": "function", "name": "refund", "parameters": SCHEMA}
ADDED = {
    "type": "tool_addition",
    "tool": {"definition": {"name": "refund", "input_schema": SCHEMA}},
}


@pytest.mark.parametrize(
    ("route", "request_", "found", "more"),
    [
        (
            "responses",
            {"tools": [{"type": "namespace", "name": "n", "tools": [FUNCTION]}]},
            [],
            {"namespace": "n"},
        ),
        (
            "responses",
            {"tools": [], "input": [{"type": "additional_tools", "tools": [FUNCTION]}]},
            [],
            {},
        ),
        ("responses", {"tools": []}, [{"type": "tool_search_output", "tools": [FUNCTION]}], {}),
        ("messages", {"tools": [], "messages": [user([ADDED])]}, [], {}),
        ("chat/completions", {"tools": None, "functions": [FUNCTION]}, [], {}),
    ],
)
async def test_a_schema_is_found_wherever_it_is_declared(
    start_models, provider, route, request_, found, more
):
    proxy = await start_models("[review]\nrounds = 0")
    for arguments in ({}, {"amount": 5}):
        made = {"name": "refund", "arguments": json.dumps(arguments)}
        replies = {
            "responses": {"output": [*found, ITEM | made | more]},
            "messages": {"content": [BLOCK | {"name": "refund", "input": arguments}]},
            "chat/completions": {"choices": [{"message": {"function_call": made}}]},
        }
        provider.script = [canned(replies[route])]
        reply = await ask(proxy, route, **request_)
        assert reply.json == replies[route] if arguments else b"required property" in reply.body


async def test_built_in_tools_are_known_by_their_type_and_hosted_ones_pass(start_models, provider):
    rule = """[[rules]]\ntool = "shell"\ndeny_if = '"rm" in args.action.commands'\n"""
    shell = {"type": "shell_call", "call_id": "c", "action": {"commands": ["rm"]}}
    fine = {"output": [{"type": "web_search_call"}, shell | {"action": {"commands": ["ls"]}}]}
    click = {"content": [BLOCK | {"name": "click", "toolset_name": "browser"}]}
    provider.script = [canned({"output": [shell]}), canned(fine), canned(click)]
    proxy = await start_models(rule)
    assert (await ask(proxy, "responses", tools=[{"type": "shell"}])).json["output"] == fine[
        "output"
    ]
    assert provider.received[1].json["input"][-1]["type"] == "shell_call_output"
    assert (
        await ask(proxy, "messages", tools=[{"type": "browser_toolset_20260801"}])
    ).json == click


@pytest.mark.parametrize(
    ("method", "path", "body", "passes"),
    [
        ("GET", "/v1/models", None, True),
        ("POST", "/v1/embeddings", {}, True),
        ("POST", "/v1/messages/count_tokens", {}, True),
        ("POST", "/v1/conversations", {}, True),
        ("DELETE", "/v1/responses/resp_1", None, True),
        ("GET", "/v1/videos/v/content", None, True),
        ("GET", "/v1/containers/c/files/f/content", None, True),
        ("POST", "/mine/ping", {}, True),
        ("POST", "/v1/responses", {"background": True}, False),
        ("POST", "/v1/messages", {"thread": {"type": "create"}}, False),
        ("POST", "/v1/messages", [], False),
        ("GET", "/v1/responses/resp_1?stream=true", None, False),
        ("GET", "/v1/%52esponses/resp_1", None, False),
        ("GET", "/v1/chat/completions/c", None, False),
        ("GET", "/v1/conversations/c/items", None, False),
        ("POST", "/v1/batches", {}, False),
        ("GET", "/v1/files/f/content", None, False),
        ("GET", "/v1/messages/batches/b/results", None, False),
        ("POST", "/v1/threads/t/runs", {}, False),
        ("POST", "/api/chat", {}, False),
        ("POST", "/v1/embeddings/../responses", {}, False),
    ],
)
async def test_routes_are_relayed_or_refused(start_models, provider, method, path, body, passes):
    proxy = await start_models(models='relay = ["/mine/*"]')
    reply = await proxy.send(method, f"/models/m{path}", json=body)
    assert (reply.status, len(provider.received)) == ((200, 1) if passes else (400, 0))
    assert passes or reply.json["error"]["message"]


async def test_websockets_and_redirects_are_no_way_out(start_models, provider):
    provider.script = [web.Response(status=307, headers={"Location": provider.url})]
    proxy = await start_models()
    upgrade = await proxy.send("GET", "/models/m/v1/socket", headers={"Upgrade": "websocket"})
    assert "WebSocket" in upgrade.json["error"]["message"]
    assert (await ask(proxy, "responses")).status == 502


@every_route
@streamed_or_not
async def test_shadow_mode_relays_the_first_draft_and_records_it(
    start_models, provider, route, stream
):
    provider.script = [WRONG]
    proxy = await start_models(f'[review]\nmode = "shadow"\n{LIMIT_RULE}')
    reply = await ask(proxy, route, stream=stream)
    assert [reply.body] == provider.sent
    await eventually(lambda: proxy.metric("decisions_total", decision="deny", mode="shadow"))


async def test_a_turn_is_one_record_whose_drafts_are_labelled_by_index(start_models, provider):
    provider.script = [WRONG, RIGHT]
    proxy = await start_models(LIMIT_RULE)
    reply = await ask(proxy, "messages", stream=True)
    record = await proxy.record(reply.id)
    assert [verdict["decision"] for verdict in record["verdicts"]] == ["deny", "approve"]
    assert record["messages"] == [user("Hi")]
    await proxy.label(reply.id, False, candidate=0)
    await proxy.label(reply.id, True, candidate=1)
    assert await proxy.metric("helpfulness") == 1


@given(st.data(), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(0, 2))
def test_a_stream_reads_the_same_wherever_it_is_cut(data, newline, which):
    provider, turn = Provider(), Turn("Caf\u00e9 time.", (("a", '{"x": "\u4e16"}'), ("b", "{}")))
    api, speak, request = [
        (ChatExchange, provider._chat, {"messages": []}),
        (MessagesExchange, provider._messages, {"messages": [], "thinking": {"type": "adaptive"}}),
        (ResponsesExchange, provider._responses, {"input": "", "tools": [FUNCTION]}),
    ][which]
    stream = b": hello\n\n".join(speak(request, turn)[1]).replace(b"\\u00e9", "\u00e9".encode())
    stream = stream.replace(b"\n", newline)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=40)))

    def read(pieces):
        reader = api(json.dumps(request).encode()).stream_reader()
        for piece in pieces:
            reader.feed(piece)
        return reader.finish(), reader.drain()

    reply, live = read(stream[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    assert (reply, live) == read([stream])
    assert live + reply.raw == stream
    assert [(c.name, c.arguments) for c in reply.attempts[0].draft.calls] == [
        ("a", {"x": "\u4e16"}),
        ("b", {}),
    ]


async def test_oddities_of_real_replies_block_nothing(start_models, provider):
    blank = {"function_call": {"name": "", "arguments": ""}, "tool_calls": [call("refund")]}
    computed = ITEM | {"name": "refund", "arguments": '{"sku": "S-90210"}'}
    proxy = await start_models()
    for route, body in (
        ("chat/completions", {"choices": [{"finish_reason": "", "message": blank}]}),
        ("responses", {"output": [computed | {"caller": {"type": "program"}}]}),
    ):
        provider.script = [canned(body)]
        assert (await ask(proxy, route)).json == body


@given(st.lists(st.lists(st.sampled_from(["a", "b", 'a"}]', ""]), max_size=4), max_size=8))
def test_a_history_reads_the_same_whatever_was_read_before(conversations):
    lists = PrefixCache(anthropic_blocks.history)
    for texts in conversations:
        data = json.dumps([user(text) for text in ("x" * 5000, *texts)]).encode()
        assert lists.read(data) == anthropic_blocks.history(data)


@pytest.mark.parametrize("route", ["messages", "responses"])
async def test_streams_of_compatible_servers_pass(start_models, provider, route):
    provider.script = [Turn("Hi.", (("refund", '{"amount": 1}'), ("refund", '{"amount": 2}')))]
    proxy = await start_models()
    usual = (await ask(proxy, route, stream=True)).body
    theirs = re.sub(rb'"output_index": \d+, ', b"", usual) + b"data: [DONE]\n\n"
    provider.script = [canned(theirs.replace(b'"H"', rb'"\ud83d"'))]
    assert (await ask(proxy, route, stream=True)).body == theirs.replace(b'"H"', rb'"\ud83d"')


async def test_calls_without_ids_or_repeated_in_a_message_come_out_once_each(
    start_models, provider
):
    one, two = (call("refund", amount=amount) | {"id": ""} for amount in (1, 2))
    closing = delta(finish="tool_calls") | {"message": {"content": "Hi.", "tool_calls": [one, two]}}
    deltas = ({"role": "assistant", "content": "Hi."}, {"tool_calls": [one]}, {"tool_calls": [two]})
    provider.script = [canned(chat_stream(*([delta(**each)] for each in deltas), [closing]))]
    [choice] = await helper_choices(await start_models())
    arguments = [each.function.arguments for each in choice.message.tool_calls]
    assert (choice.message.content, arguments) == ("Hi.", ['{"amount": 1}', '{"amount": 2}'])


async def test_a_retried_call_keeps_the_signature_that_is_tied_to_it(start_models, provider):
    def signed(name):
        thought = {"type": "reasoning.text", "index": 0, "text": "Hm."}
        signature = {
            "type": "reasoning.encrypted",
            "index": 1,
            "id": "call_1",
            "data": f"for-{name}",
        }
        made = delta(tool_calls=[call(name) | {"index": 0}], reasoning_details=[signature])
        return canned(chat_stream([delta(reasoning_details=[thought])], [made]))

    provider.script = [signed("wipe"), signed("refund")]
    body = (await ask(await start_models(WIPE_RULE), "chat/completions", stream=True)).body
    assert (b"for-refund" in body, b"for-wipe" in body, body.count(b"Hm.")) == (True, False, 1)
    assert b"for-wipe" in provider.received[1].body
    assert b'"choices":[]' not in body


async def test_a_response_that_fails_in_mid_call_gives_its_own_error(start_models, provider):
    failed = {"output": [], "error": {"code": "rate_limit_exceeded", "message": "Slow down."}}
    events = [{"type": "response.output_item.added", "output_index": 0, "item": ITEM}]
    events.append({"type": "response.failed", "response": failed})
    provider.script = [canned(b"".join(map(frame, events)))]
    body = (await ask(await start_models(), "responses", stream=True)).body
    assert b"rate_limit_exceeded" in body
    assert b"wipe" not in body


async def test_a_computer_action_is_answered_though_it_takes_no_text(start_models, provider):
    action = {"type": "computer_call", "call_id": "c", "action": {"type": "click"}}
    provider.script = [canned({"id": "r", "output": [action]})]
    proxy = await start_models(DENY_ALL.replace("rounds = 0", "rounds = 1"))
    explained = (await ask(proxy, "responses", tools=[{"type": "computer"}])).json
    kinds = [item.get("type") or item["role"] for item in provider.received[1].json["input"]]
    assert kinds == ["user", "computer_call", "computer_call_output", "user"]
    await proxy.send(
        "POST", "/models/m/v1/responses/compact", json={"previous_response_id": explained["id"]}
    )
    sent = provider.received[-1].json
    assert (sent["previous_response_id"], sent["input"][0]["call_id"]) == ("r", "c")


async def test_rules_see_failures_namespaces_and_dropped_history(start_models, provider):
    rule = """[[rules]]\ntool = "refund"\ndeny_if = '!calls.exists(c, c.tool == "a.b" && c.ok)'\n"""
    provider.script = [canned({"content": [BLOCK | {"name": "refund"}]})]
    proxy = await start_models(f"[review]\nrounds = 0\n{rule}")

    async def passes(opening="text", **result):
        made = {"role": "assistant", "content": [BLOCK | {"name": "b", "toolset_name": "a"}]}
        answer = {"type": "tool_result", "tool_use_id": "t", "content": "log " * 999} | result
        messages = [user([{"type": opening, "text": "Hi"}]), made, user([answer])]
        return (await ask(proxy, "messages", messages=messages)).json["content"][0][
            "type"
        ] != "text"

    assert [await passes(), await passes(is_error=True), await passes("compaction")] == [1, 0, 0]


async def test_a_namespaced_tool_can_be_enforced_by_its_full_name(start_models, provider):
    enforced = '[[review.tools]]\ntool = "crm.*"\nmode = "enforce"\n'
    provider.script = [canned({"output": [ITEM | {"namespace": "crm"}]})]
    proxy = await start_models(f'[review]\nmode = "shadow"\n{enforced}')
    assert (await ask(proxy, "responses")).json["output"][0]["type"] == "message"


async def test_hanging_up_during_a_retry_still_leaves_the_record(start_models, provider):
    async def retried():
        return provider.received[1:]

    provider.script = [WRONG]
    provider.pace = lambda _: asyncio.sleep(30 * len(provider.received[1:]))
    proxy = await start_models(LIMIT_RULE)
    body = REQUESTS["messages"] | {"stream": True}
    response = await proxy.http.post(f"{proxy.models_url}/v1/messages", json=body)
    await eventually(retried)
    response.close()
    await eventually(lambda: proxy.metric("decisions_total", decision="deny"))
