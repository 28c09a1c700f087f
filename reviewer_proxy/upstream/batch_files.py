"""OpenAI Batch files: requests out, answers in."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from reviewer_proxy.config.load import read_lines
from reviewer_proxy.domain.errors import SetupError

# The Batch API's limits for one file, which must also name one model only.
_MOST_REQUESTS = 50_000
_MOST_BYTES = 200 * 10**6
_OURS = re.compile(r"requests-\d+\.jsonl")


class _Response(msgspec.Struct):
    body: msgspec.Raw = msgspec.Raw(b"null")
    status_code: int = 200


class _Output(msgspec.Struct):
    custom_id: str
    response: _Response | None


class RequestFiles:
    """Writes requests-1.jsonl and so on, in place of those that an earlier run left."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys: set[str] = set()
        self._open: dict[str, tuple[Path, BinaryIO]] = {}
        #: How many requests each file holds.
        self.counts: dict[Path, int] = {}

    def add(self, key: str, body: dict[str, Any]) -> None:
        if key in self._keys:
            return
        self._keys.add(key)
        request = {"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}
        line = msgspec.json.encode(request) + b"\n"
        path, file = self._file_with_room(body["model"], len(line))
        file.write(line)
        self.counts[path] += 1

    def close(self) -> None:
        for _, file in self._open.values():
            file.close()

    def remove_stale(self) -> None:
        for path in self._folder.iterdir():
            if _OURS.fullmatch(path.name) and path not in self.counts:
                path.unlink()

    def _file_with_room(self, model: str, size: int) -> tuple[Path, BinaryIO]:
        if model in self._open:
            path, file = self._open[model]
            if self.counts[path] < _MOST_REQUESTS and file.tell() + size <= _MOST_BYTES:
                return path, file
            file.close()
        path = self._folder / f"requests-{len(self.counts) + 1}.jsonl"
        self._open[model], self.counts[path] = (path, path.open("wb")), 0
        return self._open[model]


def read_answers(path: Path) -> Iterator[tuple[str, bytes | None]]:
    """Each request's id and reply, or None where the request failed."""
    for place, line in read_lines(path):
        try:
            output = msgspec.json.decode(line, type=_Output)
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{place}: not a line of a Batch output file: {error}") from None
        response = output.response
        answered = response is not None and response.status_code == 200
        yield output.custom_id, bytes(response.body) if response and answered else None
