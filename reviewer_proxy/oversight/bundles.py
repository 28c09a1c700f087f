"""Shows bundles, and moves between them. Each move is in the audit trail."""

import time

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.errors import Conflict, NotFound
from reviewer_proxy.domain.learning import Attempt
from reviewer_proxy.knowledge.bundle import diff, shipped_files
from reviewer_proxy.knowledge.lessons import Memory, Skill, memories_in, skills_in
from reviewer_proxy.store.decisions import note_deed
from reviewer_proxy.store.shelf import Shelf, version_of


class Listing(msgspec.Struct, frozen=True):
    in_force: str
    attempts: list[Attempt]


class Description(msgspec.Struct, frozen=True):
    version: str
    in_force: bool
    attempts: list[Attempt]
    files: list[str]
    #: By their ids.
    memories: dict[str, Memory]
    skills: list[Skill]
    #: From its parent.
    diff: str


class Moved(msgspec.Struct, frozen=True):
    in_force: str
    warnings: list[str] = []


def listing(engine: sa.Engine) -> Listing:
    shelf = Shelf(engine)
    return Listing(shelf.in_force().version, shelf.attempts())


def describe(engine: sa.Engine, name: str, against: str = "") -> Description:
    shelf = Shelf(engine)
    files = shelf.files(version := shelf.resolve(name))
    attempts = _attempts(shelf, version)
    parent = shelf.files(
        shelf.resolve(against) if against else attempts[-1].parent if attempts else version
    )
    return Description(
        version=version,
        in_force=shelf.in_force().version == version,
        attempts=attempts,
        files=sorted(files),
        memories={each.id: each for each in memories_in(files)},
        skills=list(skills_in(files)),
        diff=diff(shipped_files() | parent, shipped_files() | files),
    )


def promote(engine: sa.Engine, author: str, name: str, *, force: bool) -> Moved:
    shelf, warnings = Shelf(engine), []
    version = shelf.resolve(name)
    for last in _attempts(shelf, version)[-1:]:
        if last.status == "refused" and not force:
            raise Conflict(f"the gate refused {version}: {last.reason}. --force overrules it")
        if last.status == "untested":
            warnings.append(f"The gate did not test it: {last.reason}.")
        if shelf.in_force().version not in (last.parent, version):
            warnings.append(f"It was made from {last.parent}, and lacks what was learned since.")
    shelf.promote(version)
    _note(engine, author, "promoted", version)
    return Moved(version, warnings)


def roll_back(engine: sa.Engine, author: str) -> Moved:
    version = Shelf(engine).roll_back()
    _note(engine, author, "rolled back to", version)
    return Moved(version)


def retire(engine: sa.Engine, author: str, memory_id: str) -> Moved:
    """Puts in force a bundle that lacks this memory, so that a rollback brings it back."""
    shelf = Shelf(engine)
    files = shelf.files(parent := shelf.in_force().version)
    kept = {
        path: text
        for path, text in files.items()
        if all(each.id != memory_id for each in memories_in({path: text}))
    }
    if kept == files:
        raise NotFound("the bundle in force has no memory with that id")
    reason = f"{author} retired the memory {memory_id}"
    attempt = Attempt(version_of(kept), parent, "operator", time.time(), "untested", reason)
    shelf.record(attempt, kept, ())
    shelf.promote(attempt.version)
    _note(engine, author, "retired", memory_id)
    return Moved(attempt.version)


def _attempts(shelf: Shelf, version: str) -> list[Attempt]:
    return [each for each in shelf.attempts() if each.version == version]


def _note(engine: sa.Engine, author: str, action: str, subject: str) -> None:
    with engine.begin() as connection:
        note_deed(connection, author, action, subject)
