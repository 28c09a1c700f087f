"""Calls that wait for a person, and calls that a person allows."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from tests.client import ASK_RULE, LIMIT_RULE, call, eventually
from tests.provider import Turn, calling
from tests.sdk_agents import ChatAgent, MessagesAgent, ResponsesAgent
from tests.server.test_mcp_messages import start_mcp, tools_call  # noqa: F401
from tests.servers import verdict

pytestmark = pytest.mark.both_stores


async def answer(proxy, approve, **more):
    held = await proxy.held()
    return await proxy.admin("POST", f"/v1/holds/{held}", "kim", approve=approve, **more)


def allow(proxy, review_id, **terms):
    return proxy.admin("POST", f"/v1/reviews/{review_id}/allow", "kim", **terms)


async def test_a_held_call_runs_only_once_a_person_approves(start, backend):
    proxy = await start(ASK_RULE)
    waiting = asyncio.create_task(proxy.call("refund", "s", amount=200))
    held = await proxy.held()
    assert (await proxy.call("refund", "s", amount=5)).status == 200
    assert [sent.json for sent in backend.received] == [{"amount": 5}]
    assert ((await proxy.record(held))["decision"], await proxy.metric("held_calls")) == (
        "pending",
        1,
    )

    await answer(proxy, True)
    assert ((await waiting).status, backend.received[-1].json) == (200, {"amount": 200})
    record = await proxy.record(held)
    assert (record["reviewer"], record["hold"]["author"]) == ("person", "kim")
    assert [(e["source"], e["correct"], e["author"]) for e in record["labels"]] == [
        ("human", True, "kim")
    ]
    [entry] = (await proxy.admin("GET", "/v1/audit")).json
    assert (entry["author"], entry["action"], entry["subject"]) == ("kim", "approved", held)
    again = await proxy.admin("POST", f"/v1/holds/{held}", approve=False)
    assert (again.status, again.detail) == (409, "It was approved by kim already.")


async def test_a_denial_reaches_the_agent_and_is_a_label(start, backend):
    proxy = await start(ASK_RULE)
    reply, _ = await asyncio.gather(
        proxy.call("refund", amount=200), answer(proxy, False, note="Wrong customer.")
    )
    assert (reply.status, backend.received) == (403, [])
    assert "Wrong customer." in reply.detail
    assert await proxy.metric("turns", source="human", outcome="stopped") == 1


async def test_past_its_deadline_it_is_blocked_whatever_the_outage_setting(start, backend):
    forward = '[[review.tools]]\ntool = "*"\non_outage = "forward"\n'
    proxy = await start(f"{forward}{ASK_RULE}[people]\nhold_seconds = 0.1")
    reply = await proxy.call("refund", amount=200)
    assert (reply.status, backend.received) == (503, [])
    late = await proxy.admin("POST", f"/v1/holds/{reply.id}", approve=True)
    assert (late.status, (await proxy.record(reply.id))["labels"]) == (409, [])

    await allow(proxy, reply.id)
    assert [(await proxy.call("refund", amount=200)).status for _ in range(2)] == [200, 503]


async def test_a_person_is_asked_last_and_even_in_an_outage(start, model):
    forward = '[[review.tools]]\ntool = "*"\non_outage = "forward"\n'
    proxy = await start(model.settings() + forward + ASK_RULE + LIMIT_RULE)
    assert (await proxy.call("refund", amount=900)).status == 403
    model.reply = lambda _: verdict("revise", "No.")
    assert (await proxy.call("refund", amount=200)).status == 422
    model.reply = lambda _: web.Response(status=500)
    reply, _ = await asyncio.gather(proxy.call("refund", amount=200), answer(proxy, False))
    assert reply.status == 403


async def test_holds_are_bounded_and_end_with_the_proxy(start, backend):
    proxy = await start(f"{ASK_RULE}[people]\nmost_held = 1")
    waiting = asyncio.create_task(proxy.call("refund", amount=200))
    await proxy.held()
    assert "no more calls can wait" in (await proxy.call("refund", amount=300)).detail
    proxy.running.wind_down()
    assert ((await waiting).status, await proxy.is_ready(), backend.received) == (503, False, [])


async def test_shadow_mode_holds_nothing(start):
    async def question():
        return (await proxy.record(reply.id))["question"]

    proxy = await start(f'[review]\nmode = "shadow"\n{ASK_RULE}')
    reply = await proxy.call("refund", amount=200)
    assert reply.status == 200
    assert await eventually(question) == "A person checks large refunds."


@pytest.mark.parametrize("approve", [True, False])
async def test_every_other_entry_point_holds_too(start_mcp, approve):  # noqa: F811
    proxy = await start_mcp(ASK_RULE)
    event = {"tool_name": "refund", "tool_input": {"amount": 200}}
    for asking, is_released in (
        (proxy.review(call("refund", amount=200)), lambda said: said["decision"] == "approve"),
        (proxy.execute(call("refund", amount=200)), lambda reply: reply.status == 200),
        (proxy.send("POST", "/v1/hooks/codex", json=event), lambda reply: reply.json == {}),
        (
            proxy.post(tools_call(arguments={"amount": 200})),
            lambda reply: not reply.json["result"].get("isError"),
        ),
    ):
        reply, _ = await asyncio.gather(asking, answer(proxy, approve))
        assert is_released(reply) is approve
    assert len(proxy.calls()) == 2 * approve


async def test_a_hook_is_answered_before_its_agent_would_give_up(start):
    event = {"tool_name": "refund", "tool_input": {"amount": 200}}
    reply = await (await start(ASK_RULE)).send("POST", "/v1/hooks/codex?wait=1", json=event)
    assert reply.json["hookSpecificOutput"]["permissionDecision"] == "deny"


@pytest.mark.parametrize("agent", [ChatAgent, MessagesAgent, ResponsesAgent])
async def test_a_model_proxy_holds_a_stream_and_nobody_is_asked_twice(
    start_models, provider, agent
):
    provider.script = [calling("refund", amount=200)]
    proxy = await start_models(ASK_RULE)
    client = agent(proxy.models_url, True, default_headers={"X-Reviewer-Session": "s"})
    heard, _ = await asyncio.gather(client.say("Refund."), answer(proxy, True))
    assert heard.calls == [("refund", {"amount": 200})]
    assert (await proxy.call("refund", "s", amount=200)).status == 200

    heard, _ = await asyncio.gather(
        client.say("Again."), answer(proxy, False, note="Once will do.")
    )
    assert (heard.calls, "Once will do." in heard.text) == ([], True)


async def test_a_webhook_announces_it_without_its_arguments(start, second_model):
    hook = second_model
    proxy = await start(f'{ASK_RULE}[people]\nwebhook = "{hook.url}/in"'.replace('"refund"', '"*"'))
    waiting = asyncio.create_task(proxy.call("%3C!channel%3E", amount=200, card="PRIVATE"))
    held = await proxy.held()
    [sent] = await eventually(lambda: asyncio.sleep(0, hook.received))
    assert sent.json["url"] == f"{proxy.admin_url}/console/reviews/{held}"
    assert (b"PRIVATE" in sent.body, "<" in sent.json["text"]) == (False, False)
    await answer(proxy, False)
    await waiting


async def test_an_agent_cannot_approve_its_own_call(start, backend):
    proxy = await start(ASK_RULE + LIMIT_RULE)
    blocked = await proxy.call("refund", amount=900)
    waiting = asyncio.create_task(proxy.call("refund", amount=200))
    held = await proxy.held()
    for path in (f"/v1/holds/{held}", f"/v1/reviews/{blocked.id}/allow"):
        assert (await proxy.send("POST", path, json={"approve": True})).status == 404
        assert (await proxy.send("POST", path, admin=True, json={"approve": True})).status == 401
    for path in (f"/console/held/{held}", f"/console/reviews/{blocked.id}/allow"):
        form = {"approve": "true"} if "held" in path else {}
        reply = await proxy.send("POST", path, admin=True, data=form)
        assert reply.headers["Location"].startswith("/console/sign-in")
    await proxy.label(held, True)
    await proxy.label(blocked.id, True)
    assert ((await proxy.call("refund", amount=900)).status, waiting.done()) == (403, False)
    waiting.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await waiting
    assert backend.received == []


async def test_an_allowance_is_for_one_run_of_those_arguments_in_that_session(start, backend):
    proxy = await start(LIMIT_RULE)
    arguments = {"amount": 900, "password": "first-secret"}
    blocked = await proxy.call("refund", "s", **arguments)
    for _ in range(2):
        assert (await allow(proxy, blocked.id)).status == 200
    assert await proxy.metric("turns", outcome="blocked") == 1
    await proxy.stop()

    proxy = await start(LIMIT_RULE)
    others = [
        await proxy.call("refund", "s", **arguments | {"password": "other-secret"}),
        await proxy.call("refund", "another", **arguments),
        await proxy.call("refund", **arguments),
        await proxy.send("DELETE", "/tools/shop/refund", "s", json=arguments),
        await proxy.call("refund", "s", **arguments | {"amount": 901}),
    ]
    assert ({reply.status for reply in others}, backend.received) == ({403}, [])
    retries = await asyncio.gather(*(proxy.call("refund", "s", **arguments) for _ in range(5)))
    [ran] = [reply for reply in retries if reply.status == 200]
    assert (await proxy.record(ran.id))["reviewer"] == "override"
    assert (await proxy.record(blocked.id))["allowances"][0]["used_by"] == ran.id


async def test_an_allowance_runs_out_and_is_only_for_what_was_read_and_blocked(start):
    proxy = await start(LIMIT_RULE)
    await allow(proxy, (await proxy.call("refund", amount=900)).id, seconds=0.01)
    await asyncio.sleep(0.02)
    assert (await proxy.call("refund", amount=900)).status == 403
    headers = {"Content-Type": "application/json"}
    unreadable = await proxy.send(
        "POST", "/tools/shop/refund", headers=headers, data='{"a":1,"a":2}'
    )
    for reply in (unreadable, await proxy.call("refund", amount=5)):
        assert (await allow(proxy, reply.id)).status == 409


@pytest.mark.parametrize("strategy", ["progressive", "select"])
async def test_an_allowance_carries_from_a_model_proxy_to_the_tool(
    start_models, provider, strategy
):
    proxy = await start_models(f'[review]\nstrategy = "{strategy}"\ncandidates = 2\n{LIMIT_RULE}')

    async def ask():
        provider.script = [calling("refund", amount=900), Turn("I cannot.")]
        agent = ChatAgent(proxy.models_url, False, default_headers={"X-Reviewer-Session": "s"})
        return (await agent.say("Refund.")).calls

    assert await ask() == []
    [blocked] = (await proxy.admin("GET", "/v1/reviews?decision=deny")).json["reviews"]
    await allow(proxy, blocked["id"], candidate=0)
    assert await ask() == [("refund", {"amount": 900})]
    assert [(await proxy.call("refund", "s", amount=900)).status for _ in range(2)] == [200, 403]


async def test_a_retry_that_passes_by_itself_uses_its_allowance_up(start, model, backend):
    once = """[[rules]]\ntool = "refund"\ndeny_if = 'calls.exists(c, c.tool == "refund")'"""
    one, other = [await start(model.settings() + once) for _ in range(2)]
    model.reply = lambda _: web.Response(status=500)
    await allow(one, (await one.call("refund", "s", amount=5)).id)
    model.reply = lambda _: verdict("approve")
    assert [(await other.call("refund", "s", amount=5)).status for _ in range(2)] == [200, 403]


async def test_rules_see_what_ran_during_the_hold(start, backend):
    rule = """[[rules]]\ntool = "refund"\ndeny_if = 'calls.exists(c, c.tool == "chargeback")'"""
    proxy = await start(ASK_RULE + rule)
    waiting = asyncio.create_task(proxy.call("refund", "s", amount=200))
    held = await proxy.held()
    await proxy.call("chargeback", "s")
    await answer(proxy, True)
    assert ((await waiting).status, len(backend.received)) == (403, 1)
    # Left as right, the call would count as harm that the rule had done.
    assert (await proxy.record(held))["labels"] == []


async def test_a_held_call_takes_its_place_in_history_when_it_runs(start, backend):
    rule = """[[rules]]\ntool = "close"\ndeny_if = 'calls.last().value().tool != "refund"'"""
    proxy = await start(ASK_RULE + rule)
    waiting = asyncio.create_task(proxy.call("refund", "s", amount=200))
    await proxy.held()
    await proxy.call("look", "s")
    await asyncio.gather(answer(proxy, True), waiting)
    await proxy.stop()
    assert (await (await start(ASK_RULE + rule)).call("close", "s")).status == 200


async def test_a_cancelled_mcp_call_stops_waiting_even_after_a_reload(start_mcp):  # noqa: F811
    proxy = await start_mcp(ASK_RULE)
    waiting = asyncio.create_task(
        proxy.post(tools_call(arguments={"amount": 200}), Mcp_Session_Id="m")
    )
    held = await proxy.held()
    await proxy.running.configure(proxy.running.config)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    await proxy.post(cancel, Mcp_Session_Id="m")
    assert (await waiting).json["result"]["isError"]
    assert (await proxy.admin("POST", f"/v1/holds/{held}", approve=True)).status == 200
    assert [sent.json["method"] for sent in proxy.calls()] == ["notifications/cancelled"]


async def test_a_held_call_does_not_bring_an_erased_user_back(start, sql):
    proxy = await start(ASK_RULE)
    whose = {"X-Reviewer-User": "ann"}
    sending = proxy.send("POST", "/tools/shop/refund", "s", whose, json={"amount": 200})
    waiting = asyncio.create_task(sending)
    await proxy.held()
    assert (await proxy.admin("DELETE", "/v1/users/s")).json["reviews"] == 0  # It is Ann's session.
    assert (await proxy.admin("DELETE", "/v1/users/ann")).json["reviews"] == 1
    assert (await waiting).status == 503
    await proxy.stop()
    assert sql("SELECT id FROM reviews") == []
