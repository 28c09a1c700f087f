"""Opens SQLite or PostgreSQL, and brings it up to the current tables."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.errors import SetupError, needing_extra
from reviewer_proxy.core.secrets.masker import new_key
from reviewer_proxy.store.tables import facts, metadata

#: The longest that serving waits for the database.
TIMEOUT_SECONDS = 10

_T = TypeVar("_T")
_MIGRATIONS = Path(__file__).with_name("migrations")
_VERSIONS = sorted(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
_STAMP = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.Text, primary_key=True)
)
_LOCK = 0x72657670
# libpq's own defaults would wait a quarter of an hour for a server that has vanished.
_QUICK_TO_FAIL = {"connect_timeout": "5", "tcp_user_timeout": "20000", "keepalives_idle": "10"}
# A write runs once its record is safe. Any setting but `off` is the operator's to choose.
_SYNCED = """
    SET LOCAL synchronous_commit TO DEFAULT;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""


def open_database(settings: StoreConfig) -> sa.Engine:
    try:
        engine = _sqlite(settings.path) if settings.is_sqlite else _postgres(settings)
    except OSError as error:
        raise SetupError(f"cannot open the store {settings.name}: {error.strerror}") from None
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError("store.url is not like postgresql://USER@HOST:PORT/DATABASE") from None
    try:
        _migrate(engine, settings)
    except sa.exc.DBAPIError as error:
        engine.dispose()
        raise SetupError(f"cannot open the store {settings.name}: {cause_of(error)}") from None
    return engine


def insert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """One that can say what to do on a conflict, which both databases spell alike."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def insert_new(connection: sa.Connection, table: sa.Table) -> sa.Insert:
    """One that skips the rows which are there already."""
    return insert(connection, table).on_conflict_do_nothing()


def lock(connection: sa.Connection) -> None:
    """Until this transaction ends, others that call this wait. It comes before any write."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # Which also lets DDL be rolled back.
    else:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))


def cause_of(error: Exception) -> str:
    """Only the first line, since PostgreSQL goes on to quote the row."""
    return str(getattr(error, "orig", None) or type(error).__name__).partition("\n")[0]


def batches(items: Iterable[_T], size: int = 500) -> Iterator[list[_T]]:
    """The default size suits the ids of one `IN`."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def _sqlite(path: Path) -> sa.Engine:
    if not path.exists():
        path.touch(mode=0o600)  # It will hold conversations.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        hide_parameters=True,
        connect_args={"timeout": TIMEOUT_SECONDS},
    )
    sa.event.listen(engine, "connect", _tune)
    return engine


def _tune(connection: Any, _: object) -> None:
    connection.execute("PRAGMA page_size = 16384")  # Fewer writes for large arguments.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")  # Or erased bytes stay in the file.


def _postgres(settings: StoreConfig) -> sa.Engine:
    url = sa.make_url(settings.url)
    with needing_extra("postgres"):
        engine = sa.create_engine(
            url.update_query_dict(_QUICK_TO_FAIL).update_query_dict(url.query),
            hide_parameters=True,
            pool_pre_ping=True,
            # `_begin` opens each transaction. A prepared statement would outlive it.
            connect_args={"autocommit": True, "prepare_threshold": None},
        )
    engine.dialect.do_begin = partial(_begin, settings.schema_name)  # type: ignore[method-assign]
    return engine


def _begin(schema: str | None, connection: Any) -> None:
    """A pooler may give each transaction another session, in whatever state others left it.

    So each brings its own settings, in the round trip that BEGIN takes anyway. DEFAULT is what
    the server, the role or the URL says, whatever has been SET since.
    """
    path = f'"{schema}"' if schema else "DEFAULT"
    # Once asked for an isolation level, the driver sends its own BEGIN.
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED;" if connection.autocommit else ""
    connection.execute(f"{begin} SET LOCAL search_path TO {path}; {_SYNCED}")


def _migrate(engine: sa.Engine, settings: StoreConfig) -> None:
    with engine.begin() as connection:
        if _version(connection) == _VERSIONS[-1]:
            return
        lock(connection)
        schema = None if settings.is_sqlite else settings.schema_name
        if schema and not sa.inspect(connection).has_schema(schema):
            connection.execute(sa.schema.CreateSchema(schema))
        version = _version(connection)
        if version is None:
            _create(connection)
        elif version in _VERSIONS:
            from alembic import command  # Slow to import, and seldom needed.
            from alembic.config import Config

            alembic = Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", "reviewer_proxy.store:migrations")
            command.upgrade(alembic, "head")
        else:
            raise SetupError(
                f"the store {settings.name} was written by a newer reviewer-proxy; upgrade this one"
            )


def _create(connection: sa.Connection) -> None:
    metadata.create_all(connection, checkfirst=False)
    keys = {"secret": new_key(), "mask_key": new_key()}
    connection.execute(sa.insert(facts).values(sweep=0, drawn_to="", **keys))
    _STAMP.create(connection)
    connection.execute(sa.insert(_STAMP).values(version_num=_VERSIONS[-1]))


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_STAMP.name):
        return None
    return connection.scalar(sa.select(_STAMP))
