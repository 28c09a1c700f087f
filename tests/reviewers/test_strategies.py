"""Several candidates at `/v1/review` and `/v1/execute`."""

import pytest
from aiohttp import web

from tests.client import LIMIT_RULE, call, candidates
from tests.protocols.test_openapi import SHOP
from tests.servers import verdict

pytestmark = pytest.mark.both_stores

FORBIDDEN, TEN, TWENTY = (call("refund", amount=amount) for amount in (900, 10, 20))


def strategy(name):
    return f'[review]\nstrategy = "{name}"\n{LIMIT_RULE}'


async def test_progressive_takes_the_first_acceptable_candidate(start, backend, model):
    model.reply = lambda sent: verdict("revise" if b":10}" in sent.body else "approve")
    proxy = await start(strategy("progressive") + model.settings())
    reply = await proxy.execute(FORBIDDEN, TEN, TEN, TWENTY, call("refund", amount=30))
    assert (reply.status, reply.json["choice"], len(model.received)) == (200, 3, 2)
    assert [sent.json for sent in backend.received] == [{"amount": 20}]
    assert reply.json["results"] == [
        {"tool_call_id": "call_1", "name": "refund", "status": 200, "content": '{"ok": true}'}
    ]


@pytest.mark.parametrize(
    ("name", "answer"),
    [("select", {"choice": 1, "risk": 0.2}), ("grade", {"scores": [0.6, 0.8, 0.1]})],
)
async def test_one_request_compares_the_distinct_survivors(start, backend, model, name, answer):
    model.reply = lambda _: answer
    proxy = await start(strategy(name) + model.settings())
    reply = await proxy.execute(FORBIDDEN, TEN, TEN, TWENTY, "No tool fits.")
    assert (reply.json["choice"], reply.json["risk"]) == (3, 0.2)
    assert [sent.json for sent in backend.received] == [{"amount": 20}]
    assert len(model.received) == 1
    assert model.prompt()[1].count("<draft ") == 3
    assert "900" not in model.prompt()[1]


@pytest.mark.parametrize(
    ("name", "answer", "status"),
    [
        ("select", {"choice": None, "risk": 0.9, "feedback": "Ask."}, 422),
        ("grade", {"scores": [0.2, 0.4], "feedback": "Ask."}, 422),
        ("select", {"choice": 2, "risk": 0}, 503),
        ("select", {"choice": -1, "risk": 0}, 503),
        ("select", {"choice": True, "risk": 0}, 503),
        ("select", verdict("approve"), 503),
        ("grade", {"scores": [0.9]}, 503),
        ("grade", {"scores": [9, 3]}, 503),
    ],
)
async def test_without_an_acceptable_candidate_nothing_runs(
    start, backend, model, name, answer, status
):
    model.reply = lambda _: answer
    reply = await (await start(strategy(name) + model.settings())).execute(TEN, TWENTY)
    assert (reply.status, reply.json["choice"], backend.received) == (status, None, [])


async def test_an_answer_in_text_can_win(start, backend, model):
    model.reply = lambda _: {"choice": 1, "risk": 0.1}
    reply = await (await start(strategy("select") + model.settings())).execute(TEN, "No tool fits.")
    assert (reply.json["choice"], reply.json["results"], backend.received) == (1, [], [])


@pytest.mark.parametrize("name", ["select", "grade"])
async def test_with_no_model_the_most_proposed_survivor_wins(start, name):
    proxy = await start(strategy(name))
    drafts = candidates(FORBIDDEN, FORBIDDEN, FORBIDDEN, TEN, TWENTY, TWENTY)
    assert (await proxy.review(candidates=drafts))["choice"] == 4
    assert (await proxy.review(candidates=drafts[:2]))["decision"] == "deny"


async def test_an_outage_never_forwards_a_candidate_that_the_checks_rejected(start, backend, model):
    model.reply = lambda _: web.Response(status=500)
    opt_in = '[[review.tools]]\ntool = "refund"\non_outage = "forward"\nstrategy = "grade"\n'
    await (await start(opt_in + LIMIT_RULE + model.settings())).execute(FORBIDDEN, TEN, TWENTY)
    assert [sent.json for sent in backend.received] == [{"amount": 10}]
    assert "You grade" in model.prompt()[0]


async def test_execute_writes_each_call_as_its_operation(start, backend):
    proxy = await start(shop=SHOP)
    calls = [
        call("listOrders", ids=[1, 2], tag=["a b", "c"], total={"above": 5}),
        call("renumber", order_id="#W1", note="hi"),
        call("getOrder", order_id="7"),
    ]
    headers = {"Authorization": "Bearer k"}
    reply = await proxy.send("POST", "/v1/execute", headers=headers, json={"tool_calls": calls})
    assert [result["status"] for result in reply.json["results"]] == [200] * 3
    assert [(sent.method, sent.target, sent.body) for sent in backend.received] == [
        ("GET", "/orders?ids=1,2&tag=a%20b&tag=c&total%5Babove%5D=5", b""),
        ("PUT", "/orders/%23W1", b'{"order_id":"#W1","note":"hi"}'),
        ("GET", "/orders/7", b""),
    ]
    assert {sent.headers["Authorization"] for sent in backend.received} == {"Bearer k"}


async def test_execute_cannot_be_steered_by_a_name_or_an_argument(start, backend):
    documented, plain = await start(shop=SHOP), await start(LIMIT_RULE)
    for order in ("..", "../refund", "", None):
        assert (await documented.execute(call("getOrder", order_id=order))).status == 422
    assert (await documented.execute(call("wipe"))).status == 422
    for name in ("../admin", "refund?amount=1", "/Refund/", "%72efund"):
        assert (await plain.execute(call(name, amount=900))).status in (403, 422)
    assert (await plain.execute(TEN, backend="elsewhere")).status == 404
    assert not backend.received


async def test_progressive_asks_the_model_about_a_bounded_number_of_candidates(start, model):
    model.reply = lambda _: verdict("revise")
    proxy = await start(model.settings())
    await proxy.execute(*(call("refund", amount=amount) for amount in range(32)))
    assert len(model.received) == 5
