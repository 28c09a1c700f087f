"""Held calls, allowances and the audit trail. Each change of state is one guarded statement."""

import time
from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.people import Allowance, Deed, Hold, HoldState
from reviewer_proxy.domain.record import Label, new_id, time_of
from reviewer_proxy.store.reading import label_row
from reviewer_proxy.store.tables import allowances, audit, holds, labels
from reviewer_proxy.store.writer import upsert

_HOLDS = sa.select(*(holds.c[name] for name in Hold.__struct_fields__))
_ALLOWANCES = sa.select(*(allowances.c[name] for name in Allowance.__struct_fields__))


def add_hold(connection: sa.Connection, hold: Hold) -> None:
    connection.execute(sa.insert(holds), msgspec.structs.asdict(hold))


def end_hold(
    connection: sa.Connection, review_id: str, state: HoldState, author: str = "", note: str = ""
) -> bool:
    """False if it had ended already. A person is too late once the deadline has passed."""
    waiting = sa.update(holds).filter_by(review_id=review_id, state="waiting")
    waiting = waiting.where(holds.c.until > time.time()) if author else waiting
    return bool(connection.execute(waiting.values(state=state, author=author, note=note)).rowcount)


def holds_of(connection: sa.Connection, ids: Collection[str]) -> dict[str, Hold]:
    rows = connection.execute(_HOLDS.where(holds.c.review_id.in_(ids)))
    return {row.review_id: _hold(row) for row in rows}


def waiting_holds(connection: sa.Connection) -> list[Hold]:
    query = _HOLDS.where(holds.c.until > time.time(), holds.c.state == "waiting")
    return [_hold(row) for row in connection.execute(query.order_by(holds.c.until))]


def add_allowance(connection: sa.Connection, seal: str, allowance: Allowance) -> None:
    """It replaces any other for the same call, so two clicks never make two runs."""
    row = msgspec.structs.asdict(allowance) | {"seal": seal}
    connection.execute(upsert(connection, allowances), row)


def use_allowance(connection: sa.Connection, seal: str, review_id: str) -> bool:
    is_live = (
        allowances.c.seal == seal,
        allowances.c.used_by.is_(None),
        allowances.c.until > time.time(),
    )
    # Nearly always there is none, and looking takes no lock.
    if connection.scalar(sa.select(allowances.c.seal).where(*is_live)) is None:
        return False
    used = sa.update(allowances).where(*is_live).values(used_by=review_id)
    return bool(connection.execute(used).rowcount)


def allowances_of(connection: sa.Connection, ids: Collection[str]) -> list[Allowance]:
    rows = connection.execute(_ALLOWANCES.where(allowances.c.review_id.in_(ids)))
    return [Allowance(*row) for row in rows]


def last_allowance_ends(connection: sa.Connection) -> float:
    return connection.scalar(sa.select(sa.func.max(allowances.c.until))) or 0.0


def put_label(connection: sa.Connection, label: Label) -> None:
    connection.execute(upsert(connection, labels), label_row(label))


def note_deed(connection: sa.Connection, author: str, action: str, subject: str) -> None:
    row = {"id": new_id(), "author": author, "action": action, "subject": subject}
    connection.execute(sa.insert(audit), row)


def deeds(connection: sa.Connection, before: str, most: int) -> list[Deed]:
    query = sa.select(audit).order_by(audit.c.id.desc()).limit(most)
    rows = connection.execute(query.where(audit.c.id < before) if before else query)
    return [Deed(row.id, time_of(row.id), row.author, row.action, row.subject) for row in rows]


def _hold(row: sa.Row[*tuple[Any, ...]]) -> Hold:
    """One whose proxy died still says that it waits."""
    hold = Hold(*row)
    is_over = hold.state == "waiting" and hold.until <= time.time()
    return msgspec.structs.replace(hold, state="expired") if is_over else hold
