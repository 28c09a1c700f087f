"""What is kept of each review, and the labels put on it."""

import random
import time
from typing import Literal

import msgspec

from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.domain.reviewer import Mode, StrategyName
from reviewer_proxy.domain.verdict import Verdict

Door = Literal["tools", "execute", "review", "model", "mcp", "hook"]
Source = Literal["human", "dataset", "outcome", "judge"]


class Review(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    created_at: float
    door: Door
    backend: str
    session: str | None
    user: str | None = None
    mode: Mode
    strategy: StrategyName
    bundle: str
    drafts: tuple[Draft, ...]
    #: The ids of the memories and skills that the reviewer model was given.
    lessons: tuple[str, ...] = ()
    #: The review that opened this turn, where this one is a retry.
    retry_of: str | None = None
    round: int = 1
    #: None while a shadow review is under way.
    verdict: Verdict | None = None
    verdicts: tuple[Verdict | None, ...] = ()
    #: The draft released, or in shadow mode the one that would have been.
    choice: int | None = None
    #: Whether the chosen draft makes the same calls as the turn's first.
    unchanged: bool = False
    #: The transcript's mark, kept for calls in a session so that repeats survive a restart.
    mark: int = 0
    #: False where the client said that it left messages out.
    whole: bool = True
    seconds: float = 0.0

    @property
    def turn(self) -> str:
        return self.retry_of or self.id

    @property
    def released(self) -> int | None:
        if self.mode == "shadow" and self.drafts:
            return 0
        return self.choice


class Result(msgspec.Struct, frozen=True):
    """What came of one call of a released draft."""

    review_id: str
    position: int
    outcome: Outcome
    finished_at: float
    seconds: float


class Label(msgspec.Struct, frozen=True):
    review_id: str
    candidate: int
    source: Source
    correct: bool
    #: How many turns this one stands for, where it was drawn as a sample.
    weight: float = 1.0
    note: str = ""


def new_id() -> str:
    """Ordered by time, so that the store's indexes grow at one end."""
    return f"{time.time_ns() // 1000:014x}{random.getrandbits(64):016x}"
