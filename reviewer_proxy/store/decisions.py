"""People's labels, and the audit log."""

import sqlalchemy as sa

from reviewer_proxy.core.approvals import AuditEntry
from reviewer_proxy.core.record import Label, new_id, time_of
from reviewer_proxy.store.reading import label_row
from reviewer_proxy.store.tables import audit, labels
from reviewer_proxy.store.writer import upsert


def put_label(connection: sa.Connection, label: Label) -> None:
    connection.execute(upsert(connection, labels), label_row(label))


def withdraw_approval_label(
    connection: sa.Connection, review_id: str, candidate: int, author: str | None = None
) -> None:
    """With an `author`, a label that somebody else has given since stays."""
    which = {"review_id": review_id, "candidate": candidate, "source": "human", "correct": True}
    query = sa.delete(labels).filter_by(**which)
    connection.execute(query if author is None else query.filter_by(author=author))


def add_audit_entry(connection: sa.Connection, author: str, action: str, subject: str) -> None:
    row = {"id": new_id(), "author": author, "action": action, "subject": subject}
    connection.execute(sa.insert(audit), row)


def audit_entries(
    connection: sa.Connection, before: str, most: int, author: str = ""
) -> list[AuditEntry]:
    query = sa.select(audit).order_by(audit.c.id.desc()).limit(most)
    query = query.filter_by(author=author) if author else query
    rows = connection.execute(query.where(audit.c.id < before) if before else query)
    return [
        AuditEntry(row.id, time_of(row.id), row.author, row.action, row.subject) for row in rows
    ]
