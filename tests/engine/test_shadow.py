import asyncio

import pytest

from tests.client import LIMIT_RULE, call, eventually
from tests.protocols.test_openapi import SHOP
from tests.servers import verdict

pytestmark = pytest.mark.both_stores

SHADOW = '[review]\nmode = "shadow"\n'


async def test_the_agent_neither_waits_nor_sees_a_difference(start, backend, model):
    released = asyncio.Event()

    async def deny_later(_):
        await released.wait()
        return verdict("deny", "No.")

    async def decided():
        return (await proxy.record(reply.id))["decision"] == "deny"

    model.reply = deny_later
    proxy = await start(SHADOW + model.settings())
    reply = await proxy.call("refund", "s", amount=5)
    assert (reply.status, reply.json) == (200, {"ok": True})
    assert (await proxy.record(reply.id))["decision"] == "pending"
    released.set()
    await eventually(decided)
    assert (await proxy.call("refund", "s", amount=5)).status == 200
    assert (await proxy.review(call("refund")))["decision"] == "approve"


async def test_even_what_cannot_be_read_is_forwarded(start, backend):
    proxy = await start(SHADOW + LIMIT_RULE, shop=SHOP)
    await proxy.call("refund", amount=900)
    await proxy.call("undeclared")
    await proxy.send("POST", "/tools/shop/refund", data=b"{", headers={"Content-Type": "x/json"})
    await proxy.execute(call("refund", amount=901), call("refund", amount=5))
    bodies = [sent.body for sent in backend.received]
    assert bodies == [b'{"amount": 900}', b"{}", b"{", b'{"amount":901}']


async def test_an_enforced_tool_cannot_hide_among_shadowed_ones(start, backend):
    enforced = '[[review.tools]]\ntool = "refund"\nmode = "enforce"\n'
    proxy = await start(SHADOW + enforced + LIMIT_RULE)
    for path in ("refund", "REFUND", "refund;x", "%2572efund"):
        await proxy.call(path, amount=900)
    await proxy.execute([call("other"), call("refund", amount=900)])
    assert not backend.received


async def test_shadow_labels_give_catch_rates_and_never_helpfulness(start):
    proxy = await start(SHADOW + LIMIT_RULE)
    for amount, correct in ((900, False), (901, True), (5, True)):
        await proxy.label((await proxy.call("refund", amount=amount)).id, correct)
    assert await proxy.metric("catch_rate", mode="shadow") == 1
    assert await proxy.metric("false_block_rate", mode="shadow") == 0.5
    assert await proxy.metric("turns", mode="shadow", outcome="stopped") == 1
    assert await proxy.metric("helpfulness") is None
