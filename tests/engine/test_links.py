"""Which reviews the metrics count as one turn, or as one call."""

import asyncio

import pytest

from tests.client import ASK_RULE, LIMIT_RULE, call, eventually, tool, user
from tests.engine.test_shadow import SHADOW
from tests.provider import Turn, calling
from tests.sdk_agents import ChatAgent
from tests.server.test_access import key
from tests.telemetry.test_metrics import counts

both_stores = pytest.mark.both_stores
TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}


def refund(proxy, order, amount, session=None, headers=()):
    arguments = {"order_id": order, "amount": amount}
    return proxy.send("POST", "/tools/shop/refund", session, headers, json=arguments)


async def retry_of(proxy, reply):
    return (await proxy.record(reply.id))["retry_of"]


async def totals(proxy):
    """By status, over all tools."""
    rows = (await proxy.admin("GET", "/v1/overview")).json["tools"]
    sums = {name: sum(row["decisions"][name] for row in rows) for name in rows[0]["decisions"]}
    return {name: count for name, count in sums.items() if count}


async def listed(proxy, decision):
    return (await proxy.admin("GET", f"/v1/reviews?decision={decision}")).json["reviews"]


@both_stores
async def test_a_correction_with_no_session_counts_as_fixed(start):
    proxy = await start(LIMIT_RULE)
    first = await refund(proxy, "A", 900)
    await proxy.label(first.id, False)
    await proxy.label((await refund(proxy, "B", 20)).id, True)
    assert await proxy.metric("catch_rate") == 1
    for absent in ("helpfulness", "benefit_risk_ratio", "net_change_per_100_turns"):
        assert await proxy.metric(absent) is None

    await proxy.stop()
    proxy = await start(LIMIT_RULE)
    for amount in (800, 700, 600):  # No rounds are used up: the link is for the metrics alone.
        assert "last attempt" not in (await refund(proxy, "A", amount)).detail
    await proxy.label((await refund(proxy, "A", 400)).id, True)
    await proxy.label((await refund(proxy, "A", 400)).id, True)
    assert await counts(proxy) == {"fixed": 1, "kept": 2}
    assert (await proxy.metric("helpfulness"), await proxy.metric("label_coverage")) == (1, 1)


@both_stores
async def test_a_correction_at_another_replica_is_linked_too(start):
    one, other = [await start(LIMIT_RULE) for _ in range(2)]
    first, retry = await refund(one, "A", 900), await refund(other, "A", 400)
    assert await eventually(lambda: retry_of(other, retry)) == first.id


async def test_only_the_same_key_and_user_can_retry(start):
    proxy = await start(LIMIT_RULE + key("one") + key("two") + key("boss", 'role = "admin"'))

    async def send(amount, name, who):
        headers = {"X-Reviewer-Key": f"key-{name}", "X-Reviewer-User": who}
        made = await refund(proxy, "A", amount, headers=headers)
        record = await proxy.admin("GET", f"/v1/reviews/{made.id}", key="key-boss")
        return made.id, record.json["retry_of"]

    first, _ = await send(900, "one", "ann")
    links = [await send(5, *whose) for whose in (("two", "ann"), ("one", "bob"), ("one", "ann"))]
    assert [link for _, link in links] == [None, None, first]


async def test_a_trace_ties_a_new_target_to_the_feedback_that_asked_for_it(start):
    rule = """[[rules]]\ntool = "refund"\nrevise_if = 'args.order_id == "?"'\n"""
    proxy = await start(rule + 'message = "Give the real order id."')
    first = await refund(proxy, "?", 5, headers=TRACE)
    assert await retry_of(proxy, await refund(proxy, "B", 70)) is None
    assert await retry_of(proxy, await refund(proxy, "A", 9, headers=TRACE)) == first.id


async def test_a_refund_of_another_order_is_another_turn(start):
    proxy = await start(LIMIT_RULE.replace("deny_if", "revise_if"))
    blocked, other = await refund(proxy, "A", 900, "s"), await refund(proxy, "B", 20, "s")
    for reply in (blocked, other):
        await proxy.label(reply.id, True)
    assert await counts(proxy) == {"blocked": 1, "kept": 1}
    assert [(await refund(proxy, order, 900, "s")).status for order in "CDE"] == [422] * 3
    assert await retry_of(proxy, await refund(proxy, "A", 20, "s")) == blocked.id


@pytest.mark.parametrize(
    ("name", "first", "feedback", "second", "is_retry"),
    [
        ("refund", {"order": 7, "sum": 900}, "This order is closed.", {"order": 8, "sum": 900}, 0),
        ("refund", {"order_id": "W12"}, "No.", {"order_id": "#w12"}, 1),
        ("refund", {"order_id": "W12"}, "The user asked for W34.", {"order_id": "W34"}, 1),
        ("refund", {"orderId": "W12"}, "`orderId` is unknown.", {"orderId": "W34"}, 1),
        ("refund", {"orderId": "A1"}, "No.", {"order": 1001}, 0),
        ("refund", {"orderId": "A1"}, "No.", {"order_id": "A1"}, 1),
        ("refund", {"why": "a"}, "It needs an order.", {"why": "a", "order_id": "W1"}, 1),
        ("refund", {"id": 1, "request_id": "a"}, "No.", {"id": 1, "request_id": "b"}, 1),
        ("refund", {"user_id": 1, "order_id": 1}, "No.", {"user_id": 1, "order_id": 2}, 0),
        ("end_order", {"order_id": 1, "card_id": 1}, "No.", {"order_id": 1, "card_id": 2}, 1),
        ("mail", {"to": "ann", "body": "x"}, "Be polite.", {"to": "ann", "body": "y"}, 1),
        ("mail", {"body": "x", "to": "ann"}, "Not to them.", {"body": "x", "to": "bob"}, 0),
        ("weather", {"city": "Rome", "unit": "k"}, "No.", {"city": "Oslo", "unit": "k"}, 0),
        ("weather", {"city": "Rome"}, "That is the wrong city.", {"city": "Oslo"}, 1),
        ("shell", {"line": "git push -f origin main"}, "No.", {"line": "git push origin main"}, 1),
        ("shell", {"line": "git push -f origin main"}, "No.", {"line": "ls -l"}, 0),
    ],
)
async def test_a_retry_keeps_its_target_or_changes_what_was_named(
    start, name, first, feedback, second, is_retry
):
    rule = f'[[rules]]\ntool = "*"\nrevise_if = "size(messages) == 1"\nmessage = "{feedback}"'
    proxy = await start(rule)
    rejected = await proxy.review(call(name, **first), session="s", messages=[user("Go.")])
    later = await proxy.review(call(name, **second), session="s", messages=[user("Go.")] * 2)
    linked = (await proxy.record(later["id"]))["retry_of"]
    assert linked == (rejected["id"] if is_retry else None)


async def test_the_tool_that_was_meant_is_a_retry_and_a_look_up_is_none(start):
    proxy = await start()
    tools = [tool(name, order_id="string") for name in ("refund_order", "get_order")]
    ids = [
        (await proxy.review(call(name, order_id="A"), session="s", tools=tools))["id"]
        for name in ("refund_orders", "get_order", "refund_order")
    ]
    assert [(await proxy.record(each))["retry_of"] for each in ids] == [None, None, ids[0]]


@both_stores
async def test_a_labeller_can_link_and_unlink(start):
    def link(reply, **body):
        return proxy.admin("POST", f"/v1/reviews/{reply.id}/link", **body)

    proxy = await start(LIMIT_RULE)
    first, second = await refund(proxy, "A", 900, "s"), await refund(proxy, "B", 20, "s")
    await proxy.label(first.id, False)
    await proxy.label(second.id, True)
    assert (await link(first, retry_of=second.id)).status == 400
    assert (await link(second, retry_of=first.id)).status == 200
    assert (await counts(proxy), await proxy.metric("label_coverage")) == ({"fixed": 1}, 1)
    await link(second, retry_of=None)
    assert await counts(proxy) == {"stopped": 1, "kept": 1}


@both_stores
@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_call_shadowed_at_two_proxies_counts_once(
    start_models, provider, session, replicas
):
    proxies = [await start_models(SHADOW + LIMIT_RULE) for _ in range(replicas)]
    headers = {"X-Reviewer-Session": session} if session else {}
    for amount in (900, 5):
        provider.script = [calling("refund", amount=amount)]
        await ChatAgent(proxies[0].models_url, False, default_headers=headers).say("Refund.")
        await proxies[-1].call("refund", session, amount=float(amount))

    async def all_decided():
        found = (await proxies[0].admin("GET", "/v1/reviews")).json["reviews"]
        return [each["decision"] for each in found].count("pending") == 0 and found[3:] and found

    for each in await eventually(all_decided):
        await proxies[0].label(each["id"], each["decision"] == "approve")
    assert sum([await each.metric("decisions_total") or 0 for each in reversed(proxies)]) == 2
    assert await totals(proxies[0]) == {"approve": 1, "deny": 1}
    assert await counts(proxies[0]) == {"stopped": 1, "kept": 1}
    assert len(await listed(proxies[0], "stopped")) == 1


async def test_where_only_the_second_proxy_objects_that_is_what_counts(start_models, provider):
    provider.script = [calling("refund", amount=900)]
    proxy = await start_models(SHADOW + LIMIT_RULE.replace('"args', "\"backend == 'shop' && args"))
    await ChatAgent(proxy.models_url, False).say("Refund.")
    await proxy.call("refund", amount=900)
    await asyncio.sleep(0.1)
    assert (await totals(proxy), await listed(proxy, "approve")) == ({"deny": 1}, [])


async def test_an_enforced_call_at_two_proxies_is_one_turn_whichever_is_labelled(
    start_models, provider
):
    provider.script = [calling("refund", amount=5)]
    proxy = await start_models(LIMIT_RULE)
    await ChatAgent(proxy.models_url, False).say("Refund.")
    await proxy.label((await proxy.call("refund", amount=5)).id, True)
    assert (await counts(proxy), await proxy.metric("label_coverage")) == ({"kept": 1}, 1)


@both_stores
async def test_shadow_mode_counts_what_would_be_held(start):
    proxy = await start(SHADOW + ASK_RULE)
    for amount in (200, 300, 5):
        await proxy.label((await proxy.call("refund", amount=amount)).id, amount == 5)
    assert await totals(proxy) == {"held": 2, "approve": 1}
    assert await proxy.metric("decisions_total", decision="held", reviewer="rules") == 2
    assert (len(await listed(proxy, "held")), await counts(proxy)) == (2, {"kept": 1})
    page = await proxy.send("GET", "/console", admin=True)
    assert "<b>2</b> more would be held" in page.body.decode()


@both_stores
async def test_a_denial_that_the_model_answers_in_text_is_that_rules_denial(start_models, provider):
    proxy = await start_models(LIMIT_RULE)
    provider.script = [calling("refund", amount=900), Turn("I cannot.")]
    await ChatAgent(proxy.models_url, False).say("Refund.")
    [found] = await listed(proxy, "deny")
    assert (found["reviewer"], await listed(proxy, "corrected")) == ("rules", [])
    assert await totals(proxy) == {"deny": 1}
    assert await proxy.metric("decisions_total", decision="approve") is None
    await proxy.label(found["id"], True, candidate=0)
    assert await counts(proxy) == {"blocked": 1}

    provider.script = [calling("refund", amount=900), calling("refund", amount=5)]
    await ChatAgent(proxy.models_url, False).say("Refund.")
    assert await totals(proxy) == {"deny": 1, "corrected": 1}
    assert await proxy.metric("decisions_total", decision="deny", reviewer="rules") == 2


async def test_an_export_has_a_call_that_passed_two_proxies_once(start_models, provider):
    provider.script = [calling("refund", amount=5)]
    proxy = await start_models(LIMIT_RULE)
    await ChatAgent(proxy.models_url, False).say("Refund.")
    await proxy.call("refund", amount=5)
    for each in (await proxy.admin("GET", "/v1/reviews")).json["reviews"]:
        await proxy.label(each["id"], True)
    assert len((await proxy.admin("GET", "/v1/exports/golden")).body.splitlines()) == 1
