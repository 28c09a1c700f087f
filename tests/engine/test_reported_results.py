"""A client that runs a call itself can say what came of it."""

import pytest

from tests.client import LIMIT_RULE, call, user

pytestmark = pytest.mark.both_stores

RULES = """
[[rules]]
tool = "refund"
revise_if = 'args.amount > latest("get_order").total'
[[rules]]
tool = "pay"
deny_if = 'calls.exists(c, c.tool == "pay" && !c.failed)'
"""


def report(proxy, review, session="s", **result):
    return proxy.send("POST", f"/v1/reviews/{review['id']}/results", session, json=result)


async def test_rules_read_a_reported_result_even_after_a_restart(start):
    proxy = await start(RULES)
    looked = await proxy.review(call("get_order"), session="s", reports_results=True)
    await proxy.stop()
    proxy = await start(RULES)
    assert (await report(proxy, looked, content='{"total": 40}')).status == 200
    await proxy.stop()
    proxy = await start(RULES)
    said = [await proxy.review(call("refund", amount=each), session="s") for each in (41, 40)]
    assert [each["decision"] for each in said] == ["revise", "approve"]


async def test_a_call_counts_as_under_way_though_the_messages_lack_it(start):
    proxy, asked = await start(RULES), {"messages": [user("Pay.")], "reports_results": True}
    said = [await proxy.review(call("pay"), session="s", **asked) for _ in range(2)]
    assert [each["decision"] for each in said] == ["approve", "deny"]


async def test_only_its_own_session_reports_on_an_approved_call_and_only_once(start):
    proxy, asked = await start(LIMIT_RULE), {"session": "s", "reports_results": True}
    approved, denied = [await proxy.review(call("refund", amount=n), **asked) for n in (5, 900)]
    silent = await proxy.review(call("look"), session="s")
    forwarded = {"id": (await proxy.call("look", "s")).id}
    replies = [
        await report(proxy, approved, "another"),
        await report(proxy, silent),
        await report(proxy, forwarded),
        await report(proxy, denied),
        await report(proxy, approved, position=1),
        await report(proxy, approved, content="Declined", is_error=True),
        await report(proxy, approved, content="Done"),
    ]
    assert [reply.status for reply in replies] == [404, 404, 404, 409, 409, 200, 409]
    [result] = (await proxy.record(approved["id"]))["results"]
    assert (result["outcome"]["state"], result["outcome"]["text"]) == ("unknown", "Declined")
