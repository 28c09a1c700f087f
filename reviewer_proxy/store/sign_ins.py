"""Who is signed in to the console. They are rows, so that one can be ended for every replica."""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from reviewer_proxy.core.secrets.masker import new_key
from reviewer_proxy.store.tables import facts, sign_ins


class SignIn(NamedTuple):
    #: The digests of its cookie and of its key, which is "" for a guest.
    digest: str
    key: str
    name: str
    until: float


def add(connection: sa.Connection, sign_in: SignIn) -> None:
    connection.execute(sa.insert(sign_ins), sign_in._asdict())


def find(connection: sa.Connection, digest: str) -> SignIn | None:
    live = sa.select(sign_ins).where(sign_ins.c.digest == digest, sign_ins.c.until > time.time())
    return next((SignIn(*row) for row in connection.execute(live)), None)


def end(connection: sa.Connection, digest: str) -> None:
    connection.execute(sa.delete(sign_ins).filter_by(digest=digest))


def end_all_but(connection: sa.Connection, keys: Collection[str]) -> None:
    connection.execute(sa.delete(sign_ins).where(sign_ins.c.key.not_in(keys)))


def replace_local_key(connection: sa.Connection) -> None:
    connection.execute(sa.update(facts).values(secret=new_key()))
