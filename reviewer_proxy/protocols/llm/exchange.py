"""What the three model APIs have in common, as the model proxy sees them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import Message, Part, Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.protocols import sse
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm.history import History
from reviewer_proxy.protocols.llm.notes import DIRECT, Note, TurnForm, caller_of

Json = dict[str, Any]


class BrokenReply(Exception):
    """The provider's reply cannot be read, so none of its calls may be released."""


class StreamError(Exception):
    """The provider ended its stream with this error event."""

    def __init__(self, event: bytes) -> None:
        self.event = event


class Attempt(msgspec.Struct, frozen=True):
    """One draft, in its API's own form too."""

    draft: Draft
    #: A choice, content blocks or output items.
    output: list[Json]
    #: What surrounds the output.
    envelope: Json
    #: Of a stream: what the client has not been sent, and how much it has.
    held: Sequence[Json] = ()
    sent: int = 0
    #: Which choice it is, where the client asked for several.
    index: int = 0
    #: Of a sample: the events that would have been streamed, for the client if it wins.
    preface: bytes = b""

    def unseen_sources(self) -> list[Message]:
        """Marks calls made by code that runs at the provider, from values that we never see."""
        callers = map(caller_of, self.output)
        return [Message("assistant", [Part(caller)]) for caller in callers if caller != DIRECT]


NO_ATTEMPT = Attempt(Draft(()), [], {})


class Reply(msgspec.Struct, frozen=True):
    attempts: list[Attempt]
    usage: Json
    #: The unsent bytes as they came, or None where a client would misread them.
    raw: bytes | None


class Rejected(NamedTuple):
    attempt: Attempt
    #: What to tell the model of each call.
    reports: list[str]
    #: For each call, where the attempt is to be described and not shown.
    notes: Sequence[Note] = ()


class Ending(NamedTuple):
    """How one choice ends: with this attempt, or, in its place, with an explanation."""

    attempt: Attempt
    explanation: str = ""
    #: Whether the model had been shown feedback that the client never sees.
    retried: bool = False


class StreamReader(ABC):
    """Sorts a stream's events into those that the client may have now and those that wait."""

    def __init__(self) -> None:
        #: Whether there is text or reasoning for the client, and not just a preamble.
        self.spoke = False
        self._done = False
        self._splitter = sse.Splitter()
        self._live: list[bytes] = []
        self._held: list[bytes] = []

    def feed(self, piece: bytes) -> None:
        with reading:
            for event in self._splitter.feed(piece):
                self._sort(event)

    def drain(self) -> bytes:
        live, self._live = self._live, []
        return b"".join(live)

    def finish(self) -> Reply:
        with reading:
            if rest := self._splitter.rest():
                self._sort(rest)
            return self._reply()

    def _sort(self, event: bytes) -> None:
        data = sse.data_of(event)
        if data == b"[DONE]":  # Compatible servers end the other APIs' streams with it too.
            self._done = True
            self._held.append(event)
        elif data:
            self._take(event, decode(data, Json, "an event"))
        else:
            (self._held or self._live).append(event)

    @abstractmethod
    def _take(self, event: bytes, body: Json) -> None: ...

    @abstractmethod
    def _reply(self) -> Reply: ...


class Exchange(ABC):
    """One request from a client. Its fields stay bytes until review needs them."""

    keep_alive = b": reviewing\n\n"
    form: TurnForm

    def __init__(self, body: bytes) -> None:
        #: What goes to the provider first.
        self.body = body
        self._fields = decode(body, dict[str, Raw])
        #: Fields as the provider gets them, where the proxy has added to the client's own.
        self._amended: dict[str, Raw] = {}

    def get(self, name: str) -> Any:
        return decode(bytes(self._fields[name]), object) if name in self._fields else None

    def raw(self, name: str) -> bytes:
        """A list's bytes."""
        value = bytes(self._fields.get(name, b"null"))
        return b"[]" if value == b"null" else value

    def outgoing(self, name: str) -> bytes:
        return bytes(self._amended[name]) if name in self._amended else self.raw(name)

    def amend(self, name: str, value: Any) -> None:
        """Changes what goes to the provider. Review still reads what the client sent."""
        self._amended[name] = Raw(msgspec.json.encode(value))
        self.body = self.patched()

    def patched(self, **changes: Any) -> bytes:
        """The request with these fields changed, or removed by None. The rest keep their bytes."""
        fields = self._fields | self._amended | changes
        return msgspec.json.encode({k: v for k, v in fields.items() if v is not None})

    def extended(self, name: str, items: list[Json]) -> Raw:
        """A list field with items appended, so that its prefix still hits the provider's cache."""
        start, more = self.outgoing(name)[:-1], msgspec.json.encode(items)[1:]
        return Raw(start + (b"," if items and start[1:].strip() else b"") + more)

    def annotate(self, notes: Mapping[int, Note]) -> None:
        if (given := self.outgoing(self.form.field)).startswith(b"["):
            originals = decode(given, list[Raw])
            noted = self.form.noted(decode(given, list[Json]), notes)
            items = [originals[each] if isinstance(each, int) else each for each in noted]
            self.amend(self.form.field, items)

    def as_told(self, turn: list[Json], rejected: Rejected) -> list[Json]:
        """A rejected attempt and its answers, described if that is wanted and can be done."""
        notes = dict(enumerate(rejected.notes, -len(rejected.notes)))
        return [turn[i] if isinstance(i, int) else i for i in self.form.noted(turn, notes)]

    @cached_property
    def history(self) -> History:
        """The provider understood it. If we cannot, review goes on as without one."""
        try:
            with reading:
                return self._read_history()
        except BrokenReply:
            return History(whole=False)

    def read(self, body: bytes) -> Reply:
        with reading:
            reply = decode(body, Json, "it")
            attempts = self._attempts(reply, body)
            if not attempts and not reply.get("error") and reply.get("choices") != []:
                raise ValueError("it is not a reply of this API")
            return Reply(attempts, reply.get("usage") or {}, body)

    def sample(self, temperature: float | None) -> bytes:
        """The request for one more draft."""
        return self.patched(n=None, **({} if temperature is None else {"temperature": temperature}))

    @staticmethod
    def error(status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def refusal(self) -> str:
        """Why this request's calls could not be held, or ""."""
        return ""

    def can_follow(self, attempt: Attempt) -> bool:
        """Whether the client can still be given something else in this attempt's place."""
        return True

    @property
    def can_sample(self) -> bool:
        return True

    @property
    @abstractmethod
    def forces_call(self) -> bool: ...

    @property
    @abstractmethod
    def takes_temperature(self) -> bool: ...

    @abstractmethod
    def is_finished(self, attempt: Attempt) -> bool:
        """False for a draft that failed or was cut off."""

    @abstractmethod
    def brief(self, text: str) -> None:
        """Adds to the end of the system prompt."""

    @abstractmethod
    def call_ids(self, attempt: Attempt) -> list[str]: ...

    @abstractmethod
    def transcript(self, first: Attempt) -> Transcript: ...

    @abstractmethod
    def toolset(self, first: Attempt) -> ToolSet: ...

    @abstractmethod
    def stream_reader(self, after: Attempt | None = None) -> StreamReader:
        """With `after`, one whose events continue the stream that gave that attempt."""

    @abstractmethod
    def retry(self, rejected: Sequence[Rejected]) -> bytes:
        """The request that tells the model of its rejected attempts."""

    @abstractmethod
    def whole(self, first: Reply, endings: Sequence[Ending], usage: Json) -> Json:
        """The reply for a client that did not ask for a stream."""

    @abstractmethod
    def tail(self, first: Reply, endings: Sequence[Ending], usage: Json) -> bytes:
        """The events that end the client's stream."""

    @abstractmethod
    def error_event(self, error: Json) -> bytes: ...

    @abstractmethod
    def _read_history(self) -> History: ...

    @abstractmethod
    def _attempts(self, reply: Json, body: bytes) -> list[Attempt]: ...


class Reading:
    """Replies are read as plain JSON, so any surprise in their shape surfaces as one of these."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (AttributeError, LookupError, TypeError, RecursionError)):
            raise BrokenReply("it does not have the shape that this API defines") from None
        if isinstance(error, (BadInput, ValueError, msgspec.DecodeError)):
            raise BrokenReply(str(error)) from None


reading = Reading()


def add_usage(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: add_usage(one.get(key), other.get(key)) for key in one | other}
    if type(one) in (int, float) and type(other) in (int, float):
        return one + other
    if isinstance(one, list) and isinstance(other, list):
        return one + other
    return one if other is None else other


def json_text(value: Any) -> str:
    """Arguments as text. Some servers send an object where the API says text."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
