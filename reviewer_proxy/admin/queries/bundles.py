"""Shows bundles, and moves between them. Each move is in the audit log."""

import time
from collections.abc import Iterable
from itertools import pairwise

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.errors import Conflict, NotFound
from reviewer_proxy.core.learning import MERGE, OPERATOR, SHIPPED, GateAttempt
from reviewer_proxy.prompting.bundle import diff, shipped_files
from reviewer_proxy.prompting.memories import Memory, Skill, memories_in, skills_in
from reviewer_proxy.store.bundles import BundleRepository, version_of

_MOST_NAMED = 5


class Listing(msgspec.Struct, frozen=True):
    in_force: str
    attempts: list[GateAttempt]


class Description(msgspec.Struct, frozen=True):
    version: str
    in_force: bool
    attempts: list[GateAttempt]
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
    repository = BundleRepository(engine)
    return Listing(repository.active().version, repository.attempts())


def describe(engine: sa.Engine, name: str, against: str = "") -> Description:
    repository = BundleRepository(engine)
    files = repository.files(version := repository.resolve(name))
    attempts = _attempts(repository, version)
    parent = repository.files(
        repository.resolve(against) if against else attempts[-1].parent if attempts else version
    )
    return Description(
        version=version,
        in_force=repository.active().version == version,
        attempts=attempts,
        files=sorted(files),
        memories={each.id: each for each in memories_in(files)},
        skills=list(skills_in(files)),
        diff=diff(shipped_files() | parent, shipped_files() | files),
    )


def promote(engine: sa.Engine, author: str, name: str, *, force: bool) -> Moved:
    """Goes back to an earlier bundle, or applies what a proposal changed to the active one."""
    with BundleRepository(engine).locked() as repository:
        version = repository.resolve(name)
        *earlier, active = repository.promoted()
        if version == active:
            return Moved(active, [f"{version} is active already."])
        attempts = _attempts(repository, version)
        gated = [each for each in attempts if each.learner not in (OPERATOR, MERGE)]
        if gated and gated[-1].status == "refused" and not force and version != SHIPPED:
            raise Conflict(f"the gate refused {version}: {gated[-1].reason}. --force overrules it")
        if version in earlier:
            return _go_back(repository, author, active, version)
        return _apply(repository, author, active, (gated or attempts)[-1], force=force)


def roll_back(engine: sa.Engine, author: str, *, active: str | None = None) -> Moved:
    """`active` is the version that the operator saw. Raises Conflict if it no longer is."""
    return Moved(BundleRepository(engine).roll_back(author, active))


def retire(engine: sa.Engine, author: str, memory_id: str) -> Moved:
    """Activates a bundle that lacks this memory, so that a rollback brings it back."""
    with BundleRepository(engine).locked() as repository:
        files = repository.files(active := repository.active().version)
        kept = _without(files, memory_id)
        if kept != files:
            version = _record(
                repository, kept, active, OPERATOR, f"{author} retired the memory {memory_id}"
            )
            repository.promote(version, author, "retired", memory_id)
            return Moved(version)
        if any(each.id == memory_id for each in memories_in(_retired(repository))):
            return Moved(active, [f"The memory {memory_id} is retired already."])
    raise NotFound("the active bundle has no memory with that id")


def _go_back(repository: BundleRepository, author: str, active: str, version: str) -> Moved:
    undone = _differing(repository.files(active), repository.files(version))
    repository.promote(version, author)
    said = f"Went back to {version} as it was, undoing later changes to {_named(undone)}."
    return Moved(version, [f"{said} A rollback restores them."] if undone else [])


def _apply(
    repository: BundleRepository, author: str, active: str, proposal: GateAttempt, *, force: bool
) -> Moved:
    version, warnings = proposal.version, []
    base, proposed, current = map(repository.files, (proposal.parent, version, active))
    changed = _differing(base, proposed) & _differing(current, proposed)
    if erased := repository.erased(version) - repository.erased(proposal.parent):
        warnings.append(f"Left out, since erased: {_named(erased)}.")
    retired = set() if force else changed & (_retired(repository).keys() - current.keys())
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
        version = _record(repository, files, active, MERGE, f"{author} {applied}")
        warnings.append(f"This {applied}, giving {version}, which the gate has not tried whole.")
    repository.promote(version, author)
    return Moved(version, warnings)


def _record(
    repository: BundleRepository, files: dict[str, str], parent: str, how: str, reason: str
) -> str:
    attempt = GateAttempt(version_of(files), parent, how, time.time(), "untested", reason)
    repository.record(attempt, files, ())
    return attempt.version


def _retired(repository: BundleRepository) -> dict[str, str]:
    """The files of the memories whose retirement has not been rolled back."""
    moves, found = set(pairwise(repository.promoted())), dict[str, str]()
    for each in repository.attempts():
        if each.learner == OPERATOR and (each.parent, each.version) in moves:
            before, after = repository.files(each.parent), repository.files(each.version)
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


def _attempts(repository: BundleRepository, version: str) -> list[GateAttempt]:
    return [each for each in repository.attempts() if each.version == version]
