"""Runs `eval` over one config or two, and prints its tables or JSON."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec
from rich.console import Console

from reviewer_proxy.app.reviewers import open_reviewers
from reviewer_proxy.cli.common import opened_store
from reviewer_proxy.cli.eval_tables import tables
from reviewer_proxy.cli.progress import progress
from reviewer_proxy.cli.workshop import catalogues_of
from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.errors import SetupError, needing_extra
from reviewer_proxy.domain.reviewer import Kind, StrategyName
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.evaluate.corpus import Corpus
from reviewer_proxy.evaluate.datasets import read_cases
from reviewer_proxy.evaluate.replay import Replay, Replayer, joined
from reviewer_proxy.evaluate.report import Report, Thresholds, make_report
from reviewer_proxy.evaluate.sampling import sample_turns
from reviewer_proxy.evaluate.scores import Breakdown, Changes, changes
from reviewer_proxy.flows.reviewing import Reviewers, Reviewing
from reviewer_proxy.store.shelf import Shelf
from reviewer_proxy.upstream.cache import Cache
from reviewer_proxy.upstream.offline import ChatModel


class Side(NamedTuple):
    config: Config
    bundle: str


#: Gives one file's cases, or the store's, afresh each time.
_Source = Callable[[], Iterable[Case]]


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
            corpus = Corpus(engine, await catalogues_of(configs[0]))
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
            reviewers = await stack.enter_async_context(open_reviewers(config, cache=self.cache))
            agent = None
            if config.agent and strategy == "progressive":
                agent = ChatModel(config.agent, "agent", self.cache)
                stack.push_async_callback(agent.aclose)
            replayer = Replayer(
                reviewing=_under(side, reviewers),
                strategy=strategy,
                models=self.models,
                agent=agent,
                rounds=config.review.rounds,
                describe=bool(config.agent and config.agent.rejected_drafts == "described"),
                concurrency=next((each.concurrency for each in config.all_models), 2),
                on_progress=stack.enter_context(progress("Reviewing", total)),
            )
            return {name: await replayer.run(self._cases(each)) for name, each in sources.items()}

    def _report(self, config: Config, replays: dict[str, Replay]) -> Report:
        strategy = self.strategy or config.review.strategy
        return make_report(config.decider, strategy, replays, self.by, self.worst)

    def _print(self, reports: dict[str, Report], moved: Changes | None) -> None:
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


def _under(side: Side, reviewers: Reviewers) -> Reviewing:
    if side.bundle == "current" and not side.config.store.exists:
        return reviewers.current  # Evaluating files should leave no store behind.
    with opened_store(side.config) as engine:
        shelf = Shelf(engine)
        return reviewers.load(shelf, shelf.resolve(side.bundle))


def _fields(report: Report) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(report)
    if turns := fields.pop("turns"):
        fields[turns.pop("strategy")] = turns
    return fields
