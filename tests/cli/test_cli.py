"""The commands, as processes."""

import asyncio
import json
import re

import aiohttp

from tests.client import LIMIT_RULE
from tests.commands import run, spawn
from tests.servers import SHOP_DOCUMENT, verdict


async def test_the_demo_runs_the_main_job():
    code, out, _ = await run("demo")
    assert code == 0
    assert "The agent is scripted" in out
    assert out.count("refunded 40 on A1001") == 1
    assert "refunded 900" not in out
    assert "reviewer_proxy_benefit_risk_ratio" in out


async def test_the_served_demo_prints_what_its_console_shows():
    process = await spawn("demo", "--serve")
    try:
        out = (await asyncio.wait_for(process.stdout.readuntil(b"Ctrl-C"), 100)).decode()
        admin = re.search(r"(http://\S+)/console", out)[1]
        async with aiohttp.ClientSession(admin) as http:
            page = await (await http.get("/console/")).text()
            [report] = (await (await http.get("/v1/overview")).json())["reports"]
    finally:
        process.terminate()
        await process.communicate()
    assert re.findall(r"benefit_risk_ratio +(\S+)", out) == re.findall(r'"ratio">(.+)<', page) != []
    counts = {cell: int(n) for cell, n in re.findall(r"proxy_turns (\w+) +(\d+)", out)}
    assert counts == report["figures"]["counts"]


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


async def test_check_names_a_schema_that_cannot_be_enforced(write_config, tmp_path):
    document = SHOP_DOCUMENT.read_text()
    (tmp_path / "shop.yaml").write_text(document.replace("type: number", "type: numbr"))
    code, out, _ = await run("check", "--config", write_config(shop='openapi = "shop.yaml"'))
    assert (code, "its schema is broken" in out, "amount/type" in out) == (1, True, True)
