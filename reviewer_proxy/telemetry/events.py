"""What the proxy reports about itself. Each event goes to every hook."""

import asyncio
from collections.abc import Callable, Sequence

import msgspec

from reviewer_proxy.core.outcome import Receipt
from reviewer_proxy.core.record import Result, Review
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.telemetry.tracing import trace_headers


class Reviewed(msgspec.Struct, frozen=True):
    review: Review
    verdict: Verdict
    tool: str
    trace: dict[str, str] = msgspec.field(default_factory=trace_headers)


class Answered(msgspec.Struct, frozen=True):
    """The agent got its verdict, or its call left for the backend, this long after asking."""

    door: str
    added_seconds: float


class Forwarded(msgspec.Struct, frozen=True):
    backend: str
    result: Result


class Inspected(msgspec.Struct, frozen=True):
    """A result that earned a receipt, or that fixed the one before it."""

    tool: str
    receipt: Receipt | None
    #: Whether the agent was given the receipt.
    shown: bool
    recovered: bool


class ModelAsked(msgspec.Struct, frozen=True):
    role: str
    #: Why there was no usable answer, or "".
    failure: str = ""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


Event = Reviewed | Answered | Forwarded | Inspected | ModelAsked
Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The hook for offline commands, which keep no metrics."""


class Dispatch:
    """No agent waits for a hook, and a hook that runs many times in a row costs far less."""

    def __init__(self, hooks: Sequence[Emit]) -> None:
        self._hooks = hooks
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []

    def emit(self, event: Event) -> None:
        if not self._events:
            self._loop.call_soon(self.flush)
        self._events.append(event)

    def flush(self) -> None:
        events, self._events = self._events, []
        for hook in self._hooks:
            for event in events:
                hook(event)
