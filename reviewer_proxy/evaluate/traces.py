"""Whole runs of an agent, from files and from the store."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from reviewer_proxy.config.load import read_lines
from reviewer_proxy.domain.conversation import Step, Transcript
from reviewer_proxy.domain.errors import BadInput, SetupError
from reviewer_proxy.store.records import Record, Store
from reviewer_proxy.wire import chat


class Trace(NamedTuple):
    group: str
    steps: Sequence[Step]
    #: Whether the run did what the user wanted, where that is known.
    passed: bool | None = None
    backend: str = ""


class _Line(chat.ConversationBody):
    group: str | int | None = None
    passed: bool | None = None


def read_traces(path: Path) -> Iterator[Trace]:
    for place, text in read_lines(path):
        try:
            line = chat.decode(text.encode(), _Line, "the line")
            if (transcript := line.transcript()) is None:
                raise BadInput("the line has no `messages`")
        except BadInput as error:
            raise SetupError(f"{place}: {error}") from None
        yield Trace(place if line.group is None else str(line.group), transcript.steps, line.passed)


def stored_traces(store: Store) -> Iterator[Trace]:
    """What the proxy forwarded in each session, and what model doors were told."""
    for session, records in itertools.groupby(store.every_record(), lambda r: r.review.session):
        forwarded: dict[str, list[Step]] = defaultdict(list)
        for record in records:
            review = record.review
            if review.door == "model" and record.messages:
                told = chat.read_transcript(record.messages)
                yield Trace(session or _opening(told), told.steps, backend=review.backend)
            elif session:
                forwarded[review.backend] += _forwarded(record)
        for backend, steps in forwarded.items():
            yield Trace(session or "", steps, backend=backend)


def _forwarded(record: Record) -> Iterator[Step]:
    review = record.review
    for result in record.results:
        yield Step(review.drafts[review.released or 0].calls[result.position], result.outcome, True)


def _opening(transcript: Transcript) -> str:
    """Tells apart conversations that have no session."""
    first = next((m.text for m in transcript.messages if m.role == "user"), "")
    return hashlib.sha256(first.encode()).hexdigest()[:16]
