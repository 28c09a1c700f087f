"""The official MCP client, through each way of putting the proxy in front of a server."""

import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from tests import processes
from tests.cli.test_cli import spawn
from tests.client import LIMIT_RULE, eventually

SERVER = [sys.executable, str(Path(__file__).parents[1] / "mcp_server.py")]
RULES = f"""{LIMIT_RULE}
[[rules]]
tool = "refund"
revise_if = '!calls.exists(c, c.tool == "get_order" && c.ok && c.result.status == "delivered")'
message = "Look the order up first."
"""


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp") / "ledger"


@pytest.fixture(scope="module")
def http_server(ledger):
    port = processes.free_port()
    with processes.start(port, *SERVER, port, LEDGER=str(ledger)) as server:
        yield f"{server.url}/mcp"


@pytest.fixture
def connect(start, write_config, http_server, ledger):
    """Gives what `Client` takes, for one of the three ways in."""
    ledger.write_text("")

    async def connect(way, text="", **more):
        environment = {"LEDGER": str(ledger)}
        if way == "wrapper":
            arguments = ["-m", "reviewer_proxy", "mcp", "--config", str(write_config(text)), "--"]
            return StdioServerParameters(
                command=sys.executable, args=arguments + SERVER, env=environment | more
            )
        stdio = f"command = {json.dumps(SERVER)}\nenv = {{LEDGER = '{ledger}'}}"
        settings = f'url = "{http_server}"' if way == "http" else stdio
        connect.proxy = await start(f"{text}\n[mcp.shop]\n{settings}")
        return f"{connect.proxy.url}/mcp/shop"

    return connect


async def accept(context, params):
    return types.ElicitResult(action="accept", content={"sure": True})


async def said(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    return ("error: " if result.is_error else "") + result.content[0].text


@pytest.mark.parametrize("way", ["http", "stdio", "wrapper"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_calls_are_reviewed_and_all_else_is_relayed(connect, ledger, way, mode):
    progress = []

    async def note(done, total, message):
        progress.append(done)

    once = """[[rules]]\ntool = "conf*"\ndeny_if = 'calls.exists(c, c.tool == tool && !c.failed)'"""
    has_session = (way, mode) != ("http", "auto")
    target = await connect(way, LIMIT_RULE + (once if has_session else ""))
    async with Client(target, mode=mode, elicitation_callback=accept) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto" and way != "stdio")
        assert "error: Refunds over 500" in await said(client, "refund", amount=900)
        assert "`amount` is not of type" in await said(client, "refund", amount="all")
        assert "can help: `refund`" in await said(client, "Refund", amount=900)
        assert await said(client, "refund", amount=5) == "paid"
        assert ledger.read_text() == "5\n"

        assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
        assert (await client.get_prompt("greet")).messages[0].content.text == "Hello."
        await client.call_tool("slowly", progress_callback=note)
        assert progress == [1, 2]
        assert await said(client, "confirm") == "accept"
        assert [await said(client, name) for name in ("grow", "novel")] == ["grown", "new"]


@pytest.mark.parametrize("way", ["http", "stdio", "wrapper"])
async def test_an_mcp_session_gives_rules_and_repeats_their_history(connect, way):
    async with Client(await connect(way, RULES), mode="legacy") as client:
        assert "Look the order up" in await said(client, "refund", amount=5)
        assert "already failed" not in await said(client, "get_order", order_id="none")
        assert "already failed" in await said(client, "get_order", order_id="none")
        await said(client, "get_order", order_id="A1")
        assert await said(client, "refund", amount=5) == "paid"


@pytest.mark.parametrize("mode", ["auto", "2026-07-28"])
async def test_two_clients_never_share_a_process_and_none_outlives_the_proxy(
    connect, mode, monkeypatch
):
    monkeypatch.setenv("REVIEW_KEY", "secret")
    url = await connect("stdio")
    async with Client(url, mode=mode) as one, Client(url, mode=mode) as other:
        answers = [(await said(each, "count")).split() for each in (one, one, other)]
        await connect.proxy.stop()
    assert [count for count, *_ in answers] == ["1", "2" if mode == "auto" else "1", "1"]
    assert {key for *_, key in answers} == {"None"}
    assert not any(psutil.pid_exists(int(pid)) for _, pid, _ in answers)


@pytest.mark.parametrize("way", ["stdio", "wrapper"])
async def test_a_server_that_dies_says_so_and_is_started_again(connect, way):
    async with Client(await connect(way), mode="legacy") as client:
        with pytest.raises(MCPError, match="exited with status 3"):
            await client.call_tool("crash")
        assert (await said(client, "count")).startswith("1 ")


async def test_a_wrapper_shares_a_running_proxys_records_and_not_its_key(connect, start, model):
    settings = model.settings(api_key_env="REVIEW_KEY")
    proxy = await start()
    async with Client(await connect("wrapper", settings, REVIEW_KEY="k")) as client:
        assert (await said(client, "count")).endswith(" None")
        rejected = await client.call_tool("nothing")
    record = await proxy.record(rejected.meta["reviewer-proxy/review"]["id"])
    assert (record["door"], record["decision"]) == ("mcp", "revise")
    assert "get_order" in model.prompt()[1]


async def test_a_server_does_not_outlive_a_proxy_that_is_killed(write_config):
    stubborn = json.dumps(["sh", "-c", "sleep 60; true"])
    process = await spawn("serve", "--config", write_config(f"[mcp.s]\ncommand = {stubborn}"))
    url = json.loads(await process.stderr.readline())["agents"]
    _, writer = await asyncio.open_connection(*url.removeprefix("http://").split(":"))
    body = b'{"id": 1, "method": "initialize"}'
    writer.write(b"POST /mcp/s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 33\r\n\r\n" + body)

    async def children():
        family = psutil.Process(process.pid).children(recursive=True)
        return [each for each in family if each.name() == "sleep"]

    async def gone():
        return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE

    [child] = await eventually(children)
    await asyncio.sleep(0.2)
    process.kill()
    await eventually(gone)
    writer.close()
    await process.communicate()


async def test_a_stateless_client_can_subscribe_and_retry_at_a_stdio_server(connect):
    async with Client(
        await connect("stdio"), mode="2026-07-28", elicitation_callback=accept
    ) as client:
        assert await said(client, "confirm") == "accept"
        async with asyncio.timeout(10), client.listen(tools_list_changed=True) as subscription:
            assert subscription


async def test_a_server_that_cannot_start_is_named_and_takes_no_slot(start):
    proxy = await start('[mcp.s]\ncommand = ["no-such-program"]\nmax_processes = 1')
    for _ in range(2):
        reply = await proxy.send("POST", "/mcp/s", json={"id": 1, "method": "initialize"})
        assert "`no-such-program` cannot start" in reply.json["error"]["message"]
