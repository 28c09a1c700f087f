"""Rejects a call that already failed or was rejected, when nothing has changed since."""

import time

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.outcome import POLL_SECONDS
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import TOO_SOON, feedback
from reviewer_proxy.reviewers.check import Check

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
        failures = conversation.recent_failures
        failure = failures.get((context.backend, call.fingerprint)) if failures else None
        if failure and time.time() < failure.until and failure.mark == conversation.transcript.mark:
            if failure.verdict:
                return self._again(failure.verdict)
            return self.revise(TOO_SOON if failure.until - time.time() <= POLL_SECONDS else _FAILED)
        return self.revise(_FAILED) if _failed_in_transcript(call, conversation) else None

    def _again(self, earlier: Verdict) -> Verdict:
        if earlier.reviewer == self.name:
            return earlier
        text = feedback("This same call was already rejected", earlier.feedback)
        return Verdict(earlier.decision, self.name, earlier.risk, text)


def _failed_in_transcript(call: Call, conversation: Conversation) -> bool:
    if call.method and conversation.observed:
        return False  # What the proxy saw itself is more reliable, and is in `recent_failures`.
    for step in conversation.transcript.steps_backwards(since_user=True):
        if not step.outcome.is_refusal:
            return False
        if step.call.name == call.name and step.call.arguments == call.arguments:
            return True
    return False
