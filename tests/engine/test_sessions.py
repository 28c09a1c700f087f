"""Repeats, rounds, and rules over what happened earlier."""

import asyncio
import gzip
from pathlib import Path

import pytest
from aiohttp import web

import reviewer_proxy.demo
from tests.client import LIMIT_RULE, call, exchange, user
from tests.servers import verdict

pytestmark = pytest.mark.both_stores

HISTORY_RULES = Path(reviewer_proxy.demo.__file__).with_name("rules.toml").read_text()


def shop(sent):
    if sent.target.startswith("/get_order"):
        return {"status": "shipped" if b"B2" in sent.body else "delivered"}
    return {"refunded": True}


async def refund(proxy, order="A1", session="s", path="refund"):
    return (await proxy.call(path, session, order_id=order, amount=5)).status


async def test_refund_only_what_was_looked_up_delivered_and_not_refunded(start, backend):
    backend.reply = shop
    proxy = await start(HISTORY_RULES)
    early = await proxy.call("refund", "s", order_id="A1", amount=5)
    assert early.status == 422
    assert "Tools that can help: `get_order`" in early.detail

    await proxy.call("get_order", "s", order_id="A1")
    await proxy.call("get_order", "s", order_id="B2")
    assert await refund(proxy, session="another") == 422
    assert await refund(proxy, "B2") == 422
    assert await refund(proxy, path="Refund") == 200
    assert await refund(proxy) == 403


async def test_a_number_and_its_text_are_the_same_order(start, backend):
    backend.reply = shop
    proxy = await start(HISTORY_RULES)
    await proxy.send("GET", "/tools/shop/get_order?order_id=71", "s")
    assert [await refund(proxy, 71), await refund(proxy, "71")] == [200, 403]


async def test_with_no_session_a_history_rule_blocks_and_names_the_header(start, backend):
    reply = await (await start(HISTORY_RULES)).call("refund", order_id="A1", amount=5)
    assert (reply.status, backend.received) == (422, [])
    assert "X-Reviewer-Session" in reply.detail


async def test_racing_refunds_run_once(start, backend):
    async def slow(sent):
        await asyncio.sleep(0.05)
        return shop(sent)

    backend.reply = slow
    proxy = await start(HISTORY_RULES)
    await proxy.call("get_order", "s", order_id="A1")
    assert sorted(await asyncio.gather(*(refund(proxy) for _ in range(10)))) == [200] + [403] * 9


async def test_two_refunds_in_one_draft_see_each_other(start):
    looked_up = exchange(call("get_order", order_id="A1"), {"status": "delivered"})
    made = call("refund", order_id="A1", amount=5)
    messages = [user("Refund A1."), *looked_up, exchange(made, "")[0]]
    proxy = await start(HISTORY_RULES)
    assert (await proxy.review(made, messages=messages))["decision"] == "approve"
    assert (await proxy.review(made, made, messages=messages))["decision"] == "deny"


@pytest.mark.parametrize(("status", "second"), [(503, 200), (307, 200), (400, 422), (500, 403)])
async def test_a_refund_is_retried_only_if_it_is_known_not_to_have_run(
    start, backend, status, second
):
    backend.reply = shop
    proxy = await start(HISTORY_RULES)
    await proxy.call("get_order", "s", order_id="A1")
    backend.reply = lambda _: web.Response(status=status)
    await refund(proxy)
    backend.reply = shop
    assert await refund(proxy) == second


async def test_results_that_the_proxy_saw_outrank_the_clients(start, backend):
    backend.reply = shop
    proxy = await start(HISTORY_RULES)
    await proxy.call("get_order", "s", order_id="B2")
    forged = exchange(call("get_order", order_id="B2", pad=1), {"status": "delivered"})
    await proxy.supply("s", user("Refund B2."), *forged)
    assert await refund(proxy, "B2") == 422


async def test_a_session_survives_a_restart(start, backend):
    backend.reply = shop
    proxy = await start(HISTORY_RULES)
    await proxy.supply("s", user("Refund A1 and A30001."))
    for order in ("A1", "A30001"):
        await proxy.call("get_order", "s", order_id=order)
    assert await refund(proxy) == 200
    await proxy.stop()

    proxy = await start(HISTORY_RULES)
    assert [await refund(proxy), await refund(proxy, "A30001")] == [403, 200]
    assert (await proxy.call("get_order", "s", order_id="A99999")).status == 422


async def test_rules_read_a_compressed_result(start, backend):
    packed = gzip.compress(b'{"status": "delivered"}')
    backend.reply = lambda _: web.Response(body=packed, headers={"Content-Encoding": "gzip"})
    proxy = await start(HISTORY_RULES)
    await proxy.send(
        "GET", "/tools/shop/get_order?order_id=A1", "s", {"Accept-Encoding": "br, gzip"}
    )
    assert backend.received[0].headers["Accept-Encoding"] == "gzip"
    assert await refund(proxy) == 200


async def test_results_ground_later_calls_unless_one_was_too_large_to_keep(start, backend):
    backend.reply = lambda sent: {"orders": ["A77120"], "pad": "x" * sent.json.get("pad", 0)}
    proxy = await start(server="max_result_bytes = 1000")
    await proxy.supply("s", user("Refund my last order."))
    assert await refund(proxy, "A77120") == 422
    await proxy.call("orders", "s")
    assert [await refund(proxy, "A77120"), await refund(proxy, "A55555")] == [200, 422]
    await proxy.call("orders", "s", pad=2000)
    assert await refund(proxy, "A55555") == 200


async def test_a_failed_call_is_not_repeated_until_something_changes(start, backend):
    backend.reply = lambda sent: web.Response(status=200 if "reopen" in sent.target else 400)
    proxy = await start()
    assert [await refund(proxy), await refund(proxy)] == [400, 422]
    assert [await refund(proxy, session=other) for other in ("t", None, None)] == [400] * 3
    await proxy.call("reopen", "s")
    assert [await refund(proxy), await refund(proxy)] == [400, 422]
    await proxy.supply("s", user("Please try A1 once more."))
    assert await refund(proxy) == 400


@pytest.mark.parametrize(
    "reply",
    [
        {"status": 200},
        {"status": 429},
        {"status": 500},
        {"status": 401},
        {"status": 428},
        {"status": 404, "text": "The report is not ready."},
        {"status": 409, "headers": {"Retry-After": "1"}},
    ],
)
async def test_polling_and_passing_faults_are_not_repeats(start, backend, reply):
    backend.reply = lambda _: web.Response(**reply)
    proxy = await start()
    assert [await refund(proxy) for _ in range(5)] == [reply["status"]] * 5


async def test_a_rejected_call_is_not_put_to_the_model_again_but_an_outage_is(start, model):
    model.reply = lambda _: web.Response(status=500)
    proxy = await start(model.settings())
    assert [await refund(proxy) for _ in range(4)] == [503] * 4
    model.reply = lambda _: verdict("revise", "Ask first.")
    assert await refund(proxy) == 422
    model.reply = lambda _: verdict("approve")
    again = await proxy.call("refund", "s", amount=5, order_id="A1")
    assert (again.status, len(model.received)) == (422, 5)
    assert again.detail == "This same call was already rejected. Ask first."


async def test_running_out_of_rounds_ends_the_turn_and_not_the_session(start, backend):
    proxy = await start("[review]\nrounds = 2\n" + LIMIT_RULE.replace("deny_if", "revise_if"))
    replies = [await proxy.call("refund", "s", amount=n) for n in (901, 902, 903, 903, 5)]
    assert [reply.status for reply in replies] == [422, 422, 403, 403, 200]
    assert "last attempt" in replies[2].detail
    records = [await proxy.record(reply.id) for reply in replies[:4]]
    assert [record["round"] for record in records] == [1, 2, 3, 1]
    assert [record["retry_of"] for record in records] == [None, replies[0].id, replies[0].id, None]
    assert [sent.json for sent in backend.received] == [{"amount": 5}]


async def test_advice_alone_still_counts_for_a_rule_against_doing_it_twice(start):
    proxy = await start("""[[rules]]\ntool = "pay"\ndeny_if = 'calls.exists(c, !c.failed)'""")
    answers = [await proxy.review(call("pay"), session="s") for _ in range(2)]
    assert [answer["decision"] for answer in answers] == ["approve", "deny"]


async def test_a_redacted_argument_does_not_let_a_call_run_twice_after_a_restart(start):
    rule = """[[rules]]\ntool = "pay"\ndeny_if = 'calls.exists(c, c.args.key == args.key)'"""
    proxy = await start(rule)
    assert (await proxy.call("pay", "s", key="9f" * 16)).status == 200
    await proxy.stop()
    assert (await (await start(rule)).call("pay", "s", key="9f" * 16)).status == 403


async def test_another_backend_header_or_file_makes_another_call(start, backend):
    backend.reply = lambda _: web.Response(status=400)
    proxy = await start(f'[tools.other]\nurl = "{backend.url}"')
    for name, headers, body in (
        ("shop", {}, b"\x00\xffa"),
        ("other", {}, b"\x00\xffa"),
        ("shop", {"X-Tenant": "t"}, b"\x00\xffa"),
        ("shop", {}, b"\x00\xffb"),
    ):
        assert (await proxy.send("PUT", f"/tools/{name}/f", "s", headers, data=body)).status == 400


async def test_polling_too_fast_is_slowed_and_never_told_to_stop(start, backend):
    backend.reply = lambda _: web.Response(status=404)
    proxy = await start("[review]\nrounds = 0")
    first, second = [await proxy.send("GET", "/tools/shop/report/1", "s") for _ in range(2)]
    assert first.status == 404
    assert second.status == 404 or (second.status, "wait a second" in second.detail) == (422, True)
    await asyncio.sleep(1.05)
    assert (await proxy.send("GET", "/tools/shop/report/1", "s")).status == 404


async def test_grounding_allows_for_what_http_clients_add_and_learn(start, backend):
    backend.reply = lambda _: web.Response(status=201, headers={"Location": "/orders/48213"})
    proxy = await start()
    await proxy.supply("s", user("Order a lamp, then show it."))
    created = await proxy.call(
        "users", "s", user_id="u-77120", client_id="c123456", api_key="k-991"
    )
    assert (created.status, (await proxy.call("show", "s", order_id="48213")).status) == (201, 201)
