"""Reviews a proposal, and runs the released draft's calls once its record is safe."""

import time
from collections.abc import Awaitable, Callable

import msgspec

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.domain.record import Result, Review
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.telemetry.events import Answered, Forwarded

#: Sends one call: given the review's id, the draft's index and the call's position in it.
Send = Callable[[str, int, int], Awaitable[Outcome]]


class Executor(msgspec.Struct, frozen=True):
    adviser: Adviser
    #: Whether a rule over earlier calls covers this one.
    reads_history: Callable[[Call], bool]

    async def execute(self, proposal: Proposal, send: Send) -> Review:
        """Raises Unavailable, with nothing run, where the record cannot be written."""
        calls = (call for draft in proposal.drafts for call in draft.calls)
        if proposal.session and any(self._must_queue(call, proposal) for call in calls):
            async with proposal.session.writing:
                return await self._execute(proposal, send)
        return await self._execute(proposal, send)

    async def _execute(self, proposal: Proposal, send: Send) -> Review:
        review = await self.adviser.review(_with_approval(proposal))
        if review.released is None:
            self._answered(proposal)
            return review

        calls = review.drafts[review.released].calls
        begun = 0
        try:
            await self.adviser.secure(review, proposal)
            self._answered(proposal)
            for position in range(len(calls)):
                begun, started, outcome = position + 1, time.perf_counter(), UNKNOWN
                try:
                    outcome = await send(review.id, review.released, position)
                finally:
                    self._finish(proposal, review, position, outcome, time.perf_counter() - started)
        finally:
            for position in range(begun, len(calls)):
                self._finish(proposal, review, position, NOT_SENT, 0.0)
        return review

    def _finish(
        self, proposal: Proposal, review: Review, position: int, outcome: Outcome, seconds: float
    ) -> None:
        result = Result(review.id, position, outcome, time.time(), seconds)
        if review.mode == "enforce" or not self.adviser.store.is_behind:
            self.adviser.store.add_result(result, review.session)
        self.adviser.emit(Forwarded(review.backend, result))
        if proposal.session:
            proposal.session.finish(result)
            self.adviser.sessions.keep(proposal.session)

    def _must_queue(self, call: Call, proposal: Proposal) -> bool:
        if not self.reads_history(call):
            return False
        handling = self.adviser.handling(proposal, call)
        return handling.kind == "write" and handling.mode == "enforce"

    def _answered(self, proposal: Proposal) -> None:
        self.adviser.emit(Answered(proposal.door, time.perf_counter() - proposal.received))


def _with_approval(proposal: Proposal) -> Proposal:
    """Join a call to its approval at a model door. Only a shared session makes that certain."""
    if proposal.session is None or len(proposal.drafts) != 1:
        return proposal
    [draft] = proposal.drafts
    tools = (proposal.catalogue.find(call) for call in draft.calls)
    documented = all(tool and tool.method for tool in tools)
    if approval := proposal.session.approvals.take(draft, proposal.backend, documented=documented):
        return msgspec.structs.replace(
            proposal, approval=approval.verdict, transcript=approval.transcript
        )
    return proposal
