"""What the proxy knows of one conversation. It follows from the records, so it can be rebuilt."""

import asyncio
from collections import deque
from collections.abc import Iterable

import msgspec

from reviewer_proxy.domain.calls import Draft, calls_in
from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.domain.conversation import (
    NO_TRANSCRIPT,
    Conversation,
    Setback,
    Step,
    Transcript,
)
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.outcome import MEMORY_SECONDS, UNKNOWN
from reviewer_proxy.domain.record import CLIENT_RUNS, Door, Result, Review
from reviewer_proxy.domain.verdict import APPROVAL, Verdict
from reviewer_proxy.flows.approvals import Approvals
from reviewer_proxy.flows.turns import Turn, outlines
from reviewer_proxy.wire.models.history import FOOTPRINT

_OVERHEAD_BYTES = 2048
_MOST_OPEN_TURNS = 32


class Session:
    def __init__(self, session_id: str) -> None:
        self.id = session_id
        #: Whether the store may hold more of it, and could not be asked or has not been yet.
        self.is_stale = True
        #: The ids of its reviews, the keys of its results, and the revision of what was supplied.
        self.noted: set[str] = set()
        self.finished: set[tuple[str, int]] = set()
        self.revision = ""
        self.user: str | None = None
        self.transcript = NO_TRANSCRIPT
        self.catalogue = NO_CATALOGUE
        #: Held by a write under a rule that reads history, from its review to its result.
        self.writing = asyncio.Lock()
        self.approvals = Approvals()
        #: The call that finished last.
        self.latest: Step | None = None
        #: Calls released to a client, which may have run them without us.
        self._advised: list[Step] = []
        self._steps: dict[tuple[str, int], Step] = {}
        self._origins: dict[str, tuple[str, int]] = {}
        self._setbacks: dict[tuple[str, bytes], Setback] = {}
        self._turns = deque[Turn](maxlen=_MOST_OPEN_TURNS)
        self._held_bytes = _OVERHEAD_BYTES

    @property
    def size(self) -> int:
        source = self.transcript.source
        texts = self.approvals.size + (len(source.data) if source else 0)
        return self._held_bytes + FOOTPRINT * texts

    @property
    def uses_a_tool_door(self) -> bool:
        return bool(self._steps or self._turns)

    def conversation(self, transcript: Transcript | None, door: Door) -> Conversation:
        """A snapshot, since a review may outlast the calls that follow it."""
        transcript = transcript or self.transcript
        seen = Conversation(transcript, tuple(self._steps.values()), self._setbacks.copy())
        if door not in CLIENT_RUNS or (transcript.messages and transcript.whole):
            return seen
        # With no messages to say what became of them, rules must allow that they ran.
        unheard = (step for step in self._advised if not seen.saw(step.call))
        return msgspec.structs.replace(seen, observed=(*self._steps.values(), *unheard))

    def open_turn(self, review: Review) -> Turn | None:
        since = review.created_at - MEMORY_SECONDS
        turns = [e for e in self._turns if e.backend == review.backend and e.rejected_at > since]
        calls = outlines(review) if turns else []
        return next((turn for turn in reversed(turns) if turn.is_retried_by(calls)), None)

    def refuse_if_stale(self) -> None:
        if self.is_stale:
            raise Unavailable("the session cannot be read from the store")

    def replay(self, reviews: Iterable[Review], results: Iterable[Result]) -> None:
        """Take in stored records in the order of their events, less those that are known."""
        events: list[tuple[float, Review | Result]] = [(r.decided_at, r) for r in reviews]
        begun = {each.id: moment for moment, each in events if isinstance(each, Review)}
        events += [(max(r.finished_at, begun.get(r.review_id, 0)), r) for r in results]
        for _, event in sorted(events, key=lambda each: each[0]):
            if isinstance(event, Review):
                self.note(event)
            else:
                self.finish(event)

    def note(self, review: Review, transcript: Transcript | None = None) -> None:
        if review.id in self.noted:
            return
        self.noted.add(review.id)
        self.approvals.note(review, transcript)
        self.user = review.user or self.user
        self._held_bytes += sum(
            _OVERHEAD_BYTES + len(call.exact) for call in calls_in(review.drafts)
        )
        if review.released is not None:
            self._note_release(review, review.drafts[review.released])
        elif review.verdict and review.verdict.rejects and review.verdict.reviewer != APPROVAL:
            self._note_rejection(review, review.verdict)

    def finish(self, result: Result) -> None:
        key, outcome = (result.review_id, result.position), result.outcome
        if key in self.finished or key not in self._steps:
            return
        self.finished.add(key)
        call = self._steps[key].call
        self._steps[key] = self.latest = Step(call, outcome, seen=True)
        self._held_bytes += len(outcome.text or "")
        if not outcome.has_failed:
            self._setbacks.clear()
        elif outcome.futile_seconds:
            until = result.finished_at + outcome.futile_seconds
            backend, mark = self._origins[result.review_id]
            self._setbacks[backend, call.fingerprint] = Setback(None, until, mark)

    def _note_release(self, review: Review, draft: Draft) -> None:
        self._end_turn(review)
        if review.door in CLIENT_RUNS:
            self._advised += [Step(call, UNKNOWN) for call in draft.calls]
            self._setbacks.clear()  # The client runs it, and we will not hear what it changed.
            return
        self._origins[review.id] = review.backend, review.mark
        for position, call in enumerate(draft.calls):
            self._steps[review.id, position] = Step(call, UNKNOWN, seen=True)

    def _note_rejection(self, review: Review, overall: Verdict) -> None:
        until, earlier = review.decided_at + MEMORY_SECONDS, self._end_turn(review)
        if not review.last_round and (turn := Turn.after(review, earlier)):
            self._turns.append(turn)

        verdicts = review.verdicts if len(review.drafts) > 1 else (overall,)
        for draft, verdict in zip(review.drafts, verdicts, strict=True):
            # In a draft of several calls, there is no telling which one was at fault.
            if verdict and verdict.rejects and len(draft.calls) == 1:
                which = review.backend, draft.calls[0].fingerprint
                repeated = verdict.reviewer == "repeats" and self._setbacks.get(which)
                self._setbacks[which] = Setback(
                    verdict, repeated.until if repeated else until, review.mark
                )

    def _end_turn(self, review: Review) -> Turn | None:
        if turn := next((each for each in self._turns if each.id == review.retry_of), None):
            self._turns.remove(turn)
        return turn
