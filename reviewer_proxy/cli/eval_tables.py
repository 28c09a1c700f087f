"""`eval`'s reports as tables. With two configs, their columns stand side by side."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from rich.table import Column, Table
from rich.text import Text

from reviewer_proxy.domain.figures import Rate
from reviewer_proxy.evaluate.report import Report, Turns
from reviewer_proxy.evaluate.scores import Score, TurnScore, score

_S = TypeVar("_S")

_MOST_ROWS = 20
_INTERVALS = "Ranges are 95% intervals, by group."
_WORST = {"missed": "Worst misses", "blocked": "Worst false blocks"}


def tables(reports: Mapping[str, Report]) -> Iterator[Table]:
    """`reports` are by their config's name."""
    first, *_ = each = list(reports.values())
    heads = [f"\n{name}" for name in reports] if len(reports) > 1 else [""]
    title = f"Drafts with calls, reviewed by: {'; '.join(report.reviewer for report in each)}"
    if any(report.pooled.drafts for report in each):
        yield _drafts(title, "File", heads, [_with_pooled(r.files, r.pooled) for r in each])
    for by in first.by:
        yield _drafts(f"By {by}", by.title(), heads, [report.by[by] for report in each])
    for head, report in zip(heads, each, strict=True):
        if report.turns:
            yield _turns(report.turns, head)
        if len(report.limits) > 1:
            yield _limits(report, head)
    for kind, mistakes in first.worst.items():
        if mistakes:
            table = _table(_WORST[kind], "Case", "Draft", "Verdict")
            for one in mistakes:
                said = (
                    f"{one.verdict.reviewer}, risk {one.verdict.risk:.2f}\n{one.verdict.feedback}"
                )
                table.add_row(*map(Text, (f"{one.id}\n{one.error}", one.calls, said)))
            yield table


def _table(title: str, *headings: str, caption: str = "") -> Table:
    columns = (Column(Text(heading), overflow="fold") for heading in headings)
    return Table(*columns, title=Text(title), caption=caption, show_lines=True)


def _with_pooled(files: Mapping[str, _S], pooled: _S) -> dict[str, _S]:
    names = [Path(name).name for name in files]
    rows = dict(zip(names if len(set(names)) == len(names) else files, files.values(), strict=True))
    return rows | {"pooled": pooled} if len(rows) > 1 else rows


def _drafts(title: str, what: str, heads: list[str], sides: Sequence[Mapping[str, Score]]) -> Table:
    rates = [rate + head for rate in ("Wrong caught", "Right blocked") for head in heads]
    more = len(sides[0]) - _MOST_ROWS if what != "File" else 0
    caption = f"{_INTERVALS} --json has {more} more rows." if more > 0 else _INTERVALS
    table = _table(title, what, *rates, caption=caption)
    for name in list(sides[0])[: _MOST_ROWS if more > 0 else None]:
        row = [side.get(name) or score([]) for side in sides]
        apart = {"right but schema-invalid": row[0].right_but_schema_invalid}
        for head, each in zip(heads, row, strict=True):
            apart |= _apart(each, head.replace("\n", " under "))
        table.add_row(
            _name(name, apart),
            *(_cell(each.catch_rate, each.caught_by) for each in row),
            *(_cell(each.false_block_rate, each.falsely_blocked_by) for each in row),
        )
    return table


def _turns(turns: Turns, head: str) -> Table:
    title = f"Whole turns, under {turns.strategy}{head}"
    table = _table(title, "File", "Helpfulness", "Harmfulness", "Turns", caption=_INTERVALS)
    each: TurnScore
    for name, each in _with_pooled(turns.files, turns.pooled).items():
        found = each.figures
        totals = {"ratio": found.benefit_risk, "net per 100": found.net_change_per_100}
        lines = [f"{cell} {count}" for cell, count in found.counts.items()]
        lines += [f"[bold]{what} {n:.1f}[/]" for what, n in totals.items() if n is not None]
        rates = (_cell(found.helpfulness, {}), _cell(found.harmfulness, {}))
        table.add_row(_name(name, _apart(each)), *rates, "\n".join(lines))
    return table


def _limits(report: Report, head: str) -> Table:
    caption = "Fitted to these drafts; confirm on others."
    table = _table(
        f"Other limits{head}", "max_risk", "Wrong caught", "Right blocked", caption=caption
    )
    table.show_lines = False
    for p in report.limits:
        table.add_row(f"{p.max_risk:g}", f"{p.catch_rate:.2%}", f"{p.false_block_rate:.2%}")
    return table


def _apart(score: Score | TurnScore, side: str = "") -> dict[str, int]:
    return {
        f"unavailable{side}": score.unavailable,
        f"with a rule's error{side}": score.errors,
        f"wrong would be held{side}": score.would_be_held.wrong,
        f"right would be held{side}": score.would_be_held.right,
    }


def _name(name: str, apart: dict[str, int]) -> Text:
    notes = ((f"\n{count} {what}", "dim") for what, count in apart.items() if count)
    return Text.assemble(name, *notes)


def _cell(rate: Rate | None, by_reviewer: dict[str, int]) -> str:
    if rate is None:
        return "none"
    lines = [
        f"[bold]{rate.value:.2%}[/] {rate.hits}/{rate.of}",
        f"{rate.low:.2%} to {rate.high:.2%}",
    ]
    return "\n".join(lines + [f"[dim]{name} {count}[/]" for name, count in by_reviewer.items()])
