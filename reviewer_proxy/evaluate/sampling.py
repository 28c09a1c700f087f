"""Draws a bounded, repeatable sample of labelled turns, for work that costs a request each."""

import hashlib
from collections.abc import Iterable
from typing import Generic, TypeVar

from reviewer_proxy.evaluate.cases import Case

_T = TypeVar("_T")
_Rank = tuple[object, ...]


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
