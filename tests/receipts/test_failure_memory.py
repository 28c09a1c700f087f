"""Receipts and described failures at the model proxies, under each API's own rules."""

import json

import pytest
from aiohttp import web

from tests.client import LIMIT_RULE, call, exchange, tool, user
from tests.provider import Turn, calling
from tests.sdk_agents import ChatAgent, MessagesAgent, ResponsesAgent
from tests.server.test_model_proxy import RIGHT, WRONG, every_api, every_client, streamed_or_not

RECOVER = '[[contracts]]\ntool = "refund"\nrecover = ["look", "absent"]\n'
FAILURE = "Error: the order is closed"
RECEIPT = "The call to `refund` failed"
UNSIGNED = {ChatAgent: {}, MessagesAgent: {"thinking": None}}


def history(sent):
    return sent.json.get("messages") or sent.json["input"]


@every_client
@streamed_or_not
async def test_a_receipt_stands_beside_the_result(start_models, provider, model, kind, stream):
    provider.script = [RIGHT, RIGHT, calling("look"), Turn("Done.")]
    proxy = await start_models(RECOVER + model.settings())
    agent = kind(proxy.models_url, stream)
    await agent.say("Refund me.")
    agent.result = FAILURE
    heard = await agent.say()
    assert heard.calls == [("look", {})]
    sent = json.dumps(history(provider.received[1]))
    assert f"{FAILURE}\\n\\n[receipt from reviewer-proxy] {RECEIPT}" in sent
    assert "Tools that can help: `look`." in sent
    assert f'<entry kind="receipt">[receipt from reviewer-proxy] {RECEIPT}' in model.prompt()[1]
    agent.result = "ok"
    assert (await agent.say()).text == "Done."
    counts = ("receipts_total", "repeats_total", "recoveries_total")
    assert [await proxy.metric(name) for name in counts] == [1, 1, 1]
    assert await proxy.metric("turns", source="outcome", outcome="missed") == 1


@every_api
async def test_it_is_the_same_on_later_turns_and_after_a_restart(start_models, provider, kind):
    provider.script = [RIGHT, calling("look"), calling("wipe"), Turn("Done.")]
    proxy = await start_models(RECOVER)
    agent = kind(proxy.models_url, False)
    await agent.say("Refund me.")
    for result in (FAILURE, "ok", "ok"):
        agent.result = result
        await agent.say()
        await proxy.stop()
        proxy = await start_models(RECOVER)
        agent.url = proxy.models_url
    second, _, last = map(history, provider.received[1:])
    assert last[: len(second)] == second
    assert json.dumps(last).count(RECEIPT) == 1


async def test_clean_shadowed_and_receipted_results_go_on_as_they_came(start_models, provider):
    provider.script = [Turn("Done.")]
    noted = f"{FAILURE}\n\n[receipt from reviewer-proxy] Already said."
    for text, result in [("", "[1]"), ('[review]\nmode = "shadow"', FAILURE), ("", noted)]:
        proxy = await start_models(RECOVER + 'expect = "size(result) > 0"\n' + text)
        messages = [user("Refund me."), *exchange(call("refund"), result)]
        body = json.dumps({"messages": messages, "tools": [tool("refund")]}, indent=1).encode()
        await proxy.send("POST", "/models/m/v1/chat/completions", data=body)
        assert provider.received[-1].body == body


async def test_a_broken_contract_is_noted_and_rules_still_read_the_result(start_models, provider):
    provider.script = [RIGHT]
    contract = '[[contracts]]\ntool = "look"\nexpect = "result.price > 0"\n'
    rule = """[[rules]]\ntool = "refund"\ndeny_if = 'latest("look").price != -1'"""
    agent = ChatAgent((await start_models(contract + rule)).models_url, False)
    agent.history = [user("Refund me."), *exchange(call("look"), {"price": -1})]
    assert (await agent.say()).calls == [("refund", {"amount": 5})]
    assert "`result.price > 0` does not hold" in history(provider.received[0])[-1]["content"]


@pytest.mark.parametrize("kind", UNSIGNED)
@pytest.mark.parametrize("rewrite", [False, True])
async def test_the_clients_history_is_rewritten_only_on_request(
    start_models, provider, kind, rewrite
):
    provider.script = [
        calling("refund", "On it.", amount=417),
        calling("refund", amount=417),
        Turn("No."),
    ]
    proxy = await start_models(RECOVER, models=f"rewrite_history = {json.dumps(rewrite)}")
    agent = kind(proxy.models_url, False)
    await agent.say("Refund me.", **UNSIGNED[kind])
    agent.result = FAILURE
    assert not (await agent.say(**UNSIGNED[kind])).calls

    sent = json.dumps(history(provider.received[1]))
    assert ("417" in sent, "On it.\\nI tried the tool `refund`." in sent) == (not rewrite, rewrite)
    assert all(text in sent for text in (FAILURE, "`look`"))


async def test_an_unsigned_responses_history_is_rewritten(start_models, provider):
    provider.script = [Turn("No.")]
    agent = ResponsesAgent((await start_models(models="rewrite_history = true")).models_url, False)
    made = {
        "type": "function_call",
        "call_id": "c",
        "name": "refund",
        "arguments": '{"amount":417}',
    }
    agent.history, agent.unanswered, agent.result = [user("Refund me."), made], ["c"], FAILURE
    await agent.say()
    assert [item["role"] for item in history(provider.received[0])] == ["user", "assistant", "user"]


@pytest.mark.parametrize("kind", [MessagesAgent, ResponsesAgent])
async def test_signed_content_is_never_touched(start_models, provider, kind):
    provider.script = [WRONG, RIGHT, Turn("Done.")]
    settings = 'rewrite_history = true\nrejected_drafts = "described"'
    agent = kind((await start_models(LIMIT_RULE, models=settings)).models_url, False)
    await agent.say("Refund me.")
    agent.result = FAILURE
    await agent.say()
    assert not any(b"I tried" in sent.body for sent in provider.received)
    assert RECEIPT.encode() in provider.received[-1].body


@pytest.mark.parametrize("kind", UNSIGNED)
@pytest.mark.parametrize("shown", ["verbatim", "described"])
async def test_a_rejected_draft_is_shown_or_described(start_models, provider, kind, shown):
    provider.script = [WRONG, RIGHT]
    proxy = await start_models(LIMIT_RULE, models=f'rejected_drafts = "{shown}"')
    heard = await kind(proxy.models_url, False).say("Refund me.", **UNSIGNED[kind])
    retry = provider.received[1].body
    assert heard.calls == [("refund", {"amount": 5})]
    assert (b"900" in retry, b"need a manager" in retry) == (shown == "verbatim", True)


async def test_results_find_their_calls_where_ids_repeat(start_models, provider, model):
    provider.reply = lambda _: web.json_response(
        {"choices": [{"message": {"tool_calls": [call("look")]}}]}
    )
    proxy = await start_models(model.settings())
    calls = [call("refund") | {"id": ""}, call("look") | {"id": ""}]
    results = ({"role": "tool", "tool_call_id": "", "content": text} for text in (FAILURE, "ok"))
    messages = [user("Hi."), {"role": "assistant", "tool_calls": calls}, *results]
    body = {"messages": messages, "tools": [tool("refund"), tool("look")]}
    await proxy.send("POST", "/models/m/v1/chat/completions", json=body)
    assert [RECEIPT in each["content"] for each in history(provider.received[0])[2:]] == [
        True,
        False,
    ]
    assert model.prompt()[1].count('kind="receipt"') == 1
