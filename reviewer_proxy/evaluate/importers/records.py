"""Splits a file into JSON values, whether it is JSON Lines or one document."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from reviewer_proxy.core.errors import BadInput, TooLarge
from reviewer_proxy.protocols.decoding import decode

#: Takes the place of something that cannot be used, and the cause.
OnError = Callable[[str, str], None]

MAX_BYTES = 64 * 2**20
TOO_LARGE = (
    f"one JSON value may take up to {MAX_BYTES >> 20} MiB: export fewer traces to a file, "
    "or put one on each line (`jq -c '.[]'` does that to an array)"
)
_LINES_TO_TELL_BY = 100


@contextlib.contextmanager
def reporting_errors(place: str, on_error: OnError) -> Iterator[None]:
    """One bad record must not cost the others."""
    try:
        yield
    except BadInput as error:
        on_error(place, str(error))
    except KeyError as error:
        on_error(place, f"the key {error} is missing")
    except (TypeError, AttributeError, ValueError, RecursionError) as error:
        on_error(place, f"the record has the wrong shape: {error}")


def read_values(path: Path, on_error: OnError) -> Iterator[tuple[str, Any]]:
    """Each value, after its place."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            is_json_lines = _is_json_lines(file)
            file.seek(0)
            if is_json_lines:
                for number, text in _lines(file):
                    with reporting_errors(f"{path}:{number}", on_error):
                        yield f"{path}:{number}", _parse(text)
            elif path.stat().st_size > MAX_BYTES:
                on_error(str(path), TOO_LARGE)
            else:
                yield from _document(path, file.read(), on_error)
    except OSError as error:
        on_error(str(path), error.strerror or str(error))


def _document(path: Path, text: str, on_error: OnError) -> Iterator[tuple[str, Any]]:
    try:
        yield str(path), _parse(text)
    except BadInput as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        line = text.encode().count(b"\n", 0, int(offset[1])) + 1 if offset else None
        on_error(f"{path}:{line}" if line else str(path), str(error))


def _is_json_lines(file: TextIO) -> bool:
    """In a longer document, a line that parses alone is never first, last, or beside another."""
    parses = itertools.chain([True], (_parses(text) for _, text in _lines(file)), [True])
    return any(map(all, itertools.pairwise(itertools.islice(parses, _LINES_TO_TELL_BY))))


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """A line past the limit is cut short, so that it is never in memory whole."""
    for number, text in enumerate(iter(lambda: file.readline(MAX_BYTES + 1), ""), 1):
        if not text.isspace():
            yield number, text
        while text and not text.endswith("\n"):
            text = file.readline(2**20)


def _parses(text: str) -> bool:
    try:
        _parse(text)
    except BadInput as error:
        return isinstance(error, TooLarge)
    return True


def _parse(text: str) -> Any:
    if len(text) > MAX_BYTES:
        raise TooLarge(TOO_LARGE)
    try:
        return decode(text.encode(), object, "the text")
    except UnicodeEncodeError:
        raise BadInput("not UTF-8 text; save it as UTF-8") from None
