"""Requests for approval. Each change of state is one guarded statement, so races have a winner."""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from reviewer_proxy.core.approvals import ApprovalRequest
from reviewer_proxy.store.database import insert_new
from reviewer_proxy.store.tables import approvals

_c = approvals.c
_IS_OPEN = _c.ended_at.is_(None)
LAST_DEADLINE = sa.select(sa.func.max(_c.until)).where(_IS_OPEN, _c.state == "approved")


def find(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[ApprovalRequest]:
    """The oldest comes first."""
    rows = connection.execute(sa.select(approvals).where(*conditions).order_by(_c.id))
    return list(map(_read, rows))


def with_ids(connection: sa.Connection, ids: Collection[str]) -> dict[str, ApprovalRequest]:
    return {each.id: each for each in find(connection, _c.id.in_(ids))}


def since(connection: sa.Connection, digest: str, moment: float) -> list[ApprovalRequest]:
    """A call's requests, less those that had ended before that moment."""
    return find(connection, _c.digest == digest, _IS_OPEN | (_c.ended_at >= moment))


def waiting(connection: sa.Connection) -> list[ApprovalRequest]:
    """The most urgent comes first."""
    return sorted(find(connection, *_is_live("waiting")), key=lambda each: each.until)


def last_deadline(connection: sa.Connection) -> float:
    """Until then, some approval may release a call."""
    return connection.scalar(LAST_DEADLINE) or 0.0


def find_or_add(
    connection: sa.Connection, new: ApprovalRequest, arrived: float, grace: float, most: int
) -> ApprovalRequest | None:
    """The request that this call has already, or else the new one. None if `most` are waiting.

    One that nobody answered can be reused for `grace` seconds past its deadline. One whose answer
    was collected since the call `arrived` is still the call's own.
    """
    now, is_same = time.time(), _c.digest == new.digest
    is_lapsed = _c.until < sa.case((_c.state == "waiting", now - grace), else_=now)
    connection.execute(_open(is_same, is_lapsed).values(ended_at=_c.until))
    extended = _open(is_same, _c.state == "waiting", _c.until < new.until)
    connection.execute(extended.values(until=new.until))
    is_own = _IS_OPEN | (_c.used_by.is_not(None) & (_c.ended_at >= arrived))
    if found := find(connection, is_same, is_own):
        return found[0]
    count = sa.select(sa.func.count()).where(*_is_live("waiting"))
    if (connection.scalar(count) or 0) >= most:
        return None
    add(connection, new)
    return find(connection, is_same, is_own)[0]


def add(connection: sa.Connection, new: ApprovalRequest) -> bool:
    """False if the call has an open request."""
    row = {name: getattr(new, name) for name in _c.keys()}  # noqa: SIM118 - it is no dict.
    statement = insert_new(connection, approvals).returning(_c.id)
    return connection.scalar(statement, row) is not None


def change(connection: sa.Connection, seen: ApprovalRequest, **values: Any) -> bool:
    """False if it has ended, or has been answered otherwise, since it was read."""
    state = "waiting" if seen.state == "expired" else seen.state
    unchanged = _open(_c.id == seen.id, _c.state == state)
    return bool(connection.execute(unchanged.values(values)).rowcount)


def collect(connection: sa.Connection, request_id: str, review_id: str) -> ApprovalRequest | None:
    """Hands the answer to this review, unless another has had it. None if it was erased."""
    answered = sa.update(approvals).where(_c.id == request_id, *_is_live("approved", "denied"))
    connection.execute(answered.values(used_by=review_id, ended_at=time.time()))
    return with_ids(connection, [request_id]).get(request_id)


def approved(connection: sa.Connection, digest: str) -> ApprovalRequest | None:
    return next(iter(find(connection, _c.digest == digest, *_is_live("approved"))), None)


def _open(*conditions: sa.ColumnElement[bool]) -> sa.Update:
    return sa.update(approvals).where(_IS_OPEN, *conditions)


def _is_live(*states: str) -> tuple[sa.ColumnElement[bool], ...]:
    return _IS_OPEN, _c.state.in_(states), _c.until > time.time()


def _read(row: sa.Row[*tuple[Any, ...]]) -> ApprovalRequest:
    """Nothing is written when a deadline passes, since no process may be running then."""
    found = ApprovalRequest(**row._asdict())
    is_over = found.state == "waiting" and found.until <= time.time()
    return replace(found, state="expired") if is_over else found
