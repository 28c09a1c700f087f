"""All the traces that there are, split so that nothing is tested on what it learned from."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.evaluate.datasets import read_trace, read_traces
from reviewer_proxy.evaluate.stored import OWN_VERDICT, recorded_traces
from reviewer_proxy.evaluate.traces import Trace
from reviewer_proxy.store.history import entries
from reviewer_proxy.store.masking import mask_key
from reviewer_proxy.store.traces import imported

Split = Literal["learn", "gate", "test"]

_SPLITS: tuple[Split, ...] = ("learn", "learn", "gate", "test")


def split_of(group: str) -> Split:
    """By its name alone, so that a group stays where it is as more traces arrive."""
    return _SPLITS[hashlib.sha256(group.encode()).digest()[0] % len(_SPLITS)]


class Corpus:
    def __init__(
        self, engine: sa.Engine, catalogues: Mapping[str, Catalogue], files: Sequence[Path] = ()
    ) -> None:
        self._engine = engine
        self._catalogues = catalogues
        self._files = files

    def traces(self, *splits: Split) -> Iterator[Trace]:
        def wanted(group: str) -> bool:
            return split_of(group) in splits

        for path in self._files:
            yield from (trace for trace in read_traces(path) if wanted(trace.group))
        yield from (read_trace(line, key) for key, line in imported(self._engine, wanted))
        with self._engine.connect() as connection:
            key = mask_key(connection)
        yield from recorded_traces(entries(self._engine), self._catalogues, wanted, key)

    def cases(self, split: Split) -> Iterator[Case]:
        return (case for trace in self.traces(split) for case in labelled_cases(trace))


def labelled_cases(trace: Trace) -> Iterator[Case]:
    """Less the drafts whose only label is the reviewer's own verdict."""
    for case in trace.cases:
        if drafts := [each for each in case.drafts if each.trust > OWN_VERDICT]:
            yield case._replace(drafts=drafts)
