"""Runs `eval` with a progress bar, and prints its table or JSON."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from reviewer_proxy import app
from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.figures import Rate
from reviewer_proxy.evaluate.datasets import read_examples
from reviewer_proxy.evaluate.replay import Score, Verdicts, replay, score


async def print_evaluation(config: Config, files: Sequence[Path], as_json: bool) -> bool:
    """Returns whether every draft got a verdict."""
    by_file = await _replay_files(config, list(dict.fromkeys(files)))
    scores = {str(path): score(verdicts) for path, verdicts in by_file.items()}
    pooled = score(sum(by_file.values(), Counter()))
    reviewer = config.reviewer.model if config.reviewer else "checks only"
    if as_json:
        report = {"reviewer": reviewer, "files": scores, "pooled": pooled}
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        rows = [(Path(name).name, each) for name, each in scores.items()]
        Console().print(_table(reviewer, [*rows, ("pooled", pooled)] if rows[1:] else rows))
    return not pooled.unavailable


async def _replay_files(config: Config, files: list[Path]) -> dict[Path, Verdicts]:
    # Reading all files first finds a bad line before any model is paid.
    total = sum(1 for path in files for _ in read_examples(path))
    concurrency = config.reviewer.concurrency if config.reviewer else 1
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    async with app.open_reviewers(config) as reviewers:
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Reviewing", total=total)
            return {
                path: await replay(
                    read_examples(path),
                    reviewers.chain,
                    reviewers.handlings,
                    concurrency,
                    lambda _: bar.advance(task),
                )
                for path in files
            }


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
            Text(name + (f"\n{each.unavailable} unavailable" if each.unavailable else "")),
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
