"""The queue, agreement, the exports, and finding things, all through the admin API."""

import json
import random
import statistics

import jsonschema_rs
import pytest

from reviewer_proxy.admin.queries import search
from reviewer_proxy.admin.queries.agreement import agreement
from reviewer_proxy.admin.queries.sampling import Unit, stratified
from reviewer_proxy.protocols.http.openapi import read_api
from tests.client import LIMIT_RULE, tool, user
from tests.commands import run
from tests.server.test_access import key
from tests.servers import verdict

pytestmark = pytest.mark.both_stores

GOOD = dict.fromkeys(("plan", "adherence", "efficiency", "recovery"), "good")
GOOD |= {"outcome": "success", "understood": True}
TOKEN = "ghp_" + "a1" * 15


async def traffic(proxy, customers):
    """Each looks up an order. Every third then asks for too much, and corrects that."""
    for number in range(customers):
        session, said = f"s{number}", user(f"Customer {number} wants a refund. Use {TOKEN}.")
        await proxy.supply(session, said, tools=[tool("look"), tool("refund", amount="number")])
        await proxy.call("look", session)
        for amount in (900, 9) if number % 3 == 0 else ():
            await proxy.call("refund", session, amount=amount)


async def annotate(proxy, trace, by, wrong=(), path="passes", **answers):
    steps = (await proxy.admin("GET", f"/v1/queue/traces/{trace}")).json["steps"]
    steps = [step | {"faults": ["arguments"] * (n in wrong)} for n, step in enumerate(steps)]
    return await proxy.admin(
        "POST", f"/v1/queue/traces/{trace}/{path}", by, steps=steps, **GOOD | answers
    )


async def next_trace(proxy, by):
    return (await proxy.admin("GET", "/v1/queue/next", by)).json["review_id"]


async def test_two_blind_passes_then_adjudication_then_gold(start):
    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 1)
    assert (await proxy.admin("POST", "/v1/queue/draws")).json == {"traces": 1, "out_of": 1}
    assert (await proxy.admin("POST", "/v1/queue/draws")).status == 409
    trace = await next_trace(proxy, "kim")
    shown = (await proxy.admin("GET", f"/v1/queue/traces/{trace}")).body
    assert (b"manager" in shown, b"deny" in shown, b'"amount":900' in shown) == (False, False, True)

    await annotate(proxy, trace, "kim", wrong=[1])
    assert (await annotate(proxy, trace, "kim")).status == 409
    assert [await next_trace(proxy, name) for name in ("kim", "lee")] == [None, trace]
    assert (await proxy.admin("GET", f"/v1/queue/traces/{trace}/passes")).status == 409
    await annotate(proxy, trace, "lee", outcome="partial")
    progress = (await proxy.admin("GET", "/v1/queue")).json
    shares = {family: round(each["share"], 2) for family, each in progress["families"].items()}
    assert shares == {"outcome": 0.5, "path": 1, "step": 0.67, "safety": 1, "earliest_fault": 0}
    assert (progress["traces"]["disputed"], await proxy.metric("turns")) == (1, 0)

    await annotate(proxy, trace, "pat", wrong=[1], path="adjudication")
    assert [await proxy.metric("turns", outcome=cell) for cell in ("fixed", "kept")] == [1, 1]
    await proxy.admin("POST", f"/v1/queue/traces/{trace}/gold", gold=True)
    assert await next_trace(proxy, "sam") == trace
    await annotate(proxy, trace, "sam", wrong=[1], plan="poor")
    await proxy.label(trace, False, source="judge")
    progress = (await proxy.admin("GET", "/v1/queue")).json
    assert (progress["gold"]["sam"]["share"], progress["judge"]["share"]) == (12 / 13, 0)


async def test_an_annotation_that_does_not_fit_its_trace_is_refused(start):
    proxy = await start(LIMIT_RULE + key("kim", 'role = "annotator"'))
    await traffic(proxy, 2)
    found = (await proxy.admin("GET", "/v1/reviews")).json["reviews"]
    trace = (await proxy.admin("POST", "/v1/queue/traces", review_id=found[-1]["id"])).json[
        "review_id"
    ]
    assert trace == found[1]["id"]
    assert (
        await proxy.admin("GET", f"/v1/queue/traces/{found[0]['id']}", key="key-kim")
    ).status == 404
    short = await proxy.admin("POST", f"/v1/queue/traces/{trace}/passes", steps=[], **GOOD)
    assert "each of this trace's 3 steps" in short.detail
    needless = await annotate(proxy, trace, "lee", correction={"content": "No."})
    assert "no step has a fault" in needless.detail
    assert (await annotate(proxy, trace, "lee", path="adjudication")).status == 409


async def test_weights_undo_the_oversampling(start):
    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 18)
    await proxy.admin("POST", "/v1/queue/draws", size=6, passes=1)
    while trace := await next_trace(proxy, "kim"):
        await annotate(proxy, trace, "kim", wrong=[1])
    settled = (await proxy.admin("GET", "/v1/queue/traces?state=settled")).json
    assert sorted(each["weight"] for each in settled) == [2, 2, 2, 4, 4, 4]
    await proxy.label(settled[0]["review_id"], True)
    assert await proxy.metric("net_change_per_100_turns") == pytest.approx(100 * 6 / 24)


def test_a_sample_leans_to_doubt_and_still_estimates_the_whole():
    rng = random.Random(0)
    kinds = ["uncertain"] * 50 + ["stopped"] * 100 + ["approved"] * 850
    units = [
        Unit(str(n), kind, rng.choice("ab"), "short", rng.choice("xyz"))
        for n, kind in enumerate(kinds)
    ]
    wrong = {unit for unit in units if rng.random() < (0.05 if unit.kind == "approved" else 0.6)}
    samples = [stratified(units, 40, rng) for _ in range(300)]
    assert {len(each) for each in samples} == {40}
    assert sum(unit.kind == "uncertain" for unit, *_ in samples[0]) >= 3 * 40 * 0.05
    estimates = (sum(weight for unit, _, weight in each if unit in wrong) for each in samples)
    assert statistics.mean(estimates) == pytest.approx(len(wrong), rel=0.05)


def test_kappa_discounts_chance():
    pairs = [(1, 1)] * 45 + [(0, 0)] * 25 + [(0, 1)] * 15 + [(1, 0)] * 15
    assert agreement(("q", *pair) for pair in pairs).kappa == pytest.approx((0.7 - 0.52) / 0.48)
    assert agreement([("q", 1, 1)]).kappa is None


async def test_the_exports_are_split_redacted_and_read_by_eval(start, write_config, tmp_path):
    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 12)
    await proxy.admin("POST", "/v1/queue/draws", passes=1)
    correction = {"calls": [{"name": "refund", "arguments": {"amount": 9}}]}
    while trace := await next_trace(proxy, "kim"):
        if (await annotate(proxy, trace, "kim", wrong=[1], correction=correction)).status == 400:
            await annotate(proxy, trace, "kim")

    config, sets = write_config(LIMIT_RULE), {}
    for name in ("golden", "calibration", "steps", "repaired"):
        assert (await run("export", name, "--out", tmp_path / name, "--config", config))[0] == 0
        texts = [file.read_text() for file in sorted((tmp_path / name).iterdir())]
        served = (await proxy.admin("GET", f"/v1/exports/{name}")).body.decode()
        assert sorted(served.splitlines()) == sorted("".join(texts).splitlines())
        assert TOKEN not in served
        sets[name] = [json.loads(line) for line in served.splitlines()]
    assert [len(lines) for lines in sets.values()] == [20, 20, 20, 4]
    assert len({(line["group"], line["split"]) for line in sets["golden"]}) == 12
    assert sum(line["earliest_fault"] and not line["reward"] for line in sets["steps"]) == 4
    *prefix, last = sets["repaired"][0]["messages"]
    assert [each["role"] for each in prefix] == ["user", "assistant", "tool"]
    assert last["tool_calls"][0]["function"] == {"name": "refund", "arguments": '{"amount":9}'}

    for name in ("golden", "calibration"):
        files = [file for file in (tmp_path / name).iterdir() if file.stat().st_size]
        limits = ("--min-catch", 1, "--max-false-block", 0)
        assert (await run("eval", *files, "--config", config, *limits))[0] == 0
    assert (await run("import", *files, "--config", config))[0] == 0


async def test_search_and_filters(start, monkeypatch):
    async def found(query):
        return (await proxy.admin("GET", f"/v1/reviews?{query}")).json

    async def tools(query):
        return [each["tool"] for each in (await found(query))["reviews"]]

    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 4)
    [blocked, _] = (await found("decision=stopped"))["reviews"]
    await proxy.label(blocked["id"], False)
    assert await tools("q=s3") == ["refund", "refund", "look"]
    assert (
        await tools("q=MANAGER+900") == await tools("decision=deny&tool=refund") == ["refund"] * 2
    )
    assert await tools("label=wrong") == await tools(f"q={blocked['id']}") == ["refund"]
    assert await tools("q=%25") == await tools("mode=shadow") == []
    assert (await proxy.admin("GET", "/v1/reviews?decision=maybe")).status == 400

    monkeypatch.setattr(search, "_STRETCH", 2)
    ids, older = [], ""
    while older is not None:
        page = await found(f"q=look&limit=1&before={older}")
        ids, older = ids + [each["id"] for each in page["reviews"]], page["older"]
    assert len(ids) == len(set(ids)) == 4


async def test_the_overview_and_the_timeline(start, model):
    model.reply = lambda _: verdict("approve")
    proxy = await start(model.settings() + LIMIT_RULE)
    await traffic(proxy, 1)
    fixed, blocked, _ = (await proxy.admin("GET", "/v1/reviews")).json["reviews"]
    await proxy.label(blocked["id"], False)
    await proxy.label(fixed["id"], True)

    overview = (await proxy.admin("GET", "/v1/overview")).json
    [report] = overview["reports"]
    assert (overview["window"], report["coverage"], report["figures"]["benefit_risk"]) == (
        "hour",
        0.5,
        None,
    )
    assert report["figures"]["net_change_interval"] == pytest.approx([20.65, 100], abs=0.01)
    assert sum(point["input_tokens"] for point in overview["points"]) == 200
    assert [(row["tool"], row["decisions"]["deny"]) for row in overview["tools"]] == [
        ("refund", 1),
        ("look", 0),
    ]
    for window in ("day", "week", "month", "all"):
        points = (await proxy.admin("GET", f"/v1/overview?window={window}")).json["points"]
        assert sum(point["decisions"]["approve"] for point in points) == 2

    said, *_, last = (await proxy.admin("GET", f"/v1/reviews/{blocked['id']}/timeline")).json
    assert (said["role"], last["changes"]) == (
        "user",
        [[{"path": "amount", "before": "900", "after": "9"}]],
    )


async def test_the_answers_keep_to_the_openapi_document(start):
    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 1)
    await proxy.admin("POST", "/v1/queue/draws", passes=1)
    trace = await next_trace(proxy, "kim")
    await annotate(proxy, trace, "kim")
    await proxy.admin("GET", "/v1/exports/golden")
    reply = await proxy.send("GET", "/openapi.json", admin=True)
    assert {"allow", "answer_hold", "retire"} <= read_api(
        reply.body.decode(), ""
    ).toolset.tools.keys()

    described = {path: each["get"] for path, each in reply.json["paths"].items() if "get" in each}
    del described["/v1/exports/{dataset}"]
    for path, operation in described.items():
        answer = await proxy.admin("GET", path.format(review_id=trace, version="current"))
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        assert answer.status == 200
        jsonschema_rs.validate(schema | {"components": reply.json["components"]}, answer.json)
