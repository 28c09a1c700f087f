"""All that `eval` has to say of one config, and whether it meets the operator's limits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from reviewer_proxy.domain.reviewer import StrategyName
from reviewer_proxy.evaluate import scores
from reviewer_proxy.evaluate.replay import Judged, Replay, joined
from reviewer_proxy.evaluate.scores import Breakdown, Point, Score, TurnScore


class Turns(msgspec.Struct, frozen=True):
    strategy: StrategyName
    files: dict[str, TurnScore]
    pooled: TurnScore


class Report(msgspec.Struct, frozen=True):
    reviewer: str
    files: dict[str, Score]
    pooled: Score
    turns: Turns | None
    by: dict[Breakdown, dict[str, Score]]
    worst: dict[str, list[Judged]]
    #: The best limits on risk, at several false-block rates.
    limits: list[Point]
    #: For each rule that could not be evaluated, with the cause: the ids of the cases.
    errors: dict[str, list[str]]

    def gaps(self) -> Iterator[str]:
        """Why some drafts got no verdict, which fails a run whatever its figures."""
        if self.pooled.unavailable or (self.turns and self.turns.pooled.unavailable):
            yield "a model was unavailable for some drafts, left out above"
        yield from describe_errors(self.errors)


def describe_errors(errors: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for error, (first, *others) in errors.items():
        more = f" and {len(others)} more" if others else ""
        yield f"a rule could not be evaluated for {first}{more}: {error}"


class Thresholds(NamedTuple):
    min_catch: float | None = None
    max_false_block: float | None = None
    min_helpfulness: float | None = None
    max_harmfulness: float | None = None

    def breaches(self, report: Report) -> Iterator[str]:
        """A figure that could not be measured meets no threshold."""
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
) -> Report:
    drafts, turns = whole = joined(replays.values())
    by_file = {name: scores.score_turns(each.turns) for name, each in replays.items() if each.turns}
    return Report(
        reviewer=reviewer,
        files={name: scores.score(each.drafts) for name, each in replays.items()},
        pooled=scores.score(drafts),
        turns=Turns(strategy, by_file, scores.score_turns(turns)) if turns else None,
        by={by: scores.break_down(drafts, by) for by in breakdowns},
        worst=scores.worst_mistakes(drafts, worst),
        limits=scores.best_points(scores.curve(drafts)),
        errors=scores.errors(whole),
    )
