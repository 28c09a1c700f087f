"""A held call has one request for approval, whatever becomes of its connection or the proxy."""

import asyncio

import pytest

from tests.client import ASK_RULE, LIMIT_RULE, eventually
from tests.engine.test_human_approval import allow, answer
from tests.server.test_mcp_messages import start_mcp, tools_call  # noqa: F401
from tests.servers import verdict

pytestmark = pytest.mark.both_stores

ONCE = """[[rules]]\ntool = "refund"\ndeny_if = 'calls.exists(c, c.tool == "chargeback")'\n"""


def send(proxy, session=None):
    return asyncio.create_task(proxy.call("refund", session, amount=200))


async def reviews(proxy, count):
    """Waits until there are this many, and returns their ids, the oldest first."""

    async def listed():
        found = (await proxy.admin("GET", "/v1/reviews")).json["reviews"]
        return len(found) == count and [each["id"] for each in reversed(found)]

    return await eventually(listed)


async def time_out(proxy, session=None):
    """The agent sends the call, and hangs up while it is held."""

    async def has_left():
        return (await proxy.record(held))["decision"] == "unavailable"

    waiting = send(proxy, session)
    held = await proxy.held()
    waiting.cancel()
    await eventually(has_left)
    return held


def revoke(proxy, review_id):
    return proxy.admin("POST", f"/v1/reviews/{review_id}/revoke", "lee")


@pytest.mark.parametrize("session", [None, "s"])
async def test_a_retry_joins_the_request_and_the_call_runs_once(
    start, backend, second_model, session
):
    proxy = await start(f'{ASK_RULE}[people]\nwebhook = "{second_model.url}"')
    first, retry = await time_out(proxy, session), send(proxy, session)
    _, second = await reviews(proxy, 2)
    assert [each["review_id"] for each in (await proxy.admin("GET", "/v1/holds")).json] == [first]

    assert (await allow(proxy, first)).status == 200
    assert (await retry).status == 200
    late = [
        await proxy.admin("POST", f"/v1/holds/{second}", approve=True),
        await allow(proxy, first),
        await allow(proxy, second),
    ]
    assert {(each.status, each.detail) for each in late} == {
        (409, "It was approved by kim already.")
    }
    for each in (first, second):
        hold = (await proxy.record(each))["hold"]
        assert (hold["used_by"], hold["run"]) == (second, "ok")
    assert (len(backend.received), len(second_model.received)) == (1, 1)
    assert await proxy.metric("turns", source="human") == 1


@pytest.mark.parametrize("rules", ["", ONCE])
async def test_of_copies_that_wait_together_one_runs(start, backend, rules):
    one, other = [await start(ASK_RULE + rules) for _ in range(2)]
    copies = [send(one, "s")]
    await one.held()
    copies += [send(proxy, "s") for proxy in (one, other, other)]
    await asyncio.sleep(0.5)
    await answer(other, True)
    assert sorted(reply.status for reply in await asyncio.gather(*copies)) == [200, 403, 403, 403]
    assert (len(backend.received), (await one.admin("GET", "/v1/holds")).json) == (1, [])


async def test_an_approval_after_a_restart_releases_the_next_retry(start, backend):
    proxy = await start(ASK_RULE)
    waiting = send(proxy)
    held = await proxy.held()
    await proxy.stop()
    await asyncio.gather(waiting, return_exceptions=True)

    proxy = await start(ASK_RULE)
    assert (await answer(proxy, True)).status == 200
    assert ((await proxy.record(held))["hold"]["run"], backend.received) == (None, [])
    assert (await proxy.call("refund", amount=200)).status == 200
    assert (await proxy.record(held))["hold"]["run"] == "ok"
    again = send(proxy)
    assert await proxy.held() != held
    again.cancel()
    assert len(backend.received) == 1


async def test_an_mcp_client_that_connects_again_gets_its_approval(start_mcp):  # noqa: F811
    proxy, made = await start_mcp(ASK_RULE), tools_call(arguments={"amount": 200})
    waiting = asyncio.create_task(proxy.post(made, Mcp_Session_Id="first"))
    await proxy.held()
    waiting.cancel()
    await asyncio.sleep(0.1)
    await answer(proxy, True)
    assert not (await proxy.post(made, Mcp_Session_Id="second")).json["result"].get("isError")
    assert len(proxy.calls()) == 1


async def test_a_denial_waits_for_the_retry_too(start, backend):
    proxy = await start(ASK_RULE)
    await time_out(proxy)
    await answer(proxy, False, note="Wrong customer.")
    reply = await proxy.call("refund", amount=200)
    assert (reply.status, "Wrong customer." in reply.detail, backend.received) == (403, True, [])


async def test_a_retry_after_the_deadline_sends_no_second_message(start, second_model):
    proxy = await start(f'{ASK_RULE}[people]\nhold_seconds = 0.2\nwebhook = "{second_model.url}"')
    assert [(await proxy.call("refund", amount=200)).status for _ in range(3)] == [503] * 3
    assert len(second_model.received) == 1


async def test_an_approval_can_be_revoked_until_it_is_used(start, backend):
    proxy = await start(ASK_RULE + LIMIT_RULE)
    blocked = (await proxy.call("refund", amount=900)).id
    await allow(proxy, blocked)
    assert (await revoke(proxy, blocked)).json["state"] == "revoked"
    assert (await proxy.call("refund", amount=900)).status == 403
    assert (await proxy.record(blocked))["labels"] == []
    assert (await allow(proxy, blocked, seen="undecided")).status == 409

    held = await time_out(proxy)
    await answer(proxy, True)
    await revoke(proxy, held)
    reply, _ = await asyncio.gather(send(proxy), answer(proxy, True))
    assert (reply.status, (await revoke(proxy, reply.id)).status) == (200, 409)
    assert [sent.json for sent in backend.received] == [{"amount": 200}]


async def test_a_stale_page_cannot_allow_a_call_that_has_run(start, backend):
    proxy = await start(LIMIT_RULE)
    tries = [(await proxy.call("refund", amount=900)).id for _ in range(2)]
    await allow(proxy, tries[0])
    assert (await proxy.call("refund", amount=900)).status == 200
    assert [(await allow(proxy, each)).status for each in tries] == [409, 409]
    assert (await proxy.call("refund", amount=900)).status == 403


async def test_a_waiting_approval_yields_to_the_rules_and_not_to_the_model(start, backend, model):
    proxy = await start(model.settings() + ASK_RULE + ONCE)
    for session in ("a", "b"):
        await time_out(proxy, session)
        await answer(proxy, True)
    await proxy.call("chargeback", "a")
    model.reply = lambda _: verdict("deny", "It has changed its mind.")
    assert [(await send(proxy, session)).status for session in ("a", "b")] == [403, 200]


async def test_a_held_write_does_not_hold_up_its_sessions_other_writes(start, backend):
    same_order = 'calls.exists(c, c.tool == "refund" && c.args.order == args.order)'
    proxy = await start(f"""{ASK_RULE}[[rules]]\ntool = "refund"\ndeny_if = '{same_order}'""")
    for order in "AB":
        waiting = asyncio.create_task(proxy.call("refund", "s", order=order, amount=200))
        await proxy.held()
        async with asyncio.timeout(5):
            assert (
                await proxy.call("refund", "s", order=order.replace("A", "C"), amount=5)
            ).status == 200
        await answer(proxy, True)
        assert (await waiting).status == {"A": 200, "B": 403}[order]
