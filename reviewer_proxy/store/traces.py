"""Imported traces. These calls block, so they are for offline commands."""

import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.domain.placeholders import Keyed
from reviewer_proxy.domain.secret_marks import Override
from reviewer_proxy.store.database import insert
from reviewer_proxy.store.masking import Masking, mask_key
from reviewer_proxy.store.tables import traces
from reviewer_proxy.wire.chat import read_catalogue

_ROWS_PER_COMMIT = 200


def add_traces(
    engine: sa.Engine,
    lines: Iterable[tuple[dict[str, Any], str]],
    overrides: Sequence[Override] = (),
) -> int:
    """Takes lines of an episode file, each with its group if any. Returns how many were new."""
    with engine.connect() as connection:
        keyed = Keyed(mask_key(connection))
    rows, added = (_row(line, group, keyed, overrides) for line, group in lines), 0
    while some := list(itertools.islice(rows, _ROWS_PER_COMMIT)):
        with engine.begin() as connection:
            new = insert(connection, traces).on_conflict_do_nothing().returning(traces.c.key)
            added += len(connection.execute(new, some).all())
    return added


def imported(engine: sa.Engine, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """The key and the line of each trace whose group is wanted."""
    with engine.connect() as connection:
        for row in connection.execute(
            sa.select(traces).order_by(traces.c.key),
            execution_options={"yield_per": _ROWS_PER_COMMIT},
        ):
            if wanted(row.group):
                yield row.key, zlib.decompress(row.document)


def _row(
    line: dict[str, Any], group: str, keyed: Keyed, overrides: Sequence[Override]
) -> dict[str, Any]:
    key = hashlib.sha256(msgspec.json.encode(line, order="sorted")).hexdigest()[:32]
    user = None if line.get("user") is None else str(line["user"])
    tools = (
        read_catalogue(msgspec.json.encode(line["tools"])) if line.get("tools") else NO_CATALOGUE
    )
    document = zlib.compress(
        Masking(keyed, tools, overrides).document(msgspec.json.encode(line)), 1
    )
    owner, group = user or group or key, group or key
    return {"key": key, "owner": owner, "group": group, "document": document}
