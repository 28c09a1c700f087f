"""What is kept of each review, and the labels put on it."""

import random
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call, Draft, calls_in
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.reviewer import Mode, StrategyName
from reviewer_proxy.core.secrets.masker import mask_text
from reviewer_proxy.core.verdict import SHADOW, Decision, Verdict

Door = Literal["tools", "execute", "review", "model", "mcp", "hook"]
Source = Literal["human", "dataset", "outcome", "judge"]

#: At these the proxy only advises, and the client runs the call.
CLIENT_RUNS: tuple[Door, ...] = ("review", "model", "hook")
_LONGEST_TOOL = 100


class ListedVerdict(NamedTuple):
    """A verdict as lists and counters show it. `held` is shadow mode's: a person would be asked."""

    decision: Decision | Literal["held"]
    reviewer: str
    risk: float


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
    #: The review that counts in its place, where the proxy saw the same call twice.
    duplicate_of: str | None = None
    round: int = 1
    #: The name of the agent's key, and the id of the W3C trace that the request was part of.
    caller: str = ""
    trace: str = ""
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
    #: How long it took, and besides that how long it waited for a person.
    seconds: float = 0.0
    held_seconds: float = 0.0
    #: Whether the agent was told that it had used up its rounds.
    last_round: bool = False
    #: How many messages the conversation had, and the receipts that a model proxy added to it.
    heard: int = 0
    receipts: Mapping[int, str] = {}
    #: What `ask_if` rules put to a person, or in shadow mode would have.
    question: str = ""
    #: For each draft, where some were blocked or held: the digest by which a person can allow it.
    seals: tuple[str, ...] = ()
    #: At a model proxy, the digests of the calls approved. At a tool proxy, the approvals used up.
    grants: tuple[str, ...] = ()
    spends: tuple[str, ...] = ()
    #: Whether its client, which runs the calls itself, says what came of them.
    reports_results: bool = False

    @property
    def decided_at(self) -> float:
        """When the agent got its answer, which in shadow mode is at once."""
        return self.created_at + (0 if self.mode == "shadow" else self.seconds + self.held_seconds)

    @property
    def told(self) -> Verdict:
        """What the agent hears. While a shadow review is under way, that is an approval."""
        return self.verdict or SHADOW

    @property
    def arrived_at(self) -> float:
        return time_of(self.id)

    @property
    def is_lone(self) -> bool:
        """Whether a correction could come only as another request, with no session to tie it to."""
        return self.session is None and self.door != "model" and len(self.drafts) == 1

    @property
    def lasting_session(self) -> str | None:
        """Its session, unless that is only an MCP connection, which a restart would end."""
        is_connection = self.door == "mcp" and str(self.session).startswith(f"mcp:{self.backend}:")
        return None if is_connection else self.session

    @property
    def listed_verdict(self) -> ListedVerdict | None:
        """A reply in text corrects no call, so the rejection that led to it stands."""
        verdict, choice = self.verdict, self.choice
        if verdict is None:
            return None
        if choice is not None and self.first_rejected and not self.drafts[choice].calls:
            rejections = (each for each in self.verdicts if each and each.rejects)
            verdict = min(rejections, key=lambda each: each.decision != "deny")
        elif self.question and self.mode == "shadow" and verdict.approves:
            return ListedVerdict("held", "rules", verdict.risk)
        return ListedVerdict(verdict.decision, verdict.reviewer, verdict.risk)

    @property
    def status(self) -> str:
        """Its listed decision, but `corrected` where a later draft's calls were approved."""
        decision = listed.decision if (listed := self.listed_verdict) else "pending"
        return "corrected" if decision == "approve" and self.first_rejected else decision

    @property
    def first_rejected(self) -> bool:
        first = self.verdicts[0] if self.verdicts else None
        return bool(first and first.rejects)

    @property
    def first_call(self) -> Call | None:
        return next(iter(calls_in(self.drafts)), None)

    @property
    def tool(self) -> str:
        call = self.first_call
        return _listed_name(call.full_name[: 2 * _LONGEST_TOOL]) if call else ""

    def may_be_retried_by(self, later: "Review") -> bool:
        is_blocked = self.mode == "enforce" and self.status in ("revise", "deny")
        return is_blocked and self.id < later.id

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
    author: str = ""


@lru_cache(maxsize=1024)
def _listed_name(name: str) -> str:
    """With no document a tool is named by its path, which may hold a secret."""
    return mask_text(name)[:_LONGEST_TOOL]


def new_id() -> str:
    """Ordered by time, so that the store's indexes grow at one end."""
    return f"{time.time_ns() // 1000:014x}{random.getrandbits(64):016x}"


def first_id_at(moment: float) -> str:
    """Sorts before every id made since then."""
    return f"{max(0, int(moment * 1e6)):014x}"


def time_of(review_id: str) -> float:
    return int(review_id[:14], 16) / 1e6
