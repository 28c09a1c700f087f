"""Bundles, the gate's attempts, which bundle is active, and the wiki. These calls block."""

import contextlib
import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.errors import Conflict, NotFound
from reviewer_proxy.core.learning import MERGE, SHIPPED, GateAttempt, Learned
from reviewer_proxy.store.database import batches, insert_new, lock
from reviewer_proxy.store.decisions import add_audit_entry
from reviewer_proxy.store.tables import attempts, bundles, changes, provenance, texts, wiki


class ActiveBundle(NamedTuple):
    version: str
    #: How many erasures there have been, each of which may have taken texts from any bundle.
    erasures: int


def version_of(files: Mapping[str, str]) -> str:
    content = msgspec.json.encode(files, order="sorted")
    return hashlib.sha256(content).hexdigest()[:12] if files else SHIPPED


class BundleRepository:
    def __init__(self, engine: sa.Engine, locked: sa.Connection | None = None) -> None:
        self._engine = engine
        self._locked = locked

    @contextlib.contextmanager
    def locked(self) -> Iterator["BundleRepository"]:
        """The same repository within one transaction, during which nobody else switches bundles."""
        with self._open() as connection:
            if not self._locked:
                lock(connection)
            yield BundleRepository(self._engine, connection)

    def promoted(self) -> list[str]:
        """The active bundle, after those that rollbacks would go back through."""
        with self._open() as connection:
            return _history(connection)[0]

    def active(self) -> ActiveBundle:
        with self._open() as connection:
            promoted, erasures = _history(connection)
        return ActiveBundle(promoted[-1], erasures)

    def resolve(self, name: str) -> str:
        """The version that a name, or the start of a version, stands for."""
        tried = self.attempts()
        if name == "current":
            return self.active().version
        if name.startswith(SHIPPED):  # Records add a hash of the shipped files.
            return SHIPPED
        if name == "latest":
            return next((a.version for a in reversed(tried) if a.learner != MERGE), SHIPPED)
        versions = (SHIPPED, *(attempt.version for attempt in tried))
        found = {version for version in versions if version.startswith(name.lower())}
        if len(found) != 1:
            raise NotFound(f"{len(found)} bundles match `{name}`; `bundles list` shows them all")
        return found.pop()

    def files(self, version: str) -> dict[str, str]:
        """Those that were learned. The rest of a bundle ships with the package."""
        with self._open() as connection:
            manifest = _manifest(connection, version)
            batched = batches(manifest.values())
            queries = (sa.select(texts).where(texts.c.key.in_(keys)) for keys in batched)
            found = {key: text for query in queries for key, text in connection.execute(query)}
        return {name: found[key] for name, key in manifest.items() if key in found}

    def erased(self, version: str) -> set[str]:
        """The names of the files that erasures have taken from a bundle."""
        kept = self.files(version)
        with self._open() as connection:
            return _manifest(connection, version).keys() - kept.keys()

    def owners(self, text: str) -> set[str]:
        with self._open() as connection:
            return set(connection.scalars(sa.select(provenance.c.owner).filter_by(key=_key(text))))

    def attempts(self) -> list[GateAttempt]:
        with self._open() as connection:
            documents = connection.scalars(sa.select(attempts.c.document).order_by("number"))
            return [msgspec.json.decode(each, type=GateAttempt) for each in documents]

    def record(
        self, attempt: GateAttempt, files: Mapping[str, str], new: Iterable[Learned]
    ) -> None:
        manifest = msgspec.json.encode({name: _key(text) for name, text in files.items()})
        with self._open() as connection:
            _add_texts(connection, new)
            row = {"version": attempt.version, "manifest": manifest}
            connection.execute(insert_new(connection, bundles), row)
            connection.execute(sa.insert(attempts), {"document": msgspec.json.encode(attempt)})

    def promote(
        self, version: str, author: str = "", action: str = "promoted", subject: str = ""
    ) -> None:
        """The rest is for the audit log, whose subject is by default the version."""
        with self.locked() as repository:
            if repository.active().version != version:
                repository._switch("promotion", version, author, action, subject or version)

    def roll_back(self, author: str, active: str | None = None) -> str:
        with self.locked() as repository:
            *earlier, current = repository.promoted()
            if active not in (None, current):
                raise Conflict(f"{current} is active by now, not {active}; nothing was rolled back")
            if not earlier:
                raise Conflict("no promotion is left to roll back")
            repository._switch("rollback", earlier[-1], author, "rolled back to", earlier[-1])
        return earlier[-1]

    def wiki(self) -> list[tuple[str, str]]:
        """Each entry's page and text, oldest first."""
        entries = sa.select(wiki.c.page, texts.c.text).join(texts, texts.c.key == wiki.c.key)
        with self._open() as connection:
            return [(page, text) for page, text in connection.execute(entries.order_by("number"))]

    def add_to_wiki(self, entries: Sequence[tuple[str, Learned]]) -> None:
        with self._open() as connection:
            _add_texts(connection, (entry for _, entry in entries))
            for page, entry in entries:
                connection.execute(sa.insert(wiki), {"page": page, "key": _key(entry.text)})

    def _switch(self, kind: str, version: str, author: str, action: str, subject: str) -> None:
        with self._open() as connection:
            note_change(connection, kind, version)
            add_audit_entry(connection, author, action, subject)

    def _open(self) -> contextlib.AbstractContextManager[sa.Connection]:
        return contextlib.nullcontext(self._locked) if self._locked else self._engine.begin()


def note_change(connection: sa.Connection, kind: str, version: str = "") -> None:
    row = {"kind": kind, "version": version, "created_at": time.time()}
    connection.execute(sa.insert(changes), row)


def _manifest(connection: sa.Connection, version: str) -> dict[str, str]:
    kept = connection.scalar(sa.select(bundles.c.manifest).filter_by(version=version))
    return msgspec.json.decode(kept or b"{}", type=dict[str, str])


def _history(connection: sa.Connection) -> tuple[list[str], int]:
    """The promotions that have not been rolled back, and the number of erasures."""
    promoted, erasures = [SHIPPED], 0
    for row in connection.execute(sa.select(changes.c.kind, changes.c.version).order_by("number")):
        if row.kind == "promotion":
            promoted.append(row.version)
        elif row.kind == "rollback":
            # Two operators who roll back at the same moment undo one promotion.
            promoted = promoted[:-1] if promoted[-2:-1] == [row.version] else promoted
        else:
            erasures += 1
    return promoted, erasures


def _add_texts(connection: sa.Connection, new: Iterable[Learned]) -> None:
    for text, owners in new:
        key = _key(text)
        connection.execute(insert_new(connection, texts), {"key": key, "text": text})
        if rows := [{"key": key, "owner": owner} for owner in owners]:
            connection.execute(insert_new(connection, provenance), rows)


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
