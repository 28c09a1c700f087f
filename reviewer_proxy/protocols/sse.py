"""Server-sent events: split at any byte boundary, with their original bytes kept."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_IDLE_FIELDS = (b":", b"event", b"id", b"retry")
_LARGEST_EVENT = 32 * 2**20


class Splitter:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, piece: bytes) -> Iterator[bytes]:
        """Each whole event, with the blank line that ends it."""
        buffer = self._buffer
        searched = max(0, len(buffer) - 3)
        buffer += piece
        if buffer.find(b"\r", searched) < 0:
            end = buffer.rfind(b"\n\n", searched)
            events = bytes(buffer[: end + 2]).split(b"\n\n")[:-1] if end >= 0 else []
            events = [event + b"\n\n" for event in events]
        else:
            ends = [found.end() for found in _BLANK_LINE.finditer(buffer, searched)]
            events = [bytes(buffer[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
        del buffer[: sum(map(len, events))]
        yield from events
        if len(buffer) > _LARGEST_EVENT:
            raise ValueError(f"an event is larger than {_LARGEST_EVENT} bytes")

    def rest(self) -> bytes:
        return bytes(self._buffer)


def data_of(event: bytes) -> bytes:
    """Raises on a stray line: a lenient client might find a call in it."""
    data = []
    for line in event.splitlines():
        field = line.lstrip(b"\xef\xbb\xbf \t")
        if field.startswith(b"data:"):
            data.append(field[5:])
        elif field and not field.startswith(_IDLE_FIELDS):
            raise ValueError("a line of the stream is not an event field")
    return b"\n".join(data).strip()


def event(data: dict[str, Any], *, named: bool = True) -> bytes:
    name = f"event: {data['type']}\n".encode() if named else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(data))


def with_data(original: bytes, data: bytes) -> bytes:
    """The same event, with its id and name, and other data."""
    fields = [line for line in original.splitlines() if line.startswith(_IDLE_FIELDS)]
    return b"\n".join([*fields, *(b"data: " + line for line in data.splitlines())]) + b"\n\n"
