"""Writes store.json: a store as commit 57c63ee keeps it, and what its admin API says of it.

It runs that commit's code, so start it with a checkout of it first on the path:

    PYTHONPATH=CHECKOUT python tests/released/make_store.py
"""

import asyncio
import base64
import contextlib
import json
import tempfile
import time
from pathlib import Path

import aiohttp
import sqlalchemy as sa
from reviewer_proxy.app.proxy import running

from reviewer_proxy.config.load import load_config
from reviewer_proxy.store.tables import metadata
from tests.admin.test_annotation import annotate
from tests.admin.test_console import shelve
from tests.client import Proxy, call, eventually, tool, user
from tests.commands import run, write_lines
from tests.engine.test_sessions import HISTORY_RULES
from tests.provider import Provider, Turn, calling
from tests.school import episode
from tests.servers import ToolBackend

TARGET = Path(__file__).resolve().with_name("store.json")
#: The clock is set back to this, and what still waits does so for a century.
MADE_AT, CENTURY = 1_750_000_000, 3_000_000_000
RULES = f"""{HISTORY_RULES}
[[rules]]
tool = "wire"
ask_if = "true"
message = "A person approves each wire."

[[rules]]
tool = "wipe"
deny_if = "true"
message = "Nothing is wiped."

[[rules]]
tool = "trial"
ask_if = "true"

[[review.tools]]
tool = "trial"
mode = "shadow"
"""


def shop(sent):
    if sent.target == "/mcp":
        tools = [{"name": "get_order"}]
        result = {"tools": tools} if b"tools/list" in sent.body else {"content": []}
        return {"jsonrpc": "2.0", "id": sent.json.get("id"), "result": result}
    return {"status": "delivered"}


async def use_every_entry_point(proxy, provider):
    tools = [
        tool("get_order", order_id="string"),
        tool("refund", order_id="string", amount="number"),
    ]
    await proxy.supply("ann", user("Refund A1 and B2, s'il vous plaît."), tools=tools)
    for order in ("A1", "B2"):
        await proxy.call("get_order", "ann", order_id=order)
    ids = {}
    for name, amount in (("too much", 900), ("fixed", 5)):
        ids[name] = (await proxy.call("refund", "ann", order_id="A1", amount=amount)).id
    ids["review"] = (await proxy.review(call("look", password="hunter2")))["id"]
    ids["execute"] = (await proxy.execute(call("wipe"), call("look"), backend="shop")).id
    ids["shadow"] = (await proxy.call("trial")).id

    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_order"}}
    await proxy.send("POST", "/mcp/s", json=asked)
    event = {"session_id": "coder", "tool_name": "wipe", "tool_input": {"path": "build"}}
    await proxy.send("POST", "/v1/hooks/claude-code", json=event)
    chat = {"model": "m", "messages": [user("Tidy up.")], "tools": [tool("wipe"), tool("look")]}
    for name, second in (("redrafted", calling("look")), ("ended in text", Turn("I cannot."))):
        provider.script = [calling("wipe"), second]
        whose = {"X-Reviewer-User": "bob"}
        ids[name] = (
            await proxy.send("POST", "/models/m/v1/chat/completions", None, whose, json=chat)
        ).id
    return ids


async def ask_people(proxy, hasty):
    """Also returns the call that still waits."""
    ids = {"expired": (await hasty.call("wire", to="expired")).id}
    for name in ("approved", "denied", "abandoned", "waiting"):
        held = asyncio.create_task(proxy.call("wire", to=name))
        ids[name] = await proxy.held()
        if name == "abandoned":
            held.cancel()
            await eventually(lambda: is_abandoned(proxy, ids["abandoned"]))
        elif name != "waiting":
            answer = {"approve": name == "approved", "note": f"It is {name}."}
            await proxy.admin("POST", f"/v1/holds/{ids[name]}", "kim", **answer)
            await held
    for name, more in (("used", {}), ("unused", {}), ("lapsed", {"seconds": 0.01})):
        ids[name] = (await proxy.call("wipe", what=name)).id
        await proxy.admin("POST", f"/v1/reviews/{ids[name]}/allow", "kim", **more)
    assert (await proxy.call("wipe", what="used")).status == 200
    return ids, held


async def is_abandoned(proxy, review_id):
    return (await proxy.record(review_id))["hold"]["state"] == "abandoned"


async def judge_and_learn(proxy, ids):
    for name, correct in (("too much", False), ("fixed", True), ("review", True)):
        await proxy.label(ids[name], correct, source="dataset", note="By the script.")
    await proxy.admin("POST", "/v1/outcomes", session="ann", passed=True, feedback="Merci.")
    await proxy.admin("POST", "/v1/queue/traces", review_id=ids["fixed"], passes=2)
    for by in ("kim", "lee"):
        assert (await annotate(proxy, ids["fixed"], by, wrong=[2])).status == 200
    version = shelve(proxy, "Check the total.")
    await proxy.admin("POST", f"/v1/bundles/{version}/promote", "kim")
    [memory] = (await proxy.admin("GET", f"/v1/bundles/{version}")).json["memories"]
    await proxy.admin("POST", f"/v1/memories/{memory}/retire", "kim")
    await proxy.admin("POST", "/v1/rollback", "kim")


async def answers_of(proxy, trace):
    async def get(path):
        reply = await proxy.admin("GET", path)
        assert reply.status == 200, (path, reply.body)
        return reply.json

    paths = ["/v1/reviews", "/v1/holds", "/v1/audit", "/v1/bundles", "/v1/wiki", "/v1/queue"]
    paths += [f"/v1/queue/traces/{trace}", f"/v1/queue/traces/{trace}/passes"]
    paths += [f"/v1/reviews/{each['id']}" for each in (await get("/v1/reviews"))["reviews"]]
    paths += [f"/v1/bundles/{each['version']}" for each in (await get("/v1/bundles"))["attempts"]]
    answers = {path: await get(path) for path in paths}
    for source in ("human", "dataset"):
        path = f"/v1/overview?window=all&source={source}"
        answers[path] = {"reports": (await get(path))["reports"]}
    return answers


def schema_for(url):
    statements = []
    engine = sa.create_mock_engine(
        url,
        lambda ddl, _: statements.append(
            " ".join(str(ddl.compile(dialect=engine.dialect)).split())
        ),
    )
    metadata.create_all(engine, checkfirst=False)
    stamp = "CREATE TABLE alembic_version (version_num TEXT NOT NULL, PRIMARY KEY (version_num))"
    return [*statements, stamp]


def rows_of(url):
    def plain(value):
        with contextlib.suppress(UnicodeDecodeError):
            return {"text": value.decode()} if isinstance(value, bytes) else value
        return {"base64": base64.b64encode(value).decode()}

    found, engine = sa.MetaData(), sa.create_engine(url)
    found.reflect(engine)
    with engine.connect() as connection:
        rows = {
            name: [
                {column: plain(value) for column, value in row.items()}
                for row in connection.execute(
                    table.select().order_by(*table.primary_key)
                ).mappings()
            ]
            for name, table in found.tables.items()
        }
    assert rows["alembic_version"] == [{"version_num": "0003"}], "this is not the released code"
    rows["facts"][0]["secret"] = "not-a-secret"
    return rows


def as_lines(value, depth=3):
    """One row or answer to a line."""
    if isinstance(value, dict) and depth > 1:
        parts = [f"{json.dumps(k)}: {as_lines(v, depth - 1)}" for k, v in value.items()]
        return "{\n" + ",\n".join(parts) + "\n}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
    return json.dumps(value)


async def main(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    stack.enter_context(contextlib.chdir(folder))  # Or a command would run the code found here.
    backend, provider = await ToolBackend().start(), await Provider().start()
    for server in (backend, provider):
        stack.push_async_callback(server.stop)
    backend.reply, url, config = shop, f"sqlite:///{folder}/store.db", folder / "config.toml"

    async def start(hold_seconds):
        config.write_text(
            f'{RULES}\n[server]\nport = 0\nadmin_port = 0\n[store]\nurl = "{url}"\n'
            f"[people]\nhold_seconds = {hold_seconds}\nallow_seconds = {CENTURY}\n"
            f'[tools.shop]\nurl = "{backend.url}"\n[mcp.s]\nurl = "{backend.url}/mcp"\n'
            f'[models.m]\nurl = "{provider.url}"\n'
        )
        proxy = await stack.enter_async_context(running(load_config(config)))
        return Proxy(proxy, await stack.enter_async_context(aiohttp.ClientSession()), stack)

    hasty, proxy = await start(0.1), await start(CENTURY)
    ids = await use_every_entry_point(proxy, provider)
    held, waiting = await ask_people(proxy, hasty)
    await judge_and_learn(proxy, ids)
    await run("import", write_lines(folder / "traces.jsonl", [episode(0)]), "--config", config)
    await asyncio.sleep(1.5)  # For both proxies' sums to reach the store.
    made = {
        "rules": RULES,
        "ids": ids | held,
        "schema": {name: schema_for(f"{name}://") for name in ("sqlite", "postgresql")},
        "answers": await answers_of(proxy, ids["fixed"]),
        "rows": rows_of(url),
    }
    TARGET.write_text(as_lines(made) + "\n")
    waiting.cancel()


async def run_in_the_past():
    now, now_ns, back = time.time, time.time_ns, int(time.time()) - MADE_AT
    time.time, time.time_ns = lambda: now() - back, lambda: now_ns() - back * 10**9
    async with contextlib.AsyncExitStack() as stack:
        await main(stack)


if __name__ == "__main__":
    asyncio.run(run_in_the_past())
