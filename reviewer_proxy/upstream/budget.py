"""Stops asking the reviewer model once a day's tokens are spent."""

import time
from typing import TypeVar

import msgspec

from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.store.activity import DAY
from reviewer_proxy.telemetry.events import Event, ModelAsked
from reviewer_proxy.upstream.models import Asker, Question

_T = TypeVar("_T")

ROLES = ["reviewer", "fallback"]


class Budget:
    def __init__(self) -> None:
        self._spent: dict[int, int] = {}

    @property
    def spent(self) -> int:
        return self._spent.get(today(), 0)

    def observe(self, event: Event) -> None:
        if type(event) is ModelAsked and event.role in ROLES:
            self._spent = {today(): self.spent + event.input_tokens + event.output_tokens}

    def take_in(self, day: int, stored: int) -> None:
        """The store's sum counts other processes too, but lags a second behind this one."""
        if day == today():
            self._spent = {day: max(self.spent, stored)}


class Budgeted(msgspec.Struct, frozen=True):
    model: Asker
    budget: Budget
    limit: int

    async def ask(self, question: Question[_T]) -> _T:
        if self.budget.spent >= self.limit:
            raise Unavailable("limits.reviewer_tokens_per_day is spent until midnight UTC")
        return await self.model.ask(question)


def today() -> int:
    return int(time.time() // DAY)
