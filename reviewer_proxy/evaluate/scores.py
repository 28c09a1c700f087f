"""Turns a replay into the figures that decisions rest on."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from reviewer_proxy.domain.figures import Figures, Rate, Tally, figures
from reviewer_proxy.evaluate.replay import Apart, Judged, Replay

Breakdown = Literal["tool", "error", "kind"]

#: The false-block rates at which a report reads the curve.
_CEILINGS = (0.005, 0.01, 0.02, 0.05, 0.1)


class Held(msgspec.Struct, frozen=True):
    """What `ask_if` rules would put to a person, whose answer no replay can know."""

    wrong: int
    right: int


class Score(msgspec.Struct, frozen=True):
    drafts: int
    catch_rate: Rate | None
    #: Over the right drafts that fit their schema.
    false_block_rate: Rate | None
    right_but_schema_invalid: int
    unavailable: int
    #: Drafts for which a rule could not be evaluated.
    errors: int
    would_be_held: Held
    caught_by: dict[str, int]
    falsely_blocked_by: dict[str, int]


class TurnScore(msgspec.Struct, frozen=True):
    turns: int
    unavailable: int
    errors: int
    would_be_held: Held
    figures: Figures


class Point(msgspec.Struct, frozen=True):
    """What rejecting every draft whose risk is above `max_risk` would give."""

    max_risk: float
    catch_rate: float
    false_block_rate: float


class Changes(NamedTuple):
    """The drafts that a second config rejects and the first did not, and the reverse."""

    newly_caught: int
    newly_missed: int
    newly_blocked: int
    newly_passed: int


def score(drafts: Sequence[Judged]) -> Score:
    counted = list(_counted(drafts))
    rejected = [each for each in counted if each.verdict.rejects]
    found = figures(map(_tally, counted))
    apart = [each.apart for each in drafts if each.apart]
    why = Counter(each.why for each in apart)
    return Score(
        drafts=len(drafts),
        catch_rate=found.catch_rate,
        false_block_rate=found.false_block_rate,
        right_but_schema_invalid=why["schema-invalid"],
        unavailable=why["unavailable"],
        errors=why["error"],
        would_be_held=_held(apart),
        caught_by=dict(Counter(each.verdict.reviewer for each in rejected if not each.correct)),
        falsely_blocked_by=dict(
            Counter(each.verdict.reviewer for each in rejected if each.correct)
        ),
    )


def score_turns(turns: Sequence[Tally | Apart]) -> TurnScore:
    apart = [each for each in turns if isinstance(each, Apart)]
    why = Counter(each.why for each in apart)
    found = figures(each for each in turns if isinstance(each, Tally))
    return TurnScore(len(turns), why["unavailable"], why["error"], _held(apart), found)


def errors(replay: Replay) -> dict[str, list[str]]:
    """For each rule that could not be evaluated, with the cause: the ids of the cases."""
    cases: dict[str, dict[str, None]] = defaultdict(dict)
    for each in (*(draft.apart for draft in replay.drafts), *replay.turns):
        if isinstance(each, Apart) and each.error:
            cases[each.error][each.case] = None
    return {error: list(ids) for error, ids in cases.items()}


def break_down(drafts: Sequence[Judged], by: Breakdown) -> dict[str, Score]:
    """Those with the most wrong verdicts come first."""
    parts = defaultdict(list)
    for each in drafts:
        if by != "error" or not each.correct:
            parts[getattr(each, by) or "unspecified"].append(each)
    ordered = sorted(parts, key=lambda name: (-sum(map(_is_mistake, _counted(parts[name]))), name))
    return {name: score(parts[name]) for name in ordered}


def worst_mistakes(drafts: Sequence[Judged], most: int) -> dict[str, list[Judged]]:
    """Writes before reads, then the verdicts that were surest. One for each case."""
    mistakes = sorted(
        filter(_is_mistake, _counted(drafts)),
        key=lambda each: (each.kind != "write", each.verdict.risk * (-1 if each.correct else 1)),
    )
    worst: dict[bool, dict[str, Judged]] = {False: {}, True: {}}
    for each in mistakes:
        if len(worst[each.correct]) < most:
            worst[each.correct].setdefault(each.id, each)
    return {"missed": [*worst[False].values()], "blocked": [*worst[True].values()]}


def curve(drafts: Sequence[Judged]) -> list[Point]:
    """From the highest limit to the lowest. No limit lifts a denial or a check's objection."""
    counted = sorted(_counted(drafts), key=_risk, reverse=True)
    right = sum(each.correct for each in counted)
    if right in (0, len(counted)):
        return []
    points, caught, blocked = [], 0, 0
    for risk, tied in itertools.groupby(counted, _risk):
        if risk <= 1:
            points.append(Point(risk, caught / (len(counted) - right), blocked / right))
        labels = Counter(each.correct for each in tied)
        caught, blocked = caught + labels[False], blocked + labels[True]
    return points


def best_points(points: Sequence[Point]) -> list[Point]:
    within = ([p for p in points if p.false_block_rate <= ceiling] for ceiling in _CEILINGS)
    return list(dict.fromkeys(max(each, key=lambda p: p.catch_rate) for each in within if each))


def changes(first: Sequence[Judged], second: Sequence[Judged]) -> Changes:
    before = {(each.id, each.calls): each.verdict for each in _counted(first)}
    moves = Counter(
        (each.correct, each.verdict.rejects)
        for each in _counted(second)
        if (was := before.get((each.id, each.calls)))
        and (was.approves if each.verdict.rejects else was.rejects and each.verdict.approves)
    )
    return Changes(moves[False, True], moves[False, False], moves[True, True], moves[True, False])


def _counted(drafts: Iterable[Judged]) -> Iterable[Judged]:
    return (each for each in drafts if not each.apart)


def _held(apart: Iterable[Apart]) -> Held:
    labels = Counter(each.correct for each in apart if each.why == "held")
    return Held(labels[False], labels[True])


def _tally(each: Judged) -> Tally:
    approved = each.verdict.approves
    released = each.correct if approved else None
    return Tally(each.correct, not approved, approved, released, group=each.group)


def _is_mistake(each: Judged) -> bool:
    return each.verdict.rejects if each.correct else each.verdict.approves


def _risk(each: Judged) -> float:
    verdict = each.verdict
    movable = verdict.reviewer in ("model", "scorer") and verdict.decision != "deny"
    return verdict.risk if movable or verdict.approves else float("inf")
