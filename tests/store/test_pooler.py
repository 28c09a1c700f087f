"""Tenants behind a real PgBouncer in transaction mode, which hands any session to anyone."""

import asyncio
import json

import psycopg
import pytest
import sqlalchemy as sa

from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.evaluate.corpus import split_of
from reviewer_proxy.store.database import open_database
from tests.client import call, user
from tests.commands import run
from tests.postgres import PGBOUNCER
from tests.store.test_store import migrate
from tests.telemetry.test_monitoring import key

SCHEMAS = {"default": "public", "acme": "tenant_acme", "beta": "tenant_beta"}
KEYS = "".join(key(role + name, role, name) for name in SCHEMAS for role in ("agent", "admin"))


def execute(url, statement):
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        found = connection.execute(statement)
        return found.fetchall() if found.description else None


@pytest.fixture
def direct(postgres):
    return postgres.new_database()


@pytest.fixture
def pooled(request, postgres, direct):
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed")
    with postgres.pooler(getattr(request, "param", 1)) as port:
        yield direct.replace(f":{postgres.port}/", f":{port}/")


@pytest.mark.parametrize("pooled", [1, 3], indirect=True)
async def test_tenants_stay_apart(start, write_config, direct, pooled, tmp_path):
    proxy = await start(KEYS, store_at=pooled)
    execute(pooled, "SET search_path TO tenant_acme")
    person = next(name for name in map(str, range(99)) if split_of(name) == "test")

    async def review(tenant):
        headers = {"Authorization": f"Bearer agent{tenant}", "X-Reviewer-User": person}
        body = {"tool_calls": [call(tenant)], "messages": [user(f"I am with {tenant}.")]}
        made = await proxy.send("POST", "/v1/review", headers=headers, json=body)
        label = {"review_id": made.id, "correct": True}
        assert (await proxy.admin("POST", "/v1/labels", key=f"admin{tenant}", **label)).status < 300

    def tools():
        found = (execute(direct, f"SELECT tool FROM {each}.reviews") for each in SCHEMAS.values())
        return [[tool for (tool,) in rows] for rows in found]

    for _ in range(8):
        await asyncio.gather(*map(review, SCHEMAS))
    assert tools() == [[tenant] * 8 for tenant in SCHEMAS]

    config = ("--config", write_config(KEYS, store_at=pooled))
    assert (await run("check", *config))[0] == 0
    assert "Erased 8 reviews" in (await run("erase", person, "--tenant", "acme", *config))[1]
    assert tools() == [["default"] * 8, [], ["beta"] * 8]
    assert "Copied 8 reviews" in (await run("backup", tmp_path / "copy.db", *config))[1]
    _, out, _ = await run("eval", "--json", "--by", "tool", "--tenant", "beta", *config)
    assert {tool: s["drafts"] for tool, s in json.loads(out)["by"]["tool"].items()} == {"beta": 8}


def test_each_store_is_upgraded_in_its_own_schema(direct, pooled):
    for schema in ("kept", "tenant_acme"):
        execute(direct, f"CREATE SCHEMA {schema}")
        engine = sa.create_engine(StoreConfig(url=f"{direct}?options=-csearch_path%3D{schema}").url)
        with engine.begin() as connection:
            migrate(connection, "0002")
        engine.dispose()
    execute(direct, f"ALTER DATABASE {direct.rpartition('/')[2]} SET search_path TO kept")
    execute(pooled, "SET search_path TO tenant_acme")

    stores = "SELECT schemaname FROM pg_tables WHERE tablename = 'facts' ORDER BY 1"
    for tenant, upgraded in (("default", []), ("acme", [("tenant_acme",)])):
        open_database(StoreConfig(url=pooled).of(tenant)).dispose()
        assert execute(direct, stores) == [("kept",), *upgraded]


def test_a_schema_named_in_the_url_is_the_default_tenants(direct):
    execute(direct, "CREATE SCHEMA kept")
    open_database(StoreConfig(url=f"{direct}?options=-csearch_path%3Dkept")).dispose()
    assert execute(direct, "SELECT schemaname FROM pg_tables WHERE tablename = 'facts'") == [
        ("kept",)
    ]


@pytest.mark.parametrize(("usual", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_transaction_neither_takes_nor_leaves_session_state(direct, pooled, usual, used):
    execute(direct, f"ALTER DATABASE {direct.rpartition('/')[2]} SET synchronous_commit TO {usual}")
    engine = open_database(StoreConfig(url=pooled).of("acme"))
    execute(pooled, "SET synchronous_commit TO off")
    for _ in range(10):
        with engine.begin() as connection:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used
    engine.dispose()
    assert execute(pooled, "SHOW search_path") == [('"$user", public',)]
    assert execute(pooled, "SELECT name FROM pg_prepared_statements") == []
    assert execute(pooled, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
