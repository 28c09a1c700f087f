import math

import pytest
from aiohttp import web

from reviewer_proxy.core.metrics import CELLS, Tally, quality_metrics
from tests.client import LIMIT_RULE, call, eventually
from tests.servers import verdict

pytestmark = pytest.mark.both_stores


async def play_turn(proxy, session, *attempts):
    """Each attempt is an amount, which the rule rejects above 500, and its label."""
    ids = []
    for amount, correct in attempts:
        ids.append((await proxy.call("refund", session, amount=amount)).id)
        if correct is not None:
            assert (await proxy.label(ids[-1], correct)).status == 200
    return ids


async def counts(proxy, source="human"):
    found = {cell: await proxy.metric("turns", source=source, outcome=cell) for cell in CELLS}
    return {cell: count for cell, count in found.items() if count}


async def test_six_counts_and_ratios_follow_corrections_and_survive_a_restart(start):
    proxy = await start(LIMIT_RULE)
    await play_turn(proxy, "fixed", (900, False), (901, None), (5, True))
    await play_turn(proxy, "fixed again", (900, False), (5, True))
    await play_turn(proxy, "missed", (5, False))
    await play_turn(proxy, "stopped", (900, False))
    await play_turn(proxy, "broken", (900, True), (5, False))
    [blocked] = await play_turn(proxy, "blocked", (900, True))
    for _ in range(6):
        await play_turn(proxy, None, (5, True))
    await play_turn(proxy, "retry unlabelled", (900, False), (5, None))
    for _ in range(3):
        await play_turn(proxy, None, (5, None))

    expected = {"fixed": 2, "missed": 1, "stopped": 1, "kept": 6, "broken": 1, "blocked": 1}
    assert await counts(proxy) == expected
    assert await proxy.metric("helpfulness", source="human") == 0.5
    assert await proxy.metric("harmfulness") == 0.25
    assert await proxy.metric("benefit_risk_ratio") == 2
    assert await proxy.metric("net_change_per_100_turns") == 0
    assert await proxy.metric("label_coverage") == 12 / 16

    await proxy.label(blocked, False)
    await proxy.stop()
    proxy = await start(LIMIT_RULE)
    assert await proxy.metric("helpfulness") == 0.4
    assert await proxy.metric("harmfulness") == pytest.approx(1 / 7)


async def test_undefined_metrics_are_left_out_and_no_harm_is_infinite(start):
    proxy = await start(LIMIT_RULE)
    await play_turn(proxy, None, (5, None))
    assert await proxy.metric("label_coverage") == 0
    await play_turn(proxy, "s", (900, False), (5, True))
    assert [await proxy.metric(n) for n in ("harmfulness", "benefit_risk_ratio")] == [None, None]
    await play_turn(proxy, None, (5, True))
    assert await proxy.metric("benefit_risk_ratio") == math.inf


async def test_sources_stay_apart_and_outcomes_give_no_ratio(start):
    proxy = await start(LIMIT_RULE)
    first, retry = await play_turn(proxy, "s", (900, False), (5, None))
    await proxy.label(retry, True, source="dataset")
    [alone] = await play_turn(proxy, None, (5, None))
    await proxy.label(alone, False, source="outcome")
    assert await counts(proxy) == await counts(proxy, "dataset") == {}
    assert await counts(proxy, "outcome") == {"missed": 1}
    assert await proxy.metric("helpfulness") is None
    assert (await proxy.record(first))["labels"][0]["source"] == "human"


async def test_candidates_are_labelled_by_index(start):
    proxy = await start(LIMIT_RULE)
    review = (await proxy.execute(call("refund", amount=900), call("refund", amount=5))).id
    for bad in ({}, {"candidate": 2}, {"candidate": -1}, {"candidate": 0, "source": "me"}):
        assert (await proxy.label(review, True, **bad)).status == 400
    assert (await proxy.label("unknown", True)).status == 404
    await proxy.label(review, False, candidate=0)
    await proxy.label(review, True, candidate=1)
    assert await counts(proxy) == {"fixed": 1}


async def test_an_outage_is_no_turn_and_an_unchanged_retry_needs_no_label(start, model):
    proxy = await start(model.settings())
    model.reply = lambda _: web.Response(status=500)
    await play_turn(proxy, "s", (5, True))
    model.reply = lambda _: verdict("revise")
    await play_turn(proxy, "s", (5, True))
    assert await counts(proxy) == {"blocked": 1}
    model.reply = lambda _: verdict("approve")
    await proxy.call("look", "s")
    await play_turn(proxy, "s", (5, None))
    assert await counts(proxy) == {"kept": 1}


async def test_the_judge_fills_in_the_ratio_without_seeing_verdicts(start, model):
    model.reply = lambda sent: {"reason": "Because.", "correct": b":900}" not in sent.body}
    proxy = await start(LIMIT_RULE + model.settings("judge", sample=1))
    await play_turn(proxy, "s", (900, None), (901, None), (5, None))
    await play_turn(proxy, None, (6, None))

    async def labelled():
        return await counts(proxy, "judge") == {"fixed": 1, "kept": 1}

    await eventually(labelled)
    assert await proxy.metric("benefit_risk_ratio", source="judge") == math.inf
    assert len(model.received) == 3
    assert "need a manager" in model.prompt(0)[0]
    assert "manager" not in model.prompt(0)[1]


async def test_the_judge_samples_and_weights_its_labels(start, model):
    model.reply = lambda _: {"reason": "", "correct": True}
    proxy = await start(model.settings("judge", sample=0.25))
    ids = [(await proxy.call("refund", n=n)).id for n in range(120)]
    await proxy.stop()
    proxy = await start()
    labels = [label for each in ids for label in (await proxy.record(each))["labels"]]
    assert 5 < len(labels) == len(model.received) < 60
    assert {label["weight"] for label in labels} == {4}


async def test_agents_cannot_add_series(start):
    proxy = await start(LIMIT_RULE)

    async def traffic(names):
        for name in names:
            await proxy.call(name, name)
            await proxy.review(call(name), tools=[{"name": name}])
        return {(sample.name, *sample.labels.values()) for sample in await proxy.samples()}

    await proxy.call("REFUND", amount=900)
    assert await traffic(["a"]) == await traffic(f"tool{n}" for n in range(30))
    assert await proxy.metric("decisions_total", tool="refund", reviewer="rules") == 1
    assert await proxy.metric("decisions_total", tool="other", decision="approve") == 62
    assert await proxy.metric("backend_seconds_count", backend="shop") == 31
    assert await proxy.metric("added_seconds_count") == 63


def test_weights_and_intervals():
    fixed, missed = Tally(False, True, True, True, count=10), Tally(False, False, True, False)
    even = quality_metrics([fixed, Tally(False, False, True, False, count=30)]).helpfulness
    assert (even.value, even.hits, even.of) == (0.25, 10, 40)
    assert (even.low, even.high) == pytest.approx((0.1419, 0.4019), abs=1e-4)

    uneven = quality_metrics(
        [fixed, missed, Tally(False, False, True, False, weight=29)]
    ).helpfulness
    assert uneven.value == 0.25
    assert uneven.high - uneven.low > 2 * (even.high - even.low)
