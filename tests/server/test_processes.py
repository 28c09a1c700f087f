"""`serve` as a process: reloads, workers, and being killed."""

import asyncio
import contextlib
import json
import os
import signal
from types import SimpleNamespace

import aiohttp
import psutil
import pytest

from tests.client import LIMIT_RULE, Proxy
from tests.commands import run, spawn
from tests.engine.test_sessions import HISTORY_RULES, refund, shop


async def next_event(process, name):
    async with asyncio.timeout(30):
        while (entry := json.loads(await process.stderr.readline()))["event"] != name:
            pass
    return entry


@pytest.fixture
async def serve(write_config):
    async def end(process):
        if process.returncode is None:
            process.terminate()
        await process.communicate()

    async with contextlib.AsyncExitStack() as stack:

        async def serve(text="", workers=1):
            process = await spawn("serve", "--config", write_config(text), "--workers", workers)
            stack.push_async_callback(end, process)
            for _ in range(workers):
                started = await next_event(process, "listening")
            # A connection for each request, so that they spread over the workers.
            http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
            proxy = Proxy(SimpleNamespace(**started), await stack.enter_async_context(http), stack)
            proxy.process = process
            return proxy

        yield serve


async def test_a_reload_changes_the_rules_and_a_bad_file_keeps_them(serve, write_config, backend):
    async def reload(text, event, **sections):
        write_config(text, **sections)
        proxy.process.send_signal(signal.SIGHUP)
        return await next_event(proxy.process, event)

    backend.reply = shop
    proxy = await serve()
    await proxy.call("get_order", "s", order_id="A1")
    await reload(HISTORY_RULES, "config reloaded")
    assert [await refund(proxy), await refund(proxy)] == [200, 403]

    kept = "config not reloaded; the old one stays"
    assert "not valid TOML" in (await reload("[[rules]", kept))["cause"]
    assert "not valid CEL" in (await reload(LIMIT_RULE.replace("500", "", 1), kept))["cause"]
    assert "needs a restart" in (await reload("", kept, server="drain_seconds = 1"))["cause"]
    assert await refund(proxy) == 403
    assert await proxy.metric("reloads_total", result="failed") == 3


@pytest.mark.both_stores
async def test_workers_share_sessions_and_counts_and_are_replaced(serve, backend):
    backend.reply = shop
    proxy = await serve(HISTORY_RULES, workers=2)
    for session in "abcdef":
        await proxy.call("get_order", session, order_id="A1")
        statuses = await asyncio.gather(*(refund(proxy, session=session) for _ in range(4)))
        assert sorted(statuses) == [200, 403, 403, 403]

    children = psutil.Process(proxy.process.pid).children()
    worker = next(each for each in children if "spawn_main" in str(each.cmdline()))
    os.kill(worker.pid, signal.SIGKILL)
    await next_event(proxy.process, "listening")
    assert [await proxy.metric("decisions_total") for _ in range(6)] == [30] * 6

    proxy.process.terminate()
    await proxy.process.communicate()  # Which ends only when no worker holds its pipes.
    assert proxy.process.returncode == 0


async def test_workers_say_why_they_cannot_start(write_config):
    for text, cause in (
        (LIMIT_RULE.replace("500", "", 1), "not valid CEL"),
        ('[mcp.s]\ncommand = ["true"]', "without --workers"),
    ):
        code, _, err = await run("serve", "--workers", 2, "--config", write_config(text))
        assert (code, cause in err, "Traceback" in err) == (1, True, False)


@pytest.mark.both_stores
async def test_a_call_under_way_when_the_proxy_is_killed_is_unknown(serve, start, backend):
    proxy = await serve()
    backend.reply = lambda _: proxy.process.kill() or asyncio.sleep(1)
    with pytest.raises(aiohttp.ClientError):
        await refund(proxy)
    [sent] = backend.received

    record = await (await start()).record(sent.headers["X-Reviewer-Review-Id"])
    assert (record["decision"], record["results"][0]["outcome"]["state"]) == ("approve", "unknown")
