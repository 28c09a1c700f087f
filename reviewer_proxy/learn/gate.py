"""Tests a proposed bundle on held-out turns. Every learner goes through this gate."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from reviewer_proxy.clients.batch import Cache
from reviewer_proxy.config.settings import LearnConfig
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.learning import Comparison, GateAttempt, Learned
from reviewer_proxy.engine.pipeline import Pipeline, PipelineHolder
from reviewer_proxy.store.bundles import BundleRepository, version_of

FEWEST_TURNS, FEWEST_GROUPS, FEWEST_EXPOSED = 30, 5, 10
#: A good call spoilt weighs this many bad calls missed.
HARM_WEIGHT = 2
_MOST_CHANCE = 0.1
_MOST_UNANSWERED = 0.03
_SHUFFLES = 10_000

#: Files to add or replace and, with None, to remove.
Changes = Mapping[str, Learned | None]


class TurnResult(NamedTuple):
    """How one bundle did on one held-out turn."""

    group: str
    #: None where a model gave no answer.
    right: bool | None
    #: Whether a mistake here would spoil good work.
    exposed: bool
    lessons: tuple[str, ...] = ()


class Trial(Protocol):
    @property
    def measure(self) -> str:
        """What counts as a mistake, in the plural."""

    def obstacle(self) -> str:
        """Why it cannot be run, or ""."""

    async def results(self, pipeline: Pipeline) -> Sequence[TurnResult]:
        """For the same turns, in the same order, whatever the bundle."""


class Gate(msgspec.Struct, frozen=True):
    repository: BundleRepository
    pipelines: PipelineHolder
    settings: LearnConfig
    cache: Cache
    #: How many erasures there had been when the learner began to read.
    erasures: int
    #: Who ran the learner, for the audit log.
    author: str = ""

    def refuse_if_erased(self) -> None:
        if self.repository.active().erasures != self.erasures:
            raise SetupError("a user was erased meanwhile, so nothing is kept; run this again")

    async def submit(self, learner: str, changes: Changes, trial: Trial) -> GateAttempt | None:
        """None where nothing would change, or while answers wait in a batch file."""
        parent = self.repository.active().version
        current = self.repository.files(parent)
        merged = current | {name: each and each.text for name, each in changes.items()}
        files = {name: text for name, text in merged.items() if text}
        if files == current:
            return None
        version = version_of(files)
        attempt = GateAttempt(version, parent, learner, time.time(), "untested", trial.obstacle())
        if not attempt.reason:
            bundle = self.pipelines.current.bundle
            before = await trial.results(self.pipelines.under(bundle.having(current, parent)))
            after = await trial.results(self.pipelines.under(bundle.having(files)))
            unanswered = sum(each.right is None for each in (*before, *after))
            if unanswered > _MOST_UNANSWERED * len(before) and not self.cache.is_waiting:
                problem = f"a model was unavailable for {unanswered} of the gate's requests"
                raise SetupError(f"{problem}; run this again to resume")
            attempt = self._decided(attempt, compare(trial.measure, before, after))
        if self.cache.is_waiting:
            return None

        with self.repository.locked() as repository:
            return msgspec.structs.replace(self, repository=repository)._keep(
                attempt, files, changes
            )

    def _keep(
        self, attempt: GateAttempt, files: Mapping[str, str], changes: Changes
    ) -> GateAttempt:
        self.refuse_if_erased()
        for earlier in self.repository.attempts():
            if msgspec.structs.replace(attempt, created_at=earlier.created_at) == earlier:
                return earlier  # Running a learner again undoes no rollback, and adds no record.
        if self.repository.active().version != attempt.parent:
            reason = "another bundle became active meanwhile; run this again"
            attempt = msgspec.structs.replace(attempt, status="untested", reason=reason)
        self.repository.record(attempt, files, filter(None, changes.values()))
        if attempt.status == "accepted" and self.settings.promote:
            self.repository.promote(attempt.version, self.author)
        return attempt

    def _decided(self, attempt: GateAttempt, found: Comparison) -> GateAttempt:
        (before, after), (harms_before, harms_after) = found.mistakes, found.harms
        summary = f"{found.measure} went from {before} to {after} in {found.turns} held-out turns"
        if shortage := too_few(found.turns, found.groups, found.exposed):
            status, reason = "untested", shortage
        elif harms_after - harms_before > self.settings.max_added_harm * found.exposed:
            harm = f"harm to good work rose from {harms_before} to {harms_after} of {found.exposed}"
            status, reason = "refused", f"{summary}, and {harm}"
        elif after >= before or found.chance > _MOST_CHANCE:
            status, reason = "refused", f"{summary}, which is no clear gain"
        else:
            status, reason = "accepted", summary
        return msgspec.structs.replace(attempt, status=status, reason=reason, comparison=found)


def too_few(turns: int, groups: int, exposed: int) -> str:
    if turns >= FEWEST_TURNS and groups >= FEWEST_GROUPS and exposed >= FEWEST_EXPOSED:
        return ""
    return (
        f"too few labels: the gate has {turns} held-out turns, {exposed} of them right, from "
        f"{groups} groups, and needs {FEWEST_TURNS}, {FEWEST_EXPOSED} and {FEWEST_GROUPS}"
    )


def compare(measure: str, before: Sequence[TurnResult], after: Sequence[TurnResult]) -> Comparison:
    """An outage is no verdict, so a turn that either got no answer for is left out."""
    pairs = [
        (old, new)
        for old, new in zip(before, after, strict=True)
        if None not in (old.right, new.right)
    ]
    gains: Counter[str] = Counter()
    credits: dict[str, Counter[bool]] = {}
    for old, new in pairs:
        gain = bool(new.right) - bool(old.right)
        gains[old.group] += gain * (HARM_WEIGHT if old.exposed else 1)
        for lesson in set(new.lessons) - set(old.lessons) if gain else ():
            credits.setdefault(lesson, Counter())[gain > 0] += 1

    def mistakes(among: list[tuple[TurnResult, TurnResult]]) -> tuple[int, int]:
        return sum(not old.right for old, _ in among), sum(not new.right for _, new in among)

    exposed = [pair for pair in pairs if pair[0].exposed]
    return Comparison(
        measure=measure,
        turns=len(pairs),
        groups=len(gains),
        mistakes=mistakes(pairs),
        harms=mistakes(exposed),
        exposed=len(exposed),
        chance=_chance(sorted(filter(None, gains.values()))),
        credits={lesson: (each[True], each[False]) for lesson, each in sorted(credits.items())},
    )


def _chance(gains: list[int]) -> float:
    """If the bundles were equally good, each group's gain could as well have been a loss."""
    draw, total = random.Random(0), sum(gains)
    totals = (
        sum(gain if draw.getrandbits(1) else -gain for gain in gains) for _ in range(_SHUFFLES)
    )
    return sum(each >= total for each in totals) / _SHUFFLES
