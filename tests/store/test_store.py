import asyncio

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.tables import metadata
from tests.client import call, eventually, tool, user
from tests.engine.test_sessions import HISTORY_RULES, refund, shop

pytestmark = pytest.mark.both_stores


def migrate(connection, version):
    settings = Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "reviewer_proxy.store:migrations")
    command.upgrade(settings, version)


def test_the_migrations_build_the_tables_that_the_code_uses(store_url):
    engine = sa.create_engine(StoreConfig(url=store_url).url)
    with engine.begin() as connection:
        migrate(connection, "0001")
    engine.dispose()
    for tenant in ("default", "acme-2"):  # One is upgraded, and the other is made afresh.
        engine = open_database(StoreConfig(url=store_url).of(tenant))
        with engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        engine.dispose()


def test_a_file_is_private_and_synced(tmp_path):
    engine = open_database(StoreConfig.in_file(tmp_path / "new 100%.db"))
    with engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
    engine.dispose()
    assert (tmp_path / "new 100%.db").stat().st_mode & 0o077 == 0


def test_a_store_from_a_newer_version_is_refused(store_url, sql):
    open_database(StoreConfig(url=store_url)).dispose()
    sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="written by a newer reviewer-proxy"):
        open_database(StoreConfig(url=store_url))


def test_a_store_that_cannot_be_used_is_named(tmp_path, postgres):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    for url, cause in (
        (f"sqlite:///{tmp_path}/notes.txt", "notes.txt: file is not a database"),
        (f"sqlite:///{tmp_path}/missing/a.db", "No such file"),
        (f"postgres://proxy:SECRET@127.0.0.1:{postgres.port}/gone", '"gone" does not exist'),
    ):
        with pytest.raises(SetupError, match=cause) as raised:
            open_database(StoreConfig(url=url))
        assert "SECRET" not in str(raised.value)


async def test_a_writes_record_is_on_disk_before_it_runs(start, backend, sql):
    def look(sent):
        return (sent.headers["X-Reviewer-Review-Id"],) in sql("SELECT id FROM reviews")

    backend.reply = look
    proxy = await start()
    replies = await asyncio.gather(*(proxy.call("refund", n=n) for n in range(30)))
    assert [reply.json for reply in replies] == [True] * 30


async def test_other_records_follow_unprompted(start, sql):
    async def written():
        return sql("SELECT id FROM reviews")

    answer = await (await start()).review(call("look"))
    assert await eventually(written) == [(answer["id"],)]


async def test_writes_wait_out_a_store_failure_and_nothing_is_lost(start, backend, sql):
    backend.reply = shop
    proxy = await start(HISTORY_RULES + '[[review.tools]]\ntool = "get*"\nkind = "read"')
    await proxy.supply("s", user("Refund A1."))
    sql("ALTER TABLE reviews RENAME COLUMN risk TO gone")

    read = await proxy.call("get_order", "s", order_id="A1")
    assert (read.status, await refund(proxy), len(backend.received)) == (200, 503, 1)
    assert (await proxy.metric("store_up"), await proxy.is_ready()) == (0, False)
    assert await proxy.metric("decisions_total") >= 1

    sql("ALTER TABLE reviews RENAME COLUMN gone TO risk")
    await eventually(proxy.is_ready)
    assert await refund(proxy) == 200
    assert (await proxy.record(read.id))["results"][0]["outcome"]["status"] == 200


async def test_a_growing_conversation_is_stored_once_and_read_back_whole(start, sql):
    proxy = await start()
    messages, tools, ids = [], [tool("look")], []
    for turn in range(60):
        messages.append(user(f"{turn} \u00e9\u4e16 " * 500))
        ids.append((await proxy.review(call("look"), messages=messages, tools=tools))["id"])

    for turn in (0, 31, 59):
        record = await proxy.record(ids[turn])
        assert (record["messages"], record["tools"]) == (messages[: turn + 1], tools)
    [(stored,)] = sql("SELECT sum(length(data)) FROM chunks")
    assert stored < 1.5 * len(ascii(messages).replace("\\x", "\\u00"))
