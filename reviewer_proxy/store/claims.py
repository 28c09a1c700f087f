"""What only one process may have, however many race for it."""

import time
from collections.abc import Iterable

import sqlalchemy as sa

from reviewer_proxy.store.database import insert
from reviewer_proxy.store.tables import claims


def claim(connection: sa.Connection, keys: Iterable[str], owner: str, seconds: float) -> bool:
    """Take all of the keys or none. One that has run out is free."""
    now = time.time()
    mine = {"holder": owner, "until": now + seconds}
    for key in sorted(keys):
        statement = insert(connection, claims).values(key=key, **mine)
        taken = statement.on_conflict_do_update(
            index_elements=["key"], set_=mine, where=claims.c.until < now
        )
        if connection.scalar(taken.returning(claims.c.key)) is None:
            connection.rollback()
            return False
    return True


def renew(connection: sa.Connection, key: str, owner: str, seconds: float) -> bool:
    """False if anyone else has had it in the meantime."""
    mine = sa.update(claims).filter_by(key=key, holder=owner)
    return bool(connection.execute(mine.values(until=time.time() + seconds)).rowcount)


def release(connection: sa.Connection, key: str, owner: str) -> None:
    connection.execute(sa.delete(claims).filter_by(key=key, holder=owner))
