"""Tells each record's format from its content, and yields the traces of a file."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.evaluate.importers import platforms, records
from reviewer_proxy.evaluate.importers.lines import line_of, read_transcript
from reviewer_proxy.evaluate.importers.messages import is_message
from reviewer_proxy.evaluate.importers.records import Complain, blaming
from reviewer_proxy.evaluate.importers.spans import Span, Spool, conversations
from reviewer_proxy.protocols.llm.exchange import Json

#: Keys under which exports list their records.
_WRAPPERS = ("data", "traces", "trace", "batches", "resourceSpans")
_UNKNOWN = (
    "not a transcript (it has no `messages`), a Langfuse trace with its observations, "
    "or OpenTelemetry spans"
)


def read_file(path: Path, complain: Complain) -> Iterator[Json]:
    with contextlib.closing(Spool()) as spool:
        reader = _Reader(spool, complain)
        for place, value in _gathered(path, complain):
            yield from reader.read(place, value)
        for user, session, spans in spool.sessions():
            for each in conversations(spans):
                with blaming(f"{path}: trace {each.id}", complain):
                    yield line_of(
                        each.messages,
                        list(each.tools.values()) or None,
                        id=each.id,
                        user=user,
                        group=user or session,
                        passed=each.passed,
                        feedback=each.feedback,
                    )


def _gathered(path: Path, complain: Complain) -> Iterator[tuple[str, Any]]:
    """A file with one message on each line is one list of messages."""
    loose: dict[str, Json] = {}
    gathering = path.stat().st_size <= records.MAX_BYTES
    for place, value in records.read_values(path, complain):
        gathering = gathering and not _is_transcript(value)
        if gathering and is_message(value):
            loose[place] = value
        else:
            yield place, value
    yield from [(str(path), list(loose.values()))] if loose and gathering else loose.items()


def _is_transcript(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(is_message, value)) and not any(map(_has_messages, value))
    return _has_messages(value)


def _has_messages(value: Any) -> bool:
    return isinstance(value, dict) and "messages" in value


class _Reader:
    """Yields a transcript at once, and keeps spans until the file ends."""

    def __init__(self, spool: Spool, complain: Complain) -> None:
        self._spool, self._complain = spool, complain

    def read(self, place: str, value: Any) -> Iterator[Json]:
        with blaming(place, self._complain):
            if isinstance(value, dict):
                yield from self._object(place, value)
            elif not isinstance(value, list):
                raise BadInput(_UNKNOWN)
            elif _is_transcript(value):
                yield read_transcript({"messages": value})
            else:
                for number, item in enumerate(value, 1):
                    yield from self.read(f"{place}: record {number}", item)

    def _object(self, place: str, record: Json) -> Iterator[Json]:
        if "messages" in record:
            yield read_transcript(record)
        elif "observations" in record:
            self._spool.add(platforms.read_trace(record | record.get("trace", {})))
            self._keep(f"{place}: observation", record["observations"], platforms.read_observation)
        elif platforms.is_observation(record):
            self._spool.add(platforms.read_observation(record))
        elif "traceID" in record:
            self._keep(f"{place}: span", record["spans"], platforms.read_jaeger)
        elif "scopeSpans" in record or "instrumentationLibrarySpans" in record:
            self._keep(f"{place}: span", platforms.otlp_spans(record), platforms.read_otlp)
        elif key := next((key for key in _WRAPPERS if key in record), None):
            yield from self.read(place, record[key])
        elif is_message(record):
            raise BadInput("a lone message, outside any conversation")
        else:
            raise BadInput(_UNKNOWN)

    def _keep(self, place: str, spans: Iterable[Json], read: Callable[[Json], Span]) -> None:
        for number, span in enumerate(spans, 1):
            with blaming(f"{place} {number}", self._complain):
                if not isinstance(span, dict):
                    raise BadInput("not an object; export the whole trace, not a list of ids")
                self._spool.add(read(span))
