"""All the traces that there are, split and sampled so that no test is on what was learned."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Generic, Literal, TypeVar

import sqlalchemy as sa

from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.evaluate.cases import Case, Trace
from reviewer_proxy.evaluate.datasets import read_trace, read_traces
from reviewer_proxy.evaluate.stored import OWN_VERDICT, recorded_traces
from reviewer_proxy.store.history import entries, imported
from reviewer_proxy.store.masking import mask_key

Split = Literal["learn", "gate", "test"]

_SPLITS: tuple[Split, ...] = ("learn", "learn", "gate", "test")
_T = TypeVar("_T")
_Rank = tuple[object, ...]


def split_of(group: str) -> Split:
    """By its name alone, so that a group stays where it is as more traces arrive."""
    return _SPLITS[hashlib.sha256(group.encode()).digest()[0] % len(_SPLITS)]


class Corpus:
    def __init__(
        self, engine: sa.Engine, toolsets: Mapping[str, ToolSet], files: Sequence[Path] = ()
    ) -> None:
        self._engine = engine
        self._toolsets = toolsets
        self._files = files

    def traces(self, *splits: Split) -> Iterator[Trace]:
        def wanted(group: str) -> bool:
            return split_of(group) in splits

        for path in self._files:
            yield from (trace for trace in read_traces(path) if wanted(trace.group))
        yield from (read_trace(line, key) for key, line in imported(self._engine, wanted))
        with self._engine.connect() as connection:
            key = mask_key(connection)
        yield from recorded_traces(entries(self._engine), self._toolsets, wanted, key)

    def cases(self, split: Split) -> Iterator[Case]:
        return (case for trace in self.traces(split) for case in labelled_cases(trace))


def labelled_cases(trace: Trace) -> Iterator[Case]:
    """Less the drafts whose only label is the reviewer's own verdict."""
    for case in trace.cases:
        if drafts := [each for each in case.drafts if each.trust > OWN_VERDICT]:
            yield case._replace(drafts=drafts)


class Best(Generic[_T]):
    """Keeps the items of lowest rank, and only one for each key."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: dict[str, tuple[_Rank, _T]] = {}
        self._worst: _Rank | None = None

    def offer(self, key: str, rank: _Rank, item: _T) -> None:
        bar = self._kept[key][0] if key in self._kept else self._worst
        if bar is None or rank < bar:
            self._kept[key] = rank, item
            if len(self._kept) > 2 * self._most:  # Sorting now and then keeps the cost linear.
                self._prune()

    def items(self) -> list[_T]:
        self._prune()
        return [item for _, item in self._kept.values()]

    def _prune(self) -> None:
        ranked = sorted(self._kept.items(), key=lambda each: each[1][0])
        self._kept = dict(ranked[: self._most])
        if len(ranked) > self._most:
            self._worst = ranked[self._most][1][0]


def shuffled(name: str) -> bytes:
    """A rank that is the same on every run, and says nothing of the label."""
    return hashlib.sha256(name.encode()).digest()


def sample_turns(cases: Iterable[Case], most: int) -> list[Case]:
    """Each with one draft. Up to half are wrong; writes come first; a trace gives one of each."""
    kept = {correct: Best[Case](most // 2) for correct in (False, True)}
    for case in cases:
        for number, each in enumerate(case.drafts):
            if each.draft.calls:
                rank = case.kind == "read", shuffled(f"{case.id} {number}")
                trace = case.id.rpartition("#")[0] or case.id
                kept[each.correct].offer(trace, rank, case._replace(drafts=[each]))
    turns = kept[False].items() + kept[True].items()
    return sorted(turns, key=lambda case: shuffled(case.id))
