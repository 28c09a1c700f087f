"""All that `eval` has to say of one config, and whether it meets the operator's limits."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from reviewer_proxy.core.metrics import QualityMetrics, Rate, Tally, quality_metrics
from reviewer_proxy.core.reviewer import StrategyName
from reviewer_proxy.evaluate.replay import Excluded, Judged, Replay, joined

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
    figures: QualityMetrics


class CurvePoint(msgspec.Struct, frozen=True):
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


class Turns(msgspec.Struct, frozen=True):
    strategy: StrategyName
    files: dict[str, TurnScore]
    pooled: TurnScore


class EvalReport(msgspec.Struct, frozen=True):
    reviewer: str
    files: dict[str, Score]
    pooled: Score
    turns: Turns | None
    by: dict[Breakdown, dict[str, Score]]
    worst: dict[str, list[Judged]]
    #: The best limits on risk, at several false-block rates.
    limits: list[CurvePoint]
    #: For each rule that could not be evaluated, with the cause: the ids of the cases.
    errors: dict[str, list[str]]

    def gaps(self) -> Iterator[str]:
        """Why some drafts got no verdict, which fails a run whatever its metrics."""
        if self.pooled.unavailable or (self.turns and self.turns.pooled.unavailable):
            yield "a model was unavailable for some drafts, left out above"
        yield from describe_errors(self.errors)


class Thresholds(NamedTuple):
    min_catch: float | None = None
    max_false_block: float | None = None
    min_helpfulness: float | None = None
    max_harmfulness: float | None = None

    def breaches(self, report: EvalReport) -> Iterator[str]:
        """A metric that could not be measured meets no threshold."""
        turns = report.turns.pooled.figures if report.turns else None
        rates = (
            report.pooled.catch_rate,
            report.pooled.false_block_rate,
            turns.helpfulness if turns else None,
            turns.harmfulness if turns else None,
        )
        for name, limit, rate in zip(self._fields, self, rates, strict=True):
            if limit is None:
                continue
            option = f"--{name.replace('_', '-')} {limit:g}"
            if not rate:
                yield f"{option}: these files and settings do not measure it"
            elif rate.value < limit if name.startswith("min") else rate.value > limit:
                yield f"{option} is not met: it is {rate.value:.4g} ({rate.hits} of {rate.of})"


def make_report(
    reviewer: str,
    strategy: StrategyName,
    replays: Mapping[str, Replay],
    breakdowns: Sequence[Breakdown],
    worst: int,
) -> EvalReport:
    drafts, turns = whole = joined(replays.values())
    by_file = {name: score_turns(each.turns) for name, each in replays.items() if each.turns}
    return EvalReport(
        reviewer=reviewer,
        files={name: score(each.drafts) for name, each in replays.items()},
        pooled=score(drafts),
        turns=Turns(strategy, by_file, score_turns(turns)) if turns else None,
        by={by: break_down(drafts, by) for by in breakdowns},
        worst=worst_mistakes(drafts, worst),
        limits=best_points(curve(drafts)),
        errors=errors(whole),
    )


def describe_errors(errors: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for error, (first, *others) in errors.items():
        more = f" and {len(others)} more" if others else ""
        yield f"a rule could not be evaluated for {first}{more}: {error}"


def score(drafts: Sequence[Judged]) -> Score:
    counted = list(_counted(drafts))
    rejected = [each for each in counted if each.verdict.rejects]
    found = quality_metrics(map(_tally, counted))
    excluded = [each.excluded for each in drafts if each.excluded]
    why = Counter(each.why for each in excluded)
    return Score(
        drafts=len(drafts),
        catch_rate=found.catch_rate,
        false_block_rate=found.false_block_rate,
        right_but_schema_invalid=why["schema-invalid"],
        unavailable=why["unavailable"],
        errors=why["error"],
        would_be_held=_held(excluded),
        caught_by=dict(Counter(each.verdict.reviewer for each in rejected if not each.correct)),
        falsely_blocked_by=dict(Counter(e.verdict.reviewer for e in rejected if e.correct)),
    )


def score_turns(turns: Sequence[Tally | Excluded]) -> TurnScore:
    excluded = [each for each in turns if isinstance(each, Excluded)]
    why = Counter(each.why for each in excluded)
    found = quality_metrics(each for each in turns if isinstance(each, Tally))
    return TurnScore(len(turns), why["unavailable"], why["error"], _held(excluded), found)


def errors(replay: Replay) -> dict[str, list[str]]:
    """For each rule that could not be evaluated, with the cause: the ids of the cases."""
    cases: dict[str, dict[str, None]] = defaultdict(dict)
    for each in (*(draft.excluded for draft in replay.drafts), *replay.turns):
        if isinstance(each, Excluded) and each.error:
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


def curve(drafts: Sequence[Judged]) -> list[CurvePoint]:
    """From the highest limit to the lowest. No limit lifts a denial or a check's objection."""
    counted = sorted(_counted(drafts), key=_risk, reverse=True)
    right = sum(each.correct for each in counted)
    if right in (0, len(counted)):
        return []
    points, caught, blocked = [], 0, 0
    for risk, tied in itertools.groupby(counted, _risk):
        if risk <= 1:
            points.append(CurvePoint(risk, caught / (len(counted) - right), blocked / right))
        labels = Counter(each.correct for each in tied)
        caught, blocked = caught + labels[False], blocked + labels[True]
    return points


def best_points(points: Sequence[CurvePoint]) -> list[CurvePoint]:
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
    return (each for each in drafts if not each.excluded)


def _held(excluded: Iterable[Excluded]) -> Held:
    labels = Counter(each.correct for each in excluded if each.why == "held")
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
