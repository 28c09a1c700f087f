import contextlib
import sqlite3

import aiohttp
import pytest
import structlog
from hypothesis import settings

from reviewer_proxy import app
from reviewer_proxy.config.load import load_config
from tests.client import Proxy
from tests.provider import Provider
from tests.servers import ModelServer, ToolBackend

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def logs():
    with structlog.testing.capture_logs() as entries:
        yield entries
    assert not [entry for entry in entries if entry["event"].endswith(" failed")]


@pytest.fixture
async def backend():
    server = await ToolBackend().start()
    yield server
    await server.stop()


@pytest.fixture
async def model():
    server = await ModelServer().start()
    yield server
    await server.stop()


@pytest.fixture
async def second_model():
    server = await ModelServer().start()
    yield server
    await server.stop()


@pytest.fixture
def write_config(tmp_path, backend):
    def write(text="", *, shop="", server="", url=None):
        path = tmp_path / "config.toml"
        path.write_text(
            f"{text}\n[server]\nport = 0\nadmin_port = 0\n{server}\n"
            f'[tools.shop]\nurl = "{url or backend.url}"\n{shop}\n'
        )
        return path

    return write


@pytest.fixture
async def start(write_config):
    """Starts a proxy in front of `backend`. All the proxies of one test share a store."""
    async with contextlib.AsyncExitStack() as everything:

        async def start(*args, **sections):
            stack = await everything.enter_async_context(contextlib.AsyncExitStack())
            config = load_config(write_config(*args, **sections))
            addresses = await stack.enter_async_context(app.running(config))
            http = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False)
            return Proxy(addresses, await stack.enter_async_context(http), stack)

        yield start


@pytest.fixture
async def provider():
    server = await Provider().start()
    yield server
    await server.stop()
    assert not server.refused


@pytest.fixture
def start_door(start, provider):
    """Starts a proxy with a model door to `provider`, at `proxy.door`."""

    async def start_door(text="", *, door="", **sections):
        proxy = await start(f'{text}\n[models.m]\nurl = "{provider.url}"\n{door}', **sections)
        proxy.door = f"{proxy.url}/models/m"
        return proxy

    return start_door


@pytest.fixture
def sql(tmp_path):
    def run(statement):
        with contextlib.closing(sqlite3.connect(tmp_path / "reviewer-proxy.db")) as database:
            return database.execute(statement).fetchall()

    return run
