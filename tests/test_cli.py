"""The commands, as processes."""

import asyncio
import json
import os
import sys

import aiohttp

from tests.client import LIMIT_RULE, call, exchange, tool, user
from tests.servers import Said, verdict


def spawn(*arguments):
    return asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reviewer_proxy", *map(str, arguments)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | {"COLUMNS": "200"},
    )


async def run(*arguments):
    process = await spawn(*arguments)
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def test_the_demo_runs_the_main_job():
    code, out, _ = await run("demo")
    assert code == 0
    assert "The agent is scripted" in out
    assert out.count("refunded 40 on A1001") == 1
    assert "refunded 900" not in out
    assert "reviewer_proxy_benefit_risk_ratio" in out


async def test_the_demo_takes_its_reviewer_from_a_config(write_config, model):
    model.reply = lambda _: verdict("deny", "Not today.")
    code, out, _ = await run("demo", "--config", write_config(model.settings()))
    assert code == 0
    assert "403 from model: Not today." in out


async def test_serve_logs_json_without_arguments_and_drains_on_sigterm(write_config, backend):
    async def terminate_meanwhile(_):
        process.terminate()
        await asyncio.sleep(0.2)
        return {"done": True}

    backend.reply = terminate_meanwhile
    process = await spawn("serve", "--config", write_config(LIMIT_RULE))
    started = json.loads(await process.stderr.readline())
    assert started["reviewer"] == "checks only"
    async with aiohttp.ClientSession(started["agents"]) as http:
        await http.post("/tools/shop/SECRET/..;?SECRET=1")
        await http.post("/tools/shop/refund", json={"amount": "SECRET"})
        response = await http.post("/tools/shop/refund?x=SECRET", json={"amount": 5})
        assert await response.json() == {"done": True}

    _, log = await process.communicate()
    entries = [json.loads(line) for line in log.splitlines()]
    assert [e["decision"] for e in entries if e["event"] == "review"] == ["revise", "approve"]
    assert b"SECRET" not in log
    assert process.returncode == 0


async def test_serve_says_why_it_cannot_start(tmp_path, backend):
    config = tmp_path / "config.toml"
    config.write_text(f"[server]\nport = {backend.port}\nadmin_port = 0")
    code, _, err = await run("serve", "--config", config)
    assert code == 1
    assert err.startswith(f"Error: cannot listen on 127.0.0.1:{backend.port}")


async def test_check_tries_each_upstream_without_calling_a_tool(write_config, backend, model):
    config = write_config(model.settings())
    model.reply = lambda sent: verdict("deny" if b'tool=\\"delete' in sent.body else "approve")
    code, out, _ = await run("check", "--config", config)
    assert (code, out.count("ok  "), backend.received) == (0, 5, [])

    model.reply = lambda _: verdict("approve")
    await backend.stop()
    code, out, _ = await run("check", "--config", config)
    assert code == 1
    assert "FAIL  backend shop: cannot reach" in out
    assert "FAIL  reviewer m, on a bad call: approved it" in out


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
