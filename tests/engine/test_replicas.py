"""Two proxies on one store behave as one, whichever a request meets."""

import asyncio
import itertools
import time

import pytest

from tests.client import ASK_RULE, LIMIT_RULE, eventually, user
from tests.engine.test_human_approval import allow, answer
from tests.engine.test_sessions import HISTORY_RULES, refund, shop
from tests.provider import calling
from tests.sdk_agents import ChainingAgent, ChatAgent
from tests.servers import verdict

pytestmark = pytest.mark.both_stores


@pytest.fixture
def pair(start_models):
    async def pair(*text, **sections):
        return [await start_models(*text, **sections) for _ in range(2)]

    return pair


async def test_a_session_follows_its_agent(pair, backend):
    backend.reply = shop
    one, other = await pair(HISTORY_RULES)
    await one.supply("s", user("Refund order A1001."))
    assert "appears nowhere" in (await other.call("get_order", "s", order_id="Z7734")).detail
    await other.call("get_order", "s", order_id="A1001")
    assert [await refund(each, "A1001") for each in (one, other, one)] == [200, 403, 403]


async def test_rounds_and_repeats_are_counted_across_them(pair, model):
    model.reply = lambda _: verdict("revise", "Not so.")
    proxies = itertools.cycle(await pair(model.settings()))
    replies = [await next(proxies).call("refund", "s", amount=n) for n in (1, 1, 2)]
    assert [reply.status for reply in replies] == [422, 422, 403]
    records = [await next(proxies).record(reply.id) for reply in replies]
    assert [(each["round"], each["reviewer"]) for each in records] == [
        (1, "model"),
        (2, "repeats"),
        (3, "model"),
    ]


async def test_writes_under_a_history_rule_take_turns(pair, backend):
    backend.reply = shop
    proxies = await pair(HISTORY_RULES)
    for session in "abcde":
        await proxies[0].call("get_order", session, order_id="A1")
        statuses = await asyncio.gather(*(refund(each, session=session) for each in proxies * 3))
        assert sorted(statuses) == [200] + [403] * 5


async def test_a_write_whose_turn_was_taken_from_it_does_not_run(pair, backend, model, sql):
    def lose_the_lease(_):
        sql("UPDATE claims SET holder = 'another'")
        return verdict("approve")

    backend.reply = shop
    proxy, _ = await pair(model.settings() + HISTORY_RULES)
    await proxy.call("get_order", "s", order_id="A1")
    model.reply = lose_the_lease
    assert (await refund(proxy), len(backend.received)) == (503, 1)


async def test_the_turn_of_a_proxy_that_died_passes_on(pair, backend, sql):
    backend.reply = shop
    proxy, _ = await pair(HISTORY_RULES)
    await proxy.call("get_order", "s", order_id="A1")
    until = time.time() + 0.3
    sql(f"INSERT INTO claims VALUES ('write s', 'the dead', {until})")
    assert await refund(proxy) == 200
    assert time.time() > until


async def test_one_wins_each_approval_and_each_allowance(pair, provider, backend):
    proxies = await pair(LIMIT_RULE, shop="require_approval = true")

    async def winners(**arguments):
        replies = await asyncio.gather(
            *(each.call("refund", "s", **arguments) for each in proxies * 2)
        )
        return [reply for reply in replies if reply.status == 200]

    for amount, proxy in enumerate(proxies * 5):
        provider.script = [calling("refund", amount=amount)]
        await ChatAgent(proxy.models_url, False, default_headers={"X-Reviewer-Session": "s"}).say(
            "Go."
        )
        [won] = await winners(amount=amount)
        assert (await proxy.record(won.id))["messages"][0]["content"] == "Go."
        await allow(proxy, (await proxy.call("refund", "s", amount=900 + amount)).id)
        assert len(await winners(amount=900 + amount)) == 1
    assert len(backend.received) == 20


async def test_a_call_held_at_one_is_answered_at_the_other(pair):
    one, other = await pair(ASK_RULE)
    reply, _ = await asyncio.gather(one.call("refund", amount=200), answer(other, True))
    assert reply.status == 200


async def test_a_chain_of_responses_goes_on_at_the_other(pair, provider, model):
    provider.script = [calling("refund", amount=5), calling("look")]
    one, other = await pair(model.settings())
    agent = ChainingAgent(one.models_url, False)
    await agent.say("The first words.")
    agent.url = other.models_url
    await agent.say("The next.")
    assert "The first words." in model.prompt()[1]


async def test_metrics_and_the_token_budget_are_the_same_at_both(pair, model):
    async def is_spent():
        return await other.metric("token_budget_used_ratio") > 1

    one, other = await pair(model.settings() + "[limits]\nreviewer_tokens_per_day = 100")
    await one.label((await one.call("refund", amount=1)).id, True)
    assert [await each.metric("turns", outcome="kept") for each in (one, other)] == [1, 1]
    await eventually(is_spent)
    for proxy in (one, other):
        reply = await proxy.call("refund", amount=2)
        assert (reply.status, "reviewer_tokens_per_day" in reply.detail) == (503, True)
    assert len(model.received) == 1


async def test_racing_hooks_take_turns_too(pair, model):
    once = """[[rules]]\ntool = "refund"\ndeny_if = 'calls.exists(c, c.tool == "refund")'"""
    model.reply = lambda _: asyncio.sleep(0.05, verdict("approve"))
    event = {"tool_name": "refund", "session_id": "s"}
    proxies = await pair(model.settings() + once)
    replies = await asyncio.gather(
        *(each.send("POST", "/v1/hooks/codex", json=event) for each in proxies * 2)
    )
    assert [reply.json for reply in replies].count({}) == 1


async def test_a_write_begun_alone_is_not_run_behind_a_newcomers_back(start, backend):
    backend.reply = shop
    first = await start(HISTORY_RULES)
    await first.call("get_order", "s", order_id="A1")
    waiting = asyncio.create_task(first.call("refund", "s", order_id="A1", amount=300))
    await first.held()
    racing = asyncio.create_task(refund(await start(HISTORY_RULES)))
    await asyncio.wait([racing], timeout=0.3)
    await answer(first, True)
    assert [(await waiting).status, await racing].count(200) == 1
