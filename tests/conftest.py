import contextlib
import os

import aiohttp
import pytest
import sqlalchemy as sa
import structlog
from hypothesis import settings

from reviewer_proxy.config.load import load_config
from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.server.app import running
from tests.client import Proxy
from tests.postgres import Postgres, find_programs
from tests.provider import Provider
from tests.servers import ModelServer, ToolBackend

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if (
        metafunc.definition.get_closest_marker("both_stores")
        and "store_url" in metafunc.fixturenames
    ):
        metafunc.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture
def store_url(request, tmp_path):
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/reviewer-proxy.db"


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
def write_config(tmp_path, backend, store_url):
    def write(text="", *, shop="", server="", store_at=store_url, url=None):
        path = tmp_path / "config.toml"
        path.write_text(
            f"{text}\n[server]\nport = 0\nadmin_port = 0\n{server}\n"
            f'[store]\nurl = "{store_at}"\n'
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
            proxy = await stack.enter_async_context(running(config))
            http = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False)
            return Proxy(proxy, await stack.enter_async_context(http), stack)

        yield start


@pytest.fixture
async def provider():
    server = await Provider().start()
    yield server
    await server.stop()
    assert not server.refused


@pytest.fixture
def start_models(start, provider):
    """Starts a proxy with a model proxy to `provider`, at `proxy.models_url`."""

    async def start_models(text="", *, models="", **sections):
        proxy = await start(f'{text}\n[models.m]\nurl = "{provider.url}"\n{models}', **sections)
        proxy.models_url = f"{proxy.url}/models/m"
        return proxy

    return start_models


@pytest.fixture
def sql(store_url):
    """Runs a statement on the store, behind the proxy's back."""
    engine = sa.create_engine(StoreConfig(url=store_url).url, poolclass=sa.NullPool)

    def run(statement):
        with engine.begin() as connection:
            found = connection.execute(sa.text(statement))
            return [tuple(row) for row in found] if found.returns_rows else None

    return run
