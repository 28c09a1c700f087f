"""Runs `eval` over one config or two, and prints its tables or JSON."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from reviewer_proxy.cli.common import opened_store, progress
from reviewer_proxy.clients.backends import load_toolsets
from reviewer_proxy.clients.batch import Cache, open_offline
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.errors import SetupError, needing_extra
from reviewer_proxy.core.metrics import Rate
from reviewer_proxy.core.reviewer import Kind, StrategyName
from reviewer_proxy.engine.pipeline import Pipeline, PipelineHolder, open_pipelines
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.evaluate.corpus import Corpus, sample_turns
from reviewer_proxy.evaluate.datasets import read_cases
from reviewer_proxy.evaluate.replay import Replay, Replayer, joined
from reviewer_proxy.evaluate.report import (
    Breakdown,
    Changes,
    EvalReport,
    Score,
    Thresholds,
    Turns,
    TurnScore,
    changes,
    make_report,
    score,
)
from reviewer_proxy.store.bundles import BundleRepository

_S = TypeVar("_S")
#: Gives one file's cases, or the store's, afresh each time.
_Source = Callable[[], Iterable[Case]]

_MOST_ROWS = 20
_INTERVALS = "Ranges are 95% intervals, by group."
_WORST = {"missed": "Worst misses", "blocked": "Worst false blocks"}


class Side(NamedTuple):
    config: Config
    bundle: str


class Evaluation(NamedTuple):
    files: Sequence[Path]
    strategy: StrategyName | None
    models: Sequence[str]
    only: Kind | None
    sample: int | None
    by: Sequence[Breakdown]
    worst: int
    plot: Path | None
    as_json: bool
    cache: Cache | None

    async def run(self, sides: Mapping[str, Side], thresholds: Thresholds) -> list[str]:
        """Returns why the first side fails, if it does."""
        if self.plot:
            with needing_extra("plot"):
                from reviewer_proxy.evaluate.plot import plot
        configs = {name: side.config for name, side in sides.items()}
        async with self._sources(list(configs.values())) as sources:
            total = self._count(sources)
            replays = {
                name: await self._replay(each, sources, total) for name, each in sides.items()
            }
        if self.cache and self.cache.is_waiting:
            return []

        reports = {name: self._report(configs[name], each) for name, each in replays.items()}
        drafts = {name: joined(each.values()).drafts for name, each in replays.items()}
        self._print(reports, changes(*reversed(drafts.values())) if len(drafts) > 1 else None)
        if self.plot:
            plot(self.plot, drafts)
        gaps = dict.fromkeys(gap for report in reports.values() for gap in report.gaps())
        return [*thresholds.breaches(next(iter(reports.values()))), *gaps]

    @contextlib.asynccontextmanager
    async def _sources(self, configs: list[Config]) -> AsyncIterator[dict[str, _Source]]:
        if self.files:
            read = partial(read_cases, with_accepted=any(config.agent for config in configs))
            yield {str(path): partial(read, path) for path in self.files}
            return
        if not configs[0].store.exists:
            raise SetupError("name some labelled files, or `import` them into the store first")
        with opened_store(configs[0]) as engine:
            corpus = Corpus(engine, await load_toolsets(configs[0]))
            yield {"test split": partial(corpus.cases, "test")}

    def _cases(self, source: _Source) -> Iterable[Case]:
        cases = (case for case in source() if self.only in (None, case.kind))
        return sample_turns(cases, self.sample) if self.sample else cases

    def _count(self, sources: dict[str, _Source]) -> int:
        """Reading all files first finds a bad line before any model is paid."""
        total, calls, authors = 0, False, set()
        for case in (case for source in sources.values() for case in self._cases(source)):
            total += 1
            calls = calls or any(each.draft.calls for each in case.drafts)
            authors |= {each.model for each in case.drafts}
        if not calls:
            raise SetupError(f"there is no labelled {self.only or 'draft that makes a call'}")
        if absent := [model for model in self.models if model not in authors]:
            raise SetupError(f"no case has a labelled draft by the model {absent[0]}")
        return total

    async def _replay(
        self, side: Side, sources: dict[str, _Source], total: int
    ) -> dict[str, Replay]:
        config = side.config
        strategy = self.strategy or config.review.strategy
        async with contextlib.AsyncExitStack() as stack:
            pipelines = await stack.enter_async_context(open_pipelines(config, cache=self.cache))
            agent = None
            if config.agent and strategy == "progressive":
                agent = await open_offline(config.agent, "agent", self.cache, stack)
            replayer = Replayer(
                pipeline=_under(side, pipelines),
                strategy=strategy,
                models=self.models,
                agent=agent,
                rounds=config.review.rounds,
                describe=bool(config.agent and config.agent.rejected_drafts == "described"),
                concurrency=next((each.concurrency for each in config.all_models), 2),
                on_progress=stack.enter_context(progress("Reviewing", total)),
            )
            return {name: await replayer.run(self._cases(each)) for name, each in sources.items()}

    def _report(self, config: Config, replays: dict[str, Replay]) -> EvalReport:
        strategy = self.strategy or config.review.strategy
        return make_report(config.decider, strategy, replays, self.by, self.worst)

    def _print(self, reports: dict[str, EvalReport], moved: Changes | None) -> None:
        if self.as_json:
            first, *other = map(_fields, reports.values())
            if moved:
                first |= {"against": other[0], "changes": moved._asdict()}
            # JSON has no infinity, and help with no harm is not the same as an undefined ratio.
            text = json.dumps(first, indent=2)
            click.echo(text.replace('"benefit_risk": Infinity', '"benefit_risk": "+Inf"'))
            return
        for table in tables(reports):
            Console().print(table)
        if moved:
            click.echo(
                "Beside {1}, {0} catches {2} more wrong drafts and misses {3} more; it blocks "
                "{4} more right drafts and passes {5} more.".format(*reports, *moved)
            )


def _under(side: Side, pipelines: PipelineHolder) -> Pipeline:
    if side.bundle == "current" and not side.config.store.exists:
        return pipelines.current  # Evaluating files should leave no store behind.
    with opened_store(side.config) as engine:
        repository = BundleRepository(engine)
        return pipelines.load(repository, repository.resolve(side.bundle))


def _fields(report: EvalReport) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(report)
    if turns := fields.pop("turns"):
        fields[turns.pop("strategy")] = turns
    return fields


def tables(reports: Mapping[str, EvalReport]) -> Iterator[Table]:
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
        excluded = {"right but schema-invalid": row[0].right_but_schema_invalid}
        for head, each in zip(heads, row, strict=True):
            excluded |= _excluded(each, head.replace("\n", " under "))
        table.add_row(
            _name(name, excluded),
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
        table.add_row(_name(name, _excluded(each)), *rates, "\n".join(lines))
    return table


def _limits(report: EvalReport, head: str) -> Table:
    caption = "Fitted to these drafts; confirm on others."
    table = _table(
        f"Other limits{head}", "max_risk", "Wrong caught", "Right blocked", caption=caption
    )
    table.show_lines = False
    for p in report.limits:
        table.add_row(f"{p.max_risk:g}", f"{p.catch_rate:.2%}", f"{p.false_block_rate:.2%}")
    return table


def _excluded(score: Score | TurnScore, side: str = "") -> dict[str, int]:
    return {
        f"unavailable{side}": score.unavailable,
        f"with a rule's error{side}": score.errors,
        f"wrong would be held{side}": score.would_be_held.wrong,
        f"right would be held{side}": score.would_be_held.right,
    }


def _name(name: str, excluded: dict[str, int]) -> Text:
    notes = ((f"\n{count} {what}", "dim") for what, count in excluded.items() if count)
    return Text.assemble(name, *notes)


def _cell(rate: Rate | None, by_reviewer: dict[str, int]) -> str:
    if rate is None:
        return "none"
    lines = [
        f"[bold]{rate.value:.2%}[/] {rate.hits}/{rate.of}",
        f"{rate.low:.2%} to {rate.high:.2%}",
    ]
    return "\n".join(lines + [f"[dim]{name} {count}[/]" for name, count in by_reviewer.items()])
