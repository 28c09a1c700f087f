"""A client's history in the form that review reads, converted once however often it is sent."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

import msgspec
from cachetools import LRUCache

from reviewer_proxy.core.conversation import Message, Part, Transcript
from reviewer_proxy.core.outcome import sounds_wrong
from reviewer_proxy.core.strict_json import RawJson
from reviewer_proxy.protocols.review_api import Definition

_CACHE_BYTES = 128 * 2**20
#: A conversation in memory, parsed and encoded again, takes this many times its text.
FOOTPRINT = 4
_OPENING_BYTES = 4096
_MOST_PER_OPENING = 64


class History(msgspec.Struct, frozen=True):
    messages: Sequence[Message] = ()
    #: The messages as JSON, less the brackets: what the store keeps.
    encoded: bytes = b""
    #: Tools that were added along the way.
    tools: Sequence[Definition] = ()
    #: False if some of it is with the provider, where the proxy cannot see it.
    whole: bool = True
    #: Whether some result is an error. Kept here, so that only new results are looked at.
    has_trouble: bool = False

    @classmethod
    def of(
        cls,
        messages: Iterable[Message],
        tools: Iterable[Definition] = (),
        *,
        whole: bool = True,
        encoded: bytes | None = None,
    ) -> "History":
        listed = list(messages)
        has_trouble = any(_is_trouble(m) for m in listed if m.role == "tool")
        encoded = msgspec.json.encode(listed)[1:-1] if encoded is None else encoded
        return cls(listed, encoded, list(tools), whole, has_trouble)

    @property
    def opening(self) -> str:
        """The user's first words."""
        return next((message.text for message in self.messages if message.role == "user"), "")

    def __add__(self, more: "History") -> "History":
        return History(
            [*self.messages, *more.messages],
            b",".join(filter(None, (self.encoded, more.encoded))),
            [*self.tools, *more.tools],
            self.whole and more.whole,
            self.has_trouble or more.has_trouble,
        )

    def transcript(
        self, before: Sequence[Message] = (), after: Sequence[Message] = ()
    ) -> Transcript:
        framed = History.of(before) + self if before else self
        framed = framed + History.of(after) if after else framed
        return Transcript(framed.messages, self.whole, RawJson(b"[%s]" % framed.encoded))


def result_message(
    call_id: str | None, content: str | list[Part] | None, status: object, is_error: object = None
) -> Message:
    """Keeps the status only where it says more than `is_error` does."""
    failed = bool(is_error) or status in ("failed", "error")
    ended = status in ("completed", "success", "failed", "error")
    return Message("tool", content, None, call_id, None, failed or None, None if ended else status)


def _is_trouble(result: Message) -> bool:
    return result.outcome.state != "ok" or sounds_wrong(result.text)


class PrefixCache:
    """Converts a JSON list. Where it extends one seen lately, only the new items are read."""

    def __init__(self, convert: Callable[[bytes], History]) -> None:
        self._convert = convert
        self._by_opening: LRUCache[bytes, list[tuple[bytes, History]]] = LRUCache(
            _CACHE_BYTES, lambda seen: FOOTPRINT * sum(len(data) for data, _ in seen)
        )

    def cache_clear(self) -> None:
        self._by_opening.clear()

    def read(self, data: bytes) -> History:
        if len(data) <= _OPENING_BYTES:
            return self._convert(data)
        opening, others, history = data[:_OPENING_BYTES], [], None
        for earlier, converted in self._by_opening.get(opening, ()):
            items = memoryview(earlier)[:-1]
            if history is None and data.startswith(b",", len(items)) and data.startswith(items):
                history = converted + self._convert(b"[" + data[len(earlier) :])
            else:
                others.append((earlier, converted))
        history = history or self._convert(data)
        with contextlib.suppress(ValueError):  # It is larger than the whole cache.
            self._by_opening[opening] = [(data, history), *others[:_MOST_PER_OPENING]]
        return history
