"""Keeps models' answers between runs of an offline command, and lists those that it lacks."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from reviewer_proxy.domain.errors import SetupError, Unavailable
from reviewer_proxy.upstream.batch_files import RequestFiles, read_answers

_T = TypeVar("_T")

_KEEP = "INSERT OR REPLACE INTO answers VALUES (?, ?)"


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

    async def answer(
        self, body: dict[str, Any], read: Callable[[bytes], _T], ask: Callable[[], Awaitable[bytes]]
    ) -> _T:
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
