"""Hands events to their hooks once the requests at hand have been dealt with."""

import asyncio
from collections.abc import Sequence

from reviewer_proxy.telemetry.events import Emit, Event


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
