"""A call approved at a model proxy, arriving at a tool proxy."""

import time

import pytest

from reviewer_proxy.engine import model_approvals
from tests.client import call
from tests.protocols.test_llm import canned
from tests.provider import calling
from tests.sdk_agents import ChatAgent

pytestmark = pytest.mark.both_stores

ONLY_APPROVED = "require_approval = true"


@pytest.fixture
def approve(provider):
    async def approve(proxy, session, said="Refund five."):
        provider.script = [calling("refund", amount=5)]
        headers = {"X-Reviewer-Session": session} if session else {}
        assert (await ChatAgent(proxy.models_url, False, default_headers=headers).say(said)).calls

    return approve


async def test_the_model_reviews_it_once_and_any_other_call_afresh(start_models, model, approve):
    proxy = await start_models(model.settings())
    await approve(proxy, "ann")
    await proxy.call("refund", "ann", amount=6)
    assert len(model.received) == 2
    assert "Refund five." in model.prompt()[1]

    record = await proxy.record((await proxy.call("refund", "ann", amount=5)).id)
    assert (record["reviewer"], len(model.received)) == ("approval", 2)
    assert record["messages"][0]["content"] == "Refund five."
    await proxy.label(record["id"], True)
    assert (
        await proxy.metric("label_coverage") == 1 / 2
    )  # One call through both proxies is one turn.
    await proxy.call("refund", "ann", amount=5)
    assert len(model.received) == 3


async def test_nobody_inherits_anothers_conversation(start_models, model, approve):
    proxy = await start_models(model.settings())
    await approve(proxy, "ann", "PRIVATE")
    await approve(proxy, None, "PRIVATE")
    for session in ("bob", None):
        record = await proxy.record((await proxy.call("refund", session, amount=5)).id)
        assert (record["reviewer"], record["messages"]) == ("model", None)
        assert "PRIVATE" not in model.prompt()[1]


async def test_the_tool_proxys_rules_still_run(start_models, backend, approve):
    proxy = await start_models("""[[rules]]\ntool = "refund"\ndeny_if = 'backend == "shop"'""")
    await approve(proxy, "ann")
    assert ((await proxy.call("refund", "ann", amount=5)).status, backend.received) == (403, [])


async def test_a_backend_can_take_only_approved_calls(start_models, backend, approve):
    proxy = await start_models(shop=ONLY_APPROVED)
    early = await proxy.call("refund", "ann", amount=5)
    assert "X-Reviewer-Session" in early.detail
    await approve(proxy, "ann")
    refused = [
        early,
        await proxy.call("refund", "ann", amount=6),
        await proxy.call("refund", "bob", amount=5),
        await proxy.call("refund", amount=5),
        await proxy.send("DELETE", "/tools/shop/refund", "ann", json={"amount": 5}),
        await proxy.execute([call("refund", amount=5)] * 2, session="ann"),
    ]
    assert ({reply.status for reply in refused}, backend.received) == ({403}, [])
    assert [(await proxy.call("refund", "ann", amount=5)).status for _ in range(2)] == [200, 403]

    await approve(proxy, "ann")
    assert (await proxy.execute(call("refund", amount=5.0), session="ann")).status == 200


async def test_an_approval_expires(start_models, approve, monkeypatch):
    proxy = await start_models(shop=ONLY_APPROVED)
    await approve(proxy, "ann")
    later = time.time() + 301
    monkeypatch.setattr(model_approvals.time, "time", lambda: later)
    assert (await proxy.call("refund", "ann", amount=5)).status == 403


async def test_an_approval_is_no_wider_than_its_call(start_models, provider):
    choices = [{"index": n, "message": {"tool_calls": [call("refund")]}} for n in range(3)]
    elsewhere = {"type": "function_call", "call_id": "c", "namespace": "sandbox", "name": "wipe"}
    provider.script = [canned({"choices": choices}), canned({"output": [elsewhere]})]
    proxy = await start_models(shop=ONLY_APPROVED)
    for route in ("chat/completions", "responses"):
        body = {"tools": [{"name": "refund"}, {"name": "wipe"}]}
        reply = await proxy.send("POST", f"/models/m/v1/{route}", "ann", json=body)
        assert (await proxy.record(reply.id))["decision"] == "approve"
    statuses = [(await proxy.call(name, "ann")).status for name in ("refund", "refund", "wipe")]
    assert statuses == [200, 403, 403]
