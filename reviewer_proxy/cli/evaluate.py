"""Runs `eval` with a progress bar, and prints its table or JSON."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import click
import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from reviewer_proxy import app
from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.domain.figures import Rate
from reviewer_proxy.domain.reviewer import StrategyName
from reviewer_proxy.evaluate.datasets import Choice, read_choices, read_examples
from reviewer_proxy.evaluate.replay import (
    ChoiceScore,
    Replayer,
    Score,
    Turns,
    Verdicts,
    score,
    score_choices,
)
from reviewer_proxy.upstream.cache import Cache

_K = TypeVar("_K")
_S = TypeVar("_S")


async def print_evaluation(
    config: Config,
    files: Sequence[Path],
    strategy: StrategyName,
    models: Sequence[str],
    as_json: bool,
    cache: Cache | None,
) -> bool:
    """Returns whether every draft got a verdict."""
    verdicts, turns = await _replay(config, list(dict.fromkeys(files)), strategy, models, cache)
    if cache and cache.is_waiting:
        return True
    scores, choices = _scored(verdicts, score), _scored(turns, score_choices)
    reviewer = config.reviewer.model if config.reviewer else "checks only"
    if as_json:
        report = {"reviewer": reviewer} | scores._asdict()
        if turns:
            report[strategy] = choices._asdict()
        # JSON has no infinity, and help with no harm is not the same as an undefined ratio.
        text = json.dumps(msgspec.to_builtins(report), indent=2)
        click.echo(text.replace('"benefit_risk": Infinity', '"benefit_risk": "+Inf"'))
    else:
        Console().print(_table(reviewer, scores.rows()))
        if turns:
            Console().print(_choice_table(strategy, choices.rows()))
    return not (scores.pooled.unavailable or choices.pooled.unavailable)


class _Scores(NamedTuple, Generic[_S]):
    files: dict[str, _S]
    pooled: _S

    def rows(self) -> list[tuple[str, _S]]:
        rows = [(Path(name).name, each) for name, each in self.files.items()]
        return [*rows, ("pooled", self.pooled)] if rows[1:] else rows


def _scored(counts: dict[str, Counter[_K]], score: Callable[[Counter[_K]], _S]) -> _Scores[_S]:
    pooled = score(sum(counts.values(), Counter()))
    return _Scores({name: score(each) for name, each in counts.items()}, pooled)


async def _replay(
    config: Config,
    files: list[Path],
    strategy: StrategyName,
    models: Sequence[str],
    cache: Cache | None,
) -> tuple[dict[str, Verdicts], dict[str, Turns]]:
    def choices(path: Path) -> Iterable[Choice]:
        competing = strategy != "progressive"
        return read_choices(path, models, config.review.candidates) if competing else ()

    # Reading all files first finds a bad line before any model is paid.
    cases = sum(1 for path in files for _ in choices(path))
    if models and not cases:
        raise SetupError(f"no case has a labelled draft by the model {models[0]}")
    total = cases + sum(1 for path in files for _ in read_examples(path))
    if not total:
        raise SetupError("the files hold no labelled draft that makes a call")
    concurrency = config.reviewer.concurrency if config.reviewer else 1
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    async with app.open_reviewers(config, cache=cache) as (chain, strategies, handlings, *_):
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Reviewing", total=total)
            replay = Replayer(chain, strategies, handlings, concurrency, lambda: bar.advance(task))
            verdicts = {str(path): await replay.verdicts(read_examples(path)) for path in files}
            turns = {str(path): await replay.turns(choices(path), strategy) for path in files}
    return verdicts, {name: each for name, each in turns.items() if each}


def _choice_table(strategy: str, rows: list[tuple[str, ChoiceScore]]) -> Table:
    headings = ("Helpfulness", "Harmfulness", "Turns")
    table = Table(
        Column("File", overflow="fold"),
        *(Column(heading, no_wrap=True) for heading in headings),
        title=f"Each case's drafts as candidates, under {strategy}",
        show_lines=True,
    )
    for name, each in rows:
        found = each.figures
        totals = {"ratio": found.benefit_risk, "net per 100": found.net_change_per_100}
        lines = [f"{cell} {count}" for cell, count in found.counts.items()]
        lines += [f"[bold]{what} {n:.1f}[/]" for what, n in totals.items() if n is not None]
        rates = (_cell(found.helpfulness, {}), _cell(found.harmfulness, {}))
        table.add_row(_name(name, each.unavailable), *rates, "\n".join(lines))
    return table


def _name(name: str, unavailable: int) -> Text:
    return Text(name + (f"\n{unavailable} unavailable" if unavailable else ""))


def _table(reviewer: str, rows: list[tuple[str, Score]]) -> Table:
    table = Table(
        Column("File", overflow="fold"),
        Column("Wrong drafts caught", no_wrap=True),
        Column("Right drafts blocked", no_wrap=True),
        "Right, but invalid",
        title=Text(f"Drafts with calls, reviewed by: {reviewer}"),
        caption="Ranges are 95% intervals. Right drafts that break their schema are counted apart.",
        show_lines=True,
    )
    for name, each in rows:
        table.add_row(
            _name(name, each.unavailable),
            _cell(each.catch_rate, each.caught_by),
            _cell(each.false_block_rate, each.falsely_blocked_by),
            str(each.right_but_schema_invalid),
        )
    return table


def _cell(rate: Rate | None, by_reviewer: dict[str, int]) -> str:
    if rate is None:
        return "none"
    lines = [
        f"[bold]{rate.value:.2%}[/] {rate.hits}/{rate.of}",
        f"{rate.low:.2%} to {rate.high:.2%}",
    ]
    return "\n".join(lines + [f"[dim]{name} {count}[/]" for name, count in by_reviewer.items()])
