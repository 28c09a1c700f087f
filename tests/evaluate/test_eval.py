"""`eval`, and the cache and batch files that all offline commands share."""

import json
from datetime import UTC, datetime

import pytest
from aiohttp import web

from reviewer_proxy.clients import batch
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.metrics import Tally, quality_metrics
from reviewer_proxy.evaluate.agent import is_accepted
from reviewer_proxy.evaluate.cases import AcceptedCall
from reviewer_proxy.evaluate.corpus import split_of
from tests.client import LIMIT_RULE, call, exchange, tool, user
from tests.commands import answer_batch, run, write_lines
from tests.protocols.test_openapi import SHOP
from tests.servers import Said, verdict


def write_data(tmp_path):
    def draft(correct, **arguments):
        return {"tool_calls": [call("refund", **arguments)["function"]], "correct": correct}

    tools = [tool("refund", amount="number")]
    drafts = [draft(True, amount=5), draft(True, amount=600), draft(True, amount="5")]
    drafts += [
        draft(False, amount=900),
        draft(False, amount=7),
        {"content": "No.", "correct": True},
    ]
    case = {"messages": [user("Refund.")], "tools": tools, "drafts": drafts, "accepted": "HIDDEN"}
    failure = exchange(call("refund", amount=5), "Error: closed")
    labels = [{"message": index, "call": 0, "correct": False} for index in (1, 3)]
    episode = {"messages": [user("Refund."), *failure, *failure], "tools": tools, "labels": labels}
    files = {tmp_path / "cases.jsonl": case, tmp_path / "episodes.jsonl": episode}
    for path, line in files.items():
        path.write_text(f"{json.dumps(line)}\n\n", "utf-8-sig", newline="\r\n")
    return list(files)


async def test_eval_scores_cases_and_episodes(write_config, tmp_path):
    arguments = ("eval", *write_data(tmp_path), "--config", write_config(LIMIT_RULE))
    code, out, _ = await run(*arguments, "--json")
    pooled = json.loads(out)["pooled"]
    assert (code, pooled["drafts"], pooled["right_but_schema_invalid"]) == (0, 7, 1)
    assert (pooled["catch_rate"]["hits"], pooled["catch_rate"]["of"]) == (2, 4)
    assert pooled["false_block_rate"]["value"] == 0.5
    assert pooled["caught_by"] == {"rules": 1, "repeats": 1}
    assert "50.00% 2/4" in (await run(*arguments))[1]


async def test_eval_hides_labels_from_the_model_and_counts_outages_apart(
    write_config, model, tmp_path
):
    model.reply = lambda _: Said("nonsense")
    config = write_config(model.settings())
    code, out, _ = await run("eval", write_data(tmp_path)[0], "--config", config, "--json")
    pooled = json.loads(out)["pooled"]
    assert (code, pooled["unavailable"], pooled["catch_rate"]) == (1, 4, None)
    assert not any(b"HIDDEN" in sent.body for sent in model.received)


async def test_eval_names_a_bad_line(tmp_path):
    path = tmp_path / "cases.jsonl"
    path.write_text('{"drafts": []}\n\n{"drafts": [')
    code, _, err = await run("eval", path)
    assert code == 1
    assert "cases.jsonl:3: the line is not valid JSON" in err


async def test_eval_replays_selection_over_a_cases_drafts(write_config, model, tmp_path):
    def case(*drafts):
        named = zip("abc", drafts, strict=True)
        calls = [(name, [call("refund", amount=n)], right) for name, (n, right) in named]
        return {"drafts": [{"model": m, "tool_calls": c, "correct": r} for m, c, r in calls]}

    cases = [
        case((1, False), (2, True), (2, True)),
        case((1, False), (1, False), (2, True)),
        case((1, True), (2, False), (2, False)),
        *[case((1, True), (1, True), (2, False))] * 3,
    ]
    path = tmp_path / "cases.jsonl"
    path.write_text("\n".join(map(json.dumps, cases)))

    async def quality_metrics(strategy, *more):
        _, out, _ = await run("eval", path, "--json", "--strategy", strategy, *more)
        return json.loads(out)[strategy]["pooled"]["figures"]

    voted = await quality_metrics("select")
    assert (voted["helpfulness"]["value"], voted["harmfulness"]["value"]) == (0.5, 0.25)
    assert voted["benefit_risk"] == 2

    model.reply = lambda _: {"scores": [0.1, 0.9]}
    config = write_config(model.settings())
    graded = await quality_metrics("grade", "--config", config, "--model", "c", "--model", "a")
    assert (graded["counts"]["fixed"], graded["counts"]["broken"]) == (4, 2)
    assert "Helpfulness" in (await run("eval", path, "--strategy", "select"))[1]


def refund_case(amount, correct, **more):
    draft = {"tool_calls": [call("refund", amount=amount)], "correct": correct}
    setting = {"messages": [user("Refund 5.")], "tools": [tool("refund", amount="number")]}
    return setting | {"drafts": [draft | {"error": None if correct else "sum"}]} | more


def by_amount(body):
    """A reviewer whose risk is a hundredth of the amount."""
    amount = int(body["messages"][-1]["content"].rpartition('"amount":')[2].partition("}")[0])
    return verdict("approve" if amount < 50 else "revise", "Refund less.") | {"risk": amount / 100}


async def test_batch_files_hold_the_live_requests_and_give_the_same_metrics(
    write_config, model, tmp_path
):
    model.reply = lambda sent: by_amount(sent.json)
    cases = [refund_case(5, True, id="SECRET"), refund_case(60, False), refund_case(7, False)]
    command = ("eval", write_lines(tmp_path / "c.jsonl", cases), "--json", "--config")
    command += (write_config(model.settings(options={}).replace("{}", "{ seed = 1 }")),)
    batch = ("--batch", tmp_path / "batch")

    code, out, err = await run(*command, *batch)
    requests = tmp_path / "batch" / "requests-1.jsonl"
    assert (code, out, model.received) == (3, "", [])
    assert "3 requests need answers" in err
    assert "SECRET" not in requests.read_text()
    bodies = [json.loads(line)["body"] for line in requests.read_text().splitlines()]

    good, nonsense, failed = answer_batch(requests, by_amount)
    nonsense["response"]["body"]["choices"][0]["message"]["content"] = "Fine by me."
    failed |= {"response": None, "error": {"code": "batch_expired"}}
    output = write_lines(tmp_path / "out.jsonl", [failed, nonsense, good])
    code, _, err = await run(*command, *batch, "--answers", output)
    assert (code, len(requests.read_text().splitlines())) == (3, 2)
    assert "took in 2 answers; 1 requests failed" in err

    write_lines(output, answer_batch(requests, by_amount))
    code, from_batch, _ = await run(*command, *batch, "--answers", output)
    assert (code, requests.exists()) == (0, False)
    assert from_batch == (await run(*command))[1]
    assert sorted(bodies, key=str) == sorted((sent.json for sent in model.received), key=str)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_cached_run_asks_only_for_what_it_lacks(write_config, model, tmp_path, provider):
    model.reply = lambda sent: Said("?") if b":60" in sent.body else verdict("approve")
    path = write_lines(tmp_path / "c.jsonl", [refund_case(5, True), refund_case(60, False)])
    config = write_config(model.settings(provider=provider))
    command = ("eval", path, "--config", config, "--cache", tmp_path / "cache")
    assert (await run(*command))[0] == 1
    model.reply = lambda _: verdict("revise")
    assert [(await run(*command))[0] for _ in range(2)] == [0, 0]
    assert len(model.received) == 3


async def test_an_input_file_given_as_answers_is_named(tmp_path):
    path = write_lines(tmp_path / "c.jsonl", [refund_case(5, True)])
    wrong = write_lines(tmp_path / "in.jsonl", [{"custom_id": "a", "body": {}}])
    code, _, err = await run("eval", path, "--batch", tmp_path / "b", "--answers", wrong)
    assert code == 1
    assert "in.jsonl:1: not a line of a Batch output file" in err


def test_request_files_keep_to_one_model_and_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("reviewer_proxy.clients.batch._MOST_REQUESTS", 2)
    files = batch.RequestFiles(tmp_path)
    for key, name in zip("12334", "abaaa", strict=True):
        files.add(key, {"model": name})
    files.close()
    held = [[json.loads(line)["custom_id"] for line in p.read_text().split()] for p in files.counts]
    assert held == [["1", "3"], ["2"], ["4"]]


async def test_the_agent_redrafts_from_feedback_alone(write_config, model, second_model, tmp_path):
    def redraft(sent):
        message = {"role": "assistant", "tool_calls": [call("refund", amount=5)]}
        return web.json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    model.reply, second_model.reply = lambda sent: by_amount(sent.json), redraft
    cases = [
        refund_case(60, False, accepted=[{"name": "refund", "arguments": {"amount": [5, 777]}}]),
        refund_case(70, False, accepted=[]),
        refund_case(80, True, accepted=[{"name": "refund", "arguments": {"amount": [80]}}]),
        refund_case(6, True, accepted=[{"name": "refund", "arguments": {"amount": [6]}}]),
    ]
    config = write_config(model.settings() + second_model.settings("agent"))
    path = write_lines(tmp_path / "c.jsonl", cases)
    _, out, _ = await run("eval", path, "--config", config, "--json")
    counts = json.loads(out)["progressive"]["pooled"]["figures"]["counts"]
    assert {cell for cell, n in counts.items() if n == 1} == {"fixed", "missed", "broken", "kept"}
    assert all("Refund less." in s.json["messages"][-1]["content"] for s in second_model.received)
    assert not any(b"777" in sent.body for sent in second_model.received + model.received)


async def test_eval_informs_a_decision(write_config, model, tmp_path):
    model.reply = lambda sent: by_amount(sent.json)
    labelled = [(5, True), (55, True), (30, False), (60, False), (70, False)]
    cases = [refund_case(amount, correct, id=f"[b]{amount}") for amount, correct in labelled]
    other = write_config(model.settings() + "[review]\nmax_risk = 0.65").rename(tmp_path / "o.toml")
    command = ("eval", write_lines(tmp_path / "c.jsonl", cases), "--against", other, "--config")
    command += (write_config(model.settings()), "--by", "error", "--by", "tool", "--worst", 1)

    code, out, _ = await run(*command, "--json", "--min-catch", 0.6, "--plot", tmp_path / "p.svg")
    report = json.loads(out)
    assert (code, report["against"]["pooled"]["catch_rate"]["hits"]) == (0, 1)
    assert (report["changes"]["newly_caught"], report["changes"]["newly_blocked"]) == (1, 1)
    assert report["by"]["error"]["sum"]["catch_rate"]["hits"] == 2
    assert [each[0]["id"] for each in report["worst"].values()] == ["[b]30", "[b]55"]
    assert report["limits"] == [{"max_risk": 0.55, "catch_rate": 2 / 3, "false_block_rate": 0}]
    assert "Right drafts blocked" in (tmp_path / "p.svg").read_text()

    code, out, err = await run(*command, "--max-false-block", 0.1, "--min-helpfulness", 0.1)
    assert (code, "[b]55" in out, "catches 1 more" in out) == (1, True, True)
    assert "--max-false-block 0.1 is not met: it is 0.5" in err
    assert "--min-helpfulness 0.1: these files and settings do not measure it" in err


def test_intervals_are_as_wide_as_the_groups_warrant():
    def catch_rate(group_of):
        tallies = (Tally(False, n < 50, False, None, group=group_of(n)) for n in range(100))
        rate = quality_metrics(tallies).catch_rate
        return rate.high - rate.low

    alone, mixed = catch_rate(lambda n: ""), catch_rate(lambda n: str(n % 10))
    assert alone == mixed == pytest.approx(0.192, abs=0.001)
    assert catch_rate(lambda n: str(n // 10)) > 0.5


@pytest.mark.parametrize(
    ("calls", "right"),
    [
        ([{"to": "new york"}, {"to": "Rome", "via": [{"stop": 1}]}], True),
        ([{"to": "Rome"}, {"to": "Rome"}], True),
        ([{"to": "New York"}, {"to": "New York"}], False),
        ([{"to": "Rome"}], False),
        ([{"to": "Rome", "seat": 1}, {"to": "Rome"}], False),
        ([{"to": "Rome"}, {"to": "Rome", "via": [{"stop": True}]}], False),
        ([{}, {"to": "Rome"}], False),
    ],
)
def test_calls_are_paired_with_accepted_ones(calls, right):
    accepted = [
        AcceptedCall("fly", {"to": ["Rome", "New-York"]}),
        AcceptedCall("fly", {"to": ["Rome"], "via": ["", [{"stop": [1, 2]}]]}),
    ]
    assert is_accepted(Draft(tuple(Call.of("fly", each) for each in calls)), accepted) is right


def rule(kind, condition):
    return f"[[rules]]\ntool = \"refund\"\nexternal = true\n{kind} = '{condition}'\n"


BEFORE_MARCH = rule("deny_if", 'now >= timestamp("2020-03-01T00:00:00Z")')


async def test_a_rule_sees_the_time_that_a_file_gives(write_config, tmp_path):
    made = exchange(call("refund", amount=5), "Done.")
    labels = [{"message": 1, "call": 0, "correct": True}]
    late = [labels[0] | {"correct": False, "called_at": "2020-02-29T23:30:00-01:00"}]
    episode = {"messages": [user("Refund 5."), *made], "called_at": "2020-02-01T00:00:00"}
    lines = [
        refund_case(5, True, called_at=1_580_000_000),
        refund_case(5, False, called_at="2020-03-01T00:00:00Z"),
        episode | {"labels": labels},
        episode | {"labels": late},
    ]
    path, config = write_lines(tmp_path / "c.jsonl", lines), write_config(BEFORE_MARCH)
    limits = ("--min-catch", 1, "--max-false-block", 0, "--json", "--config", config)
    code, out, _ = await run("eval", path, *limits)
    assert (code, json.loads(out)["pooled"]["caught_by"]) == (0, {"rules": 2})

    group = next(name for name in map(str, range(99)) if split_of(name) == "test")
    write_lines(path, [line | {"group": group} for line in lines])
    assert (await run("import", path, "--config", config))[0] == 0
    code, out, _ = await run("eval", *limits)
    assert (code, json.loads(out)["pooled"]["drafts"]) == (0, 4)


async def test_a_rule_sees_the_time_of_a_stored_review(start, write_config):
    proxy = await start()
    session = next(name for name in map(str, range(99)) if split_of(name) == "test")
    await proxy.label((await proxy.call("refund", session, amount=5)).id, True)
    since = rule("deny_if", f'now > timestamp("{datetime.now(UTC).isoformat()}")')
    code, out, _ = await run("eval", "--json", "--config", write_config(since))
    blocked = json.loads(out)["pooled"]["false_block_rate"]
    assert (code, blocked["hits"], blocked["of"]) == (0, 0, 1)


async def test_a_case_with_no_time_is_not_judged_by_todays_clock(write_config, tmp_path):
    path = write_lines(tmp_path / "c.jsonl", [refund_case(5, True, id="A")])
    named = "[let]\nhour = 'now.getHours()'\n" + rule("revise_if", "hour >= 0")
    code, out, err = await run("eval", path, "--json", "--config", write_config(named))
    pooled = json.loads(out)["pooled"]
    assert (code, pooled["errors"], pooled["false_block_rate"]) == (1, 1, None)
    assert "it reads `now`, and the case has no `called_at`" in err


@pytest.mark.parametrize("kind", ["deny_if", "revise_if", "ask_if"])
async def test_a_rule_that_crashes_catches_nothing_and_fails_the_run(write_config, tmp_path, kind):
    cases = [refund_case(900, False, id="A"), refund_case(5, True, id="B")]
    path = write_lines(tmp_path / "c.jsonl", cases)
    config = write_config(rule(kind, "args.total > 500"))
    command = ("eval", path, "--config", config, "--by", "tool", "--worst", 5)
    code, out, err = await run(*command, "--min-catch", 1, "--json")
    report = json.loads(out)
    for part in (report["pooled"], report["by"]["tool"]["refund"]):
        assert (part["errors"], part["catch_rate"], part["false_block_rate"]) == (2, None, None)
    assert (code, report["worst"]["blocked"], *report["errors"].values()) == (1, [], ["A", "B"])
    assert f"for A and 1 more: {config}:" in err
    assert "it reads `total`, which is missing" in err

    code, out, _ = await run(*command)
    assert (code, "2 with a rule's error" in out) == (1, True)


async def test_whole_turns_set_errors_and_holds_apart(write_config, tmp_path):
    def case(*drafts):
        return {"drafts": [refund_case(*each)["drafts"][0] for each in drafts]}

    cases = [case((0, False), (5, True)), case((900, False), (900, False)), case(*[(5, True)] * 2)]
    path = write_lines(tmp_path / "c.jsonl", cases)
    config = write_config(
        rule("deny_if", "1 / args.amount > 5") + rule("ask_if", "args.amount > 9")
    )
    code, out, _ = await run("eval", path, "--config", config, "--strategy", "select", "--json")
    pooled = json.loads(out)["select"]["pooled"]
    assert (code, pooled["errors"], pooled["would_be_held"]) == (1, 1, {"wrong": 1, "right": 0})
    assert {cell: n for cell, n in pooled["figures"]["counts"].items() if n} == {"kept": 1}


async def test_drafts_that_would_be_held_are_not_counted_as_passed(write_config, tmp_path):
    labelled = [(900, False), (200, False), (300, False), (200, True), (5, True)]
    path = write_lines(tmp_path / "c.jsonl", [refund_case(*each) for each in labelled])
    config = write_config(LIMIT_RULE + rule("ask_if", "args.amount > 100"))
    code, out, _ = await run("eval", path, "--config", config, "--json", "--worst", 5)
    report = json.loads(out)
    pooled = report["pooled"]
    assert (code, pooled["would_be_held"]) == (0, {"wrong": 2, "right": 1})
    assert (pooled["catch_rate"]["of"], pooled["false_block_rate"]["of"]) == (1, 1)
    assert report["worst"]["missed"] == []
    assert "2 wrong would be held" in (await run("eval", path, "--config", config))[1]


async def test_an_export_keeps_the_method_that_a_rule_reads(start, write_config, tmp_path):
    rule = """[[rules]]\ntool = "*"\ndeny_if = 'method == "DELETE"'"""
    proxy = await start(rule, shop=SHOP)
    await proxy.label((await proxy.send("DELETE", "/tools/shop/orders/7")).id, False)
    await proxy.label((await proxy.send("GET", "/tools/shop/orders/7")).id, True)
    exported = tmp_path / "golden.jsonl"
    exported.write_bytes((await proxy.admin("GET", "/v1/exports/golden")).body)
    limits = "--min-catch", 1, "--max-false-block", 0
    assert (await run("eval", exported, "--config", write_config(rule), *limits))[0] == 0
