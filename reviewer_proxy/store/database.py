"""Opens the SQLite file and brings it up to the current tables."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from reviewer_proxy.domain.errors import SetupError


def open_database(path: Path) -> sa.Engine:
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), hide_parameters=True)
    sa.event.listen(engine, "connect", _tune)
    try:
        if not path.exists():
            path.touch(mode=0o600)  # It will hold conversations.
        with engine.begin() as connection:
            # The driver opens no transaction for DDL, and half a migration must not survive.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            settings = Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "reviewer_proxy.store:migrations")
            command.upgrade(settings, "head")
    except OSError as error:
        raise SetupError(f"cannot open the store {path}: {error.strerror}") from None
    except sa.exc.DBAPIError as error:
        raise SetupError(f"cannot open the store {path}: {error.orig}") from None
    except CommandError:
        raise SetupError(f"the store {path} was written by a newer reviewer-proxy") from None
    return engine


def _tune(connection: Any, _: object) -> None:
    connection.execute("PRAGMA page_size = 16384")  # Fewer writes for large arguments.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
