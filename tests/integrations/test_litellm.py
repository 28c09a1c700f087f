"""The guardrail route, alone and behind a real LiteLLM proxy with the manual's settings."""

import asyncio
import contextlib
import json
import os
import shutil

import aiohttp
import pytest
from aiohttp import web
from ruamel.yaml import YAML

from reviewer_proxy.server.routes.litellm import ROUTE
from tests import processes
from tests.api.rules import ONCE, RULES
from tests.client import call, exchange, tool, user
from tests.integrations.test_manual import PAGES, blocks
from tests.provider import Provider, calling, frame

PAGE = (PAGES / "litellm.md").read_text()
AGENT_KEY, MASTER_KEY = "a-made-up-key-for-a-test", "sk-another-made-up-key-for-a-test"
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE += ("AUTOROUTER_PRESETS",)
REFUND = tool("refund", order_id="string", amount="integer")
ASKED = [user("Refund A1001.")]
EARLIER = exchange(call("refund", order_id="A1001", amount=5), "Refunded.")


async def tell(proxy, input_type, **fields):
    event = {"input_type": input_type, "litellm_call_id": "one"} | fields
    return await proxy.send("POST", ROUTE, json=event)


async def test_another_replica_finds_the_conversation(start):
    first, second = await start(RULES), await start(RULES)
    await tell(first, "request", structured_messages=ASKED + EARLIER, tools=[REFUND])
    await first.stop()
    again = await tell(second, "response", tool_calls=[call("refund", order_id="A1001", amount=6)])
    assert ONCE in again.json["blocked_reason"]


async def test_a_missing_conversation_is_not_an_empty_one(start):
    proxy, named = await start(RULES), {"request_headers": {"x-reviewer-session": "s"}}
    refund = call("refund", order_id="A1001", amount=6)
    assert (await tell(proxy, "response", tool_calls=[refund], **named)).json["action"] == "BLOCKED"
    assert (await tell(proxy, "response", tool_calls=[call("look")])).json == {"action": "NONE"}


async def test_only_calls_are_reviewed_and_unreadable_ones_never_pass(start):
    proxy = await start()
    assert (await tell(proxy, "request", tool_calls=[call("a", "{")])).json == {"action": "NONE"}
    assert (await tell(proxy, "response", tool_calls=None)).json == {"action": "NONE"}
    assert (await tell(proxy, "response", tool_calls=[call("a", "{")])).json["action"] == "BLOCKED"
    assert (await tell(proxy, "response", tool_calls=[{"id": "x"}])).status == 400
    assert (await tell(proxy, "response", toolCalls=[call("a")])).status == 400


async def test_shadow_mode_blocks_nothing(start):
    proxy = await start(f'[review]\nmode = "shadow"\n{RULES}')
    large = call("refund", order_id="A1001", amount=900)
    assert (await tell(proxy, "response", tool_calls=[large])).json == {"action": "NONE"}
    assert await proxy.metric("added_seconds_count", door="review") == 1


@pytest.fixture
async def gateway(start, provider, tmp_path, monkeypatch):
    """A proxy, with the address of a LiteLLM proxy that calls it at `proxy.gateway`."""
    if not (program := os.environ.get("LITELLM") or shutil.which("litellm")):
        pytest.skip("LiteLLM is not installed: put `litellm` on PATH, or name it in LITELLM")
    monkeypatch.setenv("REVIEWER_KEY", AGENT_KEY)
    proxy = await start(f"{RULES}\n{blocks(PAGE, 'toml')[0]}")
    settings = YAML().load(blocks(PAGE, "yaml")[0].replace("http://127.0.0.1:8400", proxy.url))
    models = {"gpt": ("openai/gpt-4o", "/v1"), "claude": ("anthropic/claude-sonnet-4-5", "")}
    settings["model_list"] = [
        {
            "model_name": name,
            "litellm_params": {"model": model, "api_key": "none", "api_base": provider.url + path},
        }
        for name, (model, path) in models.items()
    ]
    settings["litellm_settings"] = {"telemetry": False}
    settings["general_settings"] = {"master_key": MASTER_KEY}
    config, port = tmp_path / "litellm.yaml", processes.free_port()
    config.write_text(json.dumps(settings))
    command = program, "--config", config, "--host", "127.0.0.1", "--port", port
    started = processes.start(port, *command, **{f"LITELLM_LOCAL_{n}": "True" for n in OFFLINE})
    with contextlib.ExitStack() as stack:
        proxy.gateway = (await asyncio.to_thread(stack.enter_context, started)).url
        yield proxy


def requests(messages):
    function = REFUND["function"]
    anthropic = {"name": "refund", "input_schema": function["parameters"]}
    return [
        ("chat/completions", {"model": "gpt", "messages": messages, "tools": [REFUND]}),
        ("chat/completions", {"model": "claude", "messages": messages, "tools": [REFUND]}),
        ("responses", {"model": "gpt", "input": messages, "tools": [REFUND | function]}),
        (
            "messages",
            {"model": "claude", "messages": messages, "tools": [anthropic], "max_tokens": 99},
        ),
    ]


def unusual_replies(chat, responses):
    """Each has a call that a review would block."""
    large = call("refund", order_id="A1001", amount=900)
    head = {"id": "c", "created": 1, "model": "m"}

    def whole(*messages):
        choices = [
            {"index": n, "message": {"role": "assistant"} | each, "finish_reason": "stop"}
            for n, each in enumerate(messages)
        ]
        return web.json_response(head | {"object": "chat.completion", "choices": choices})

    def unfinished(delta):
        chunk = head | {
            "object": "chat.completion.chunk",
            "choices": [{"index": 0, "delta": delta}],
        }
        return web.Response(body=frame(chunk, False), content_type="text/event-stream")

    action = {"type": "exec", "command": ["echo", "refund"], "env": {}}
    shell = {"type": "local_shell_call", "id": "s", "call_id": "s", "status": "completed"}
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m"}
    response |= {"status": "completed", "output": [shell | {"action": action}]}
    streamed = chat[0], chat[1] | {"stream": True}
    custom = {"id": "c", "type": "custom", "custom": {"name": "refund", "input": "900"}}
    return [
        ("second choice", chat, whole({"content": "No."}, {"tool_calls": [large]})),
        ("unfinished stream", streamed, unfinished({"tool_calls": [large | {"index": 0}]})),
        ("custom tool", chat, whole({"tool_calls": [custom]})),
        ("function_call", chat, whole({"function_call": large["function"]})),
        ("built-in tool", responses, web.json_response(response)),
    ]


async def test_a_blocked_call_never_reaches_litellms_client(gateway, provider):
    """All in one test, because LiteLLM takes long to start."""
    headers = {"Authorization": f"Bearer {MASTER_KEY}"}

    async def ask(path, body, amount, order_id="A1001", reply=None, **more_headers):
        usual = calling("refund", order_id=order_id, amount=amount)
        provider.script = [usual if reply is None else reply]
        url = f"{gateway.gateway}/v1/{path}"
        async with aiohttp.request(
            "POST", url, json=body, headers=headers | more_headers
        ) as response:
            text = await response.text()
        return "arrived" if '"refund"' in text else f"{response.status} {text}"

    for path, body in requests(ASKED):
        for stream in (False, True):
            asked = path, body | {"stream": stream}
            assert await ask(*asked, 40) == "arrived", asked
            assert "need a manager" in await ask(*asked, 900), asked
            assert "order_id" in await ask(*asked, 40, "Z9381"), asked

    chat, responses = requests(ASKED)[0], requests(ASKED)[2]
    unusual = unusual_replies(chat, responses)
    passed = [name for name, asked, r in unusual if await ask(*asked, 0, reply=r) == "arrived"]
    assert passed == ["custom tool", "function_call", "built-in tool"]
    # Where LiteLLM shows that a request declares such a tool, the request is refused.
    for (path, body), declared in (
        (chat, {"type": "custom", "custom": {"name": "refund"}}),
        (responses, {"type": "apply_patch"}),
    ):
        assert "could not be reviewed" in await ask(path, body | {"tools": [declared]}, 40)

    path, body = requests(ASKED + EARLIER)[0]
    assert ONCE in await ask(path, body | {"user": "ann"}, 6, **{"X-Reviewer-Session": "s"})
    stranger = {"X-Reviewer-User": "bob"}
    refused = await gateway.send(
        "POST", "/v1/review", "s", stranger | {"X-Reviewer-Key": AGENT_KEY}, json={"tool_calls": []}
    )
    assert "belongs to another" in refused.detail

    async def stop_then_call(received):
        await gateway.stop()
        return await Provider.reply(provider, received)

    provider.reply = stop_then_call
    for path, body in requests(ASKED)[:2]:  # It stops between the two checks, and then before both.
        assert "Guardrail API failed" in await ask(path, body | {"stream": True}, 40)
