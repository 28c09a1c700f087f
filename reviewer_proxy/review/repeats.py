"""Rejects a call that already failed or was rejected, when nothing has changed since."""

import time

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import Conversation
from reviewer_proxy.domain.outcome import POLL_SECONDS
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.domain.verdict import Verdict
from reviewer_proxy.knowledge.feedback import TOO_SOON, feedback
from reviewer_proxy.review.check import Check

_FAILED = feedback(
    "This same call already failed, and nothing has changed since",
    "Read that error, then change the arguments, use another tool, or tell the user.",
)


class RepeatCheck(Check):
    name = "repeats"

    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        if before:
            return None  # The calls ahead of it may be what makes it work this time.
        conversation = context.conversation
        setbacks = conversation.setbacks
        setback = setbacks.get((context.backend, call.fingerprint)) if setbacks else None
        if setback and time.time() < setback.until and setback.mark == conversation.transcript.mark:
            if setback.verdict:
                return self._again(setback.verdict)
            return self.revise(TOO_SOON if setback.until - time.time() <= POLL_SECONDS else _FAILED)
        return self.revise(_FAILED) if _failed_in_transcript(call, conversation) else None

    def _again(self, earlier: Verdict) -> Verdict:
        if earlier.reviewer == self.name:
            return earlier
        text = feedback("This same call was already rejected", earlier.feedback)
        return Verdict(earlier.decision, self.name, earlier.risk, text)


def _failed_in_transcript(call: Call, conversation: Conversation) -> bool:
    if call.method and conversation.observed:
        return False  # The proxy knows better: what it saw at this door is in the setbacks.
    for step in conversation.transcript.steps_backwards(since_user=True):
        if not step.outcome.is_refusal:
            return False
        if step.call.name == call.name and step.call.arguments == call.arguments:
            return True
    return False
