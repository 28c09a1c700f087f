"""Copies one store into another, of either kind, as it was at one moment."""

import sqlalchemy as sa

from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.store import tables as t

_ROWS_AT_ONCE = 200
# A copy of what may be used only once could be used again.
_LEFT_OUT = (t.facts, t.claims, t.approvals, t.linkable, t.sign_ins)


def copy_store(source: sa.Engine, target: sa.Engine) -> int:
    """Returns how many reviews it holds. Proxies may go on writing to the source."""
    copied = [table for table in t.metadata.sorted_tables if table not in _LEFT_OUT]
    with source.connect() as reader, target.begin() as writer:
        if any(writer.execute(sa.select(1).select_from(each).limit(1)).first() for each in copied):
            raise SetupError("that store is not empty; name a new file or database")
        if source.dialect.name == "sqlite":
            reader.exec_driver_sql("BEGIN")
        else:
            reader.execution_options(isolation_level="REPEATABLE READ")
        kept = t.facts.c.sweep, t.facts.c.drawn_to, t.facts.c.mask_key
        counts = reader.execute(sa.select(*kept)).one()
        writer.execute(sa.update(t.facts).values(counts._asdict()))
        for table in copied:
            # The target numbers rows afresh, in the same order, so that its sequences are right.
            columns = (column for column in table.columns if column.name != "number")
            rows = sa.select(*columns).order_by(*table.primary_key)
            found = reader.execute(rows.execution_options(yield_per=_ROWS_AT_ONCE))
            for some in found.mappings().partitions():
                writer.execute(sa.insert(table), [dict(row) for row in some])
        return writer.scalar(sa.select(sa.func.count()).select_from(t.reviews)) or 0
