"""Offline use of models: keeps their answers, and can ask for the rest in OpenAI Batch files."""

import contextlib
import dataclasses
import hashlib
import re
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec

from reviewer_proxy.clients.completion import read_reply, reply_body, request_body
from reviewer_proxy.clients.llm import ModelClient, Question, open_model, read_answer
from reviewer_proxy.config.load import read_lines
from reviewer_proxy.config.settings import LlmConfig
from reviewer_proxy.core.errors import SetupError, Unavailable
from reviewer_proxy.telemetry.events import Emit, ignore

# The Batch API's limits for one file, which must also name one model only.
_MOST_REQUESTS = 50_000
_MOST_BYTES = 200 * 10**6
_OURS = re.compile(r"requests-\d+\.jsonl")
_T = TypeVar("_T")
_Ask = Callable[[], Awaitable[bytes]]

_KEEP = "INSERT OR REPLACE INTO answers VALUES (?, ?)"


class _BatchResponse(msgspec.Struct):
    body: msgspec.Raw = msgspec.Raw(b"null")
    status_code: int = 200


class _Output(msgspec.Struct):
    custom_id: str
    response: _BatchResponse | None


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


class Cache:
    def __init__(self, database: sqlite3.Connection, requests: RequestFiles | None) -> None:
        self._database = database
        #: With these, no model is asked: what is lacking goes into them.
        self.requests = requests
        #: How many kept answers were of no use, and so were asked for again.
        self.unusable = 0

    @property
    def is_waiting(self) -> bool:
        """Whether some work could not be done for want of an answer from a batch."""
        return bool(self.requests and self.requests.counts)

    def take_in(self, path: Path) -> tuple[int, int]:
        """Returns how many of an output file's requests were answered, and how many failed."""
        answered = failed = 0
        with self._database:
            for key, reply in read_answers(path):
                if reply is None:
                    failed += 1
                else:
                    answered += self._database.execute(_KEEP, (key, reply)).rowcount
        return answered, failed

    async def answer(self, body: dict[str, Any], read: Callable[[bytes], _T], ask: _Ask) -> _T:
        """For a Chat Completions request. `read` raises Unavailable for a useless reply."""
        # A hash says nothing of a request's label or place to whoever answers it.
        key = hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()[:32]
        kept = self._database.execute("SELECT reply FROM answers WHERE key = ?", (key,)).fetchone()
        if kept:
            with contextlib.suppress(Unavailable):
                return read(kept[0])
            self.unusable += 1
        if self.requests:
            self.requests.add(key, body)
            raise Unavailable("its request waits in a batch file")
        reply = await ask()
        answer = read(reply)
        with self._database:
            self._database.execute(_KEEP, (key, reply))
        return answer


@contextlib.contextmanager
def open_cache(folder: Path, *, batch: bool) -> Iterator[Cache]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It will hold conversations.
        database = sqlite3.connect(folder / "answers.db")
        database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, reply BLOB)")
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"cannot keep answers in {folder}: {error}") from None
    with contextlib.closing(database), contextlib.closing(RequestFiles(folder)) as requests:
        yield Cache(database, requests if batch else None)
        if batch:
            requests.remove_stale()


class OfflineModel(NamedTuple):
    """A model as offline commands use it: through the cache, if there is one."""

    settings: LlmConfig
    cache: Cache | None
    #: None where the cache writes batch files, which need no key.
    live: ModelClient | None

    async def ask(self, question: Question[_T]) -> _T:
        structured = self.settings.structured_output
        body = request_body(self.settings, question.prompt, question.schema if structured else None)

        def checked(answer: Any) -> Any:
            question.read(answer)
            return answer

        async def ask_live() -> bytes:
            assert self.live
            return reply_body(await self.live.ask(dataclasses.replace(question, read=checked)))

        def read(reply: bytes) -> _T:
            return read_answer(read_reply(reply), question, structured=structured)

        return await self._answer(body, read, ask_live)

    async def complete(self, request: dict[str, Any], read: Callable[[bytes], _T]) -> _T:
        """For an agent's whole request. Raises Unavailable, as `read` should for a bad reply."""
        body = request | {"model": self.settings.model} | self.settings.options

        async def ask_live() -> bytes:
            assert self.live
            return await self.live.post(body)

        return await self._answer(body, read, ask_live)

    async def _answer(self, body: dict[str, Any], read: Callable[[bytes], _T], ask: _Ask) -> _T:
        return await self.cache.answer(body, read, ask) if self.cache else read(await ask())


async def open_offline(
    settings: LlmConfig,
    role: str,
    cache: Cache | None,
    stack: contextlib.AsyncExitStack,
    emit: Emit = ignore,
) -> OfflineModel:
    live = None if cache and cache.requests else await open_model(settings, role, emit, stack)
    return OfflineModel(settings, cache, live)
