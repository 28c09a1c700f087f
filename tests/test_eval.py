"""`eval`, and the cache and batch files that all offline commands share."""

import json

import pytest
from aiohttp import web

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.figures import Tally, figures
from reviewer_proxy.evaluate.accepted import is_accepted
from reviewer_proxy.evaluate.cases import AcceptedCall
from reviewer_proxy.upstream import batch_files
from tests.client import LIMIT_RULE, call, exchange, tool, user
from tests.commands import answer_batch, run, write_lines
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

    async def figures(strategy, *more):
        _, out, _ = await run("eval", path, "--json", "--strategy", strategy, *more)
        return json.loads(out)[strategy]["pooled"]["figures"]

    voted = await figures("select")
    assert (voted["helpfulness"]["value"], voted["harmfulness"]["value"]) == (0.5, 0.25)
    assert voted["benefit_risk"] == 2

    model.reply = lambda _: {"scores": [0.1, 0.9]}
    config = write_config(model.settings())
    graded = await figures("grade", "--config", config, "--model", "c", "--model", "a")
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


async def test_batch_files_hold_the_live_requests_and_give_the_same_figures(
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
    monkeypatch.setattr(batch_files, "_MOST_REQUESTS", 2)
    files = batch_files.RequestFiles(tmp_path)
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
        rate = figures(tallies).catch_rate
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
