"""Shows bundles, and moves between them. Each move is in the audit trail."""

import time
from collections.abc import Iterable
from itertools import pairwise

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.errors import Conflict, NotFound
from reviewer_proxy.domain.learning import MERGE, OPERATOR, SHIPPED, Attempt
from reviewer_proxy.knowledge.bundle import diff, shipped_files
from reviewer_proxy.knowledge.lessons import Memory, Skill, memories_in, skills_in
from reviewer_proxy.store.shelf import Shelf, version_of

_MOST_NAMED = 5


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
    """Goes back to an earlier bundle, or applies what a proposal changed to the one in force."""
    with Shelf(engine).locked() as shelf:
        version = shelf.resolve(name)
        *earlier, active = shelf.promoted()
        if version == active:
            return Moved(active, [f"{version} is active already."])
        attempts = _attempts(shelf, version)
        gated = [each for each in attempts if each.learner not in (OPERATOR, MERGE)]
        if gated and gated[-1].status == "refused" and not force and version != SHIPPED:
            raise Conflict(f"the gate refused {version}: {gated[-1].reason}. --force overrules it")
        if version in earlier:
            return _go_back(shelf, author, active, version)
        return _apply(shelf, author, active, (gated or attempts)[-1], force=force)


def roll_back(engine: sa.Engine, author: str, *, active: str | None = None) -> Moved:
    """`active` is the version that the operator saw. Raises Conflict if it no longer is."""
    return Moved(Shelf(engine).roll_back(author, active))


def retire(engine: sa.Engine, author: str, memory_id: str) -> Moved:
    """Puts in force a bundle that lacks this memory, so that a rollback brings it back."""
    with Shelf(engine).locked() as shelf:
        files = shelf.files(active := shelf.in_force().version)
        kept = _without(files, memory_id)
        if kept != files:
            version = _record(
                shelf, kept, active, OPERATOR, f"{author} retired the memory {memory_id}"
            )
            shelf.promote(version, author, "retired", memory_id)
            return Moved(version)
        if any(each.id == memory_id for each in memories_in(_retired(shelf))):
            return Moved(active, [f"The memory {memory_id} is retired already."])
    raise NotFound("the bundle in force has no memory with that id")


def _go_back(shelf: Shelf, author: str, active: str, version: str) -> Moved:
    undone = _differing(shelf.files(active), shelf.files(version))
    shelf.promote(version, author)
    said = f"Went back to {version} as it was, undoing later changes to {_named(undone)}."
    return Moved(version, [f"{said} A rollback restores them."] if undone else [])


def _apply(shelf: Shelf, author: str, active: str, proposal: Attempt, *, force: bool) -> Moved:
    version, warnings = proposal.version, []
    base, proposed, current = map(shelf.files, (proposal.parent, version, active))
    changed = _differing(base, proposed) & _differing(current, proposed)
    if erased := shelf.erased(version) - shelf.erased(proposal.parent):
        warnings.append(f"Left out, since erased: {_named(erased)}.")
    retired = set() if force else changed & (_retired(shelf).keys() - current.keys())
    if retired:
        warnings.append(f"Left out, since retired: {_named(retired)}. --force brings that back.")
    changed -= erased | retired
    if not changed:
        return Moved(active, [*warnings, f"{version} adds nothing to the active bundle."])
    if clashes := changed & _differing(base, current):
        clash = f"{version} and the active bundle have both changed {_named(clashes)}"
        if not force:
            raise Conflict(f"{clash}. Run its learner again, or let it win with --force")
        warnings.append(f"{clash}. The text of {version} is used.")
    if proposal.status == "untested":
        warnings.append(f"The gate did not test it: {proposal.reason}.")

    files = {name: text for name, text in current.items() if name not in changed}
    files |= {name: text for name, text in proposed.items() if name in changed}
    if files != proposed:
        applied = f"applied what {version} changed to {active}"
        version = _record(shelf, files, active, MERGE, f"{author} {applied}")
        warnings.append(f"This {applied}, giving {version}, which the gate has not tried whole.")
    shelf.promote(version, author)
    return Moved(version, warnings)


def _record(shelf: Shelf, files: dict[str, str], parent: str, how: str, reason: str) -> str:
    attempt = Attempt(version_of(files), parent, how, time.time(), "untested", reason)
    shelf.record(attempt, files, ())
    return attempt.version


def _retired(shelf: Shelf) -> dict[str, str]:
    """The files of the memories whose retirement has not been rolled back."""
    moves, found = set(pairwise(shelf.promoted())), dict[str, str]()
    for each in shelf.attempts():
        if each.learner == OPERATOR and (each.parent, each.version) in moves:
            before, after = shelf.files(each.parent), shelf.files(each.version)
            found |= {name: text for name, text in before.items() if name not in after}
    return found


def _without(files: dict[str, str], memory_id: str) -> dict[str, str]:
    return {
        path: text
        for path, text in files.items()
        if all(each.id != memory_id for each in memories_in({path: text}))
    }


def _differing(one: dict[str, str], other: dict[str, str]) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def _named(names: Iterable[str]) -> str:
    first = sorted(names)
    more = len(first) - _MOST_NAMED
    return ", ".join(first[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _attempts(shelf: Shelf, version: str) -> list[Attempt]:
    return [each for each in shelf.attempts() if each.version == version]
