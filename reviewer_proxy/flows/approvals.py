"""Calls approved at a model door, waiting to arrive at a tool door in the same session."""

import time
from typing import NamedTuple

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.conversation import Transcript
from reviewer_proxy.domain.outcome import MEMORY_SECONDS
from reviewer_proxy.domain.record import Review
from reviewer_proxy.domain.verdict import Verdict

_MOST_WAITING = 256


class Approval(NamedTuple):
    key: bytes
    verdict: Verdict
    transcript: Transcript
    until: float


class Approvals:
    def __init__(self) -> None:
        self._waiting: list[Approval] = []

    @property
    def size(self) -> int:
        sources = {each.transcript.source for each in self._waiting}
        return sum(len(source.data) for source in sources if source)

    def grant(self, review: Review, transcript: Transcript, *, alternative: bool) -> None:
        """An `alternative` is a further choice of one reply, of which the client takes one."""
        if review.choice is None or not (review.verdict and review.verdict.approves):
            return
        until = time.time() + MEMORY_SECONDS
        calls = review.drafts[review.choice].calls
        known = {each.key for each in self._waiting if alternative}
        keys = (key for call in calls if (key := _key(call, call.namespace)) not in known)
        granted = [Approval(key, review.verdict, transcript, until) for key in keys]
        self._waiting = [*self._unexpired(), *granted][-_MOST_WAITING:]

    def take(self, draft: Draft, backend: str, *, documented: bool) -> Approval | None:
        """Use up one approval for each of the draft's calls, or none at all."""
        waiting, taken = self._unexpired(), None
        for call in draft.calls if waiting else ():
            # Without a document, `DELETE /order` has the same name as the look-up `order`.
            if call.unclear or not (documented or call.method in ("", "GET", "POST")):
                return None
            keys = (_key(call, ""), _key(call, backend))
            found = next((n for n, each in enumerate(waiting) if each.key in keys), None)
            if found is None:
                return None
            taken = waiting.pop(found)
        self._waiting = waiting
        return taken

    def _unexpired(self) -> list[Approval]:
        now = time.time()
        return [each for each in self._waiting if each.until > now]


def _key(call: Call, namespace: str) -> bytes:
    """The tool and its exact arguments, however they travel."""
    return msgspec.structs.replace(call, method="", namespace=namespace, variant="").fingerprint
