"""Calls approved at a model proxy, waiting to arrive at a tool proxy in the same session."""

import contextlib
import time
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.errors import NotFound, Unavailable
from reviewer_proxy.core.outcome import MEMORY_SECONDS
from reviewer_proxy.core.record import Review
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.protocols.review_api import read_transcript
from reviewer_proxy.store.claims import claim
from reviewer_proxy.store.reading import messages_of
from reviewer_proxy.store.records import Store

_MOST_WAITING = 256
# Well past an approval's own life, whatever the replicas' clocks say.
_CLAIM_SECONDS = 10 * MEMORY_SECONDS


class ModelApproval(NamedTuple):
    id: str
    review_id: str
    key: str
    verdict: Verdict
    #: None where another process approved it, so that only the store has the conversation.
    transcript: Transcript | None
    until: float


class ModelApprovals:
    def __init__(self) -> None:
        self._waiting: list[ModelApproval] = []

    @property
    def size(self) -> int:
        sources = {each.transcript.source for each in self._waiting if each.transcript}
        return sum(len(source.data) for source in sources if source)

    def keys_for(self, draft: Draft, *, alternative: bool) -> tuple[str, ...]:
        """An `alternative` is a further choice of one reply, of which the client takes one."""
        known = {each.key for each in self._waiting if alternative}
        return tuple(
            key for call in draft.calls if (key := _key(call, call.namespace)) not in known
        )

    def note(self, review: Review, transcript: Transcript | None) -> None:
        if not (review.grants or review.spends):
            return
        assert review.verdict
        until = review.decided_at + MEMORY_SECONDS
        issued = (
            ModelApproval(
                f"{review.id}.{number}", review.id, key, review.verdict, transcript, until
            )
            for number, key in enumerate(review.grants)
        )
        unused = (each for each in self._unexpired() if each.id not in review.spends)
        self._waiting = [*unused, *issued][-_MOST_WAITING:]

    def take(self, draft: Draft, backend: str, *, documented: bool) -> list[ModelApproval]:
        """Use up one approval for each of the draft's calls, or none at all."""
        waiting, taken = self._unexpired(), []
        for call in draft.calls if waiting else ():
            # Without a document, `DELETE /order` has the same name as the look-up `order`.
            if call.unclear or not (documented or call.method in ("", "GET", "POST")):
                return []
            keys = (_key(call, ""), _key(call, backend))
            found = next((n for n, each in enumerate(waiting) if each.key in keys), None)
            if found is None:
                return []
            taken.append(waiting.pop(found))
        self._waiting = waiting
        return taken

    def give_back(self, taken: list[ModelApproval]) -> None:
        self._waiting += taken

    def _unexpired(self) -> list[ModelApproval]:
        now = time.time()
        return [each for each in self._waiting if each.until > now]


async def take_approvals(
    approvals: ModelApprovals,
    draft: Draft,
    backend: str,
    toolset: ToolSet,
    review_id: str,
    store: Store,
) -> list[ModelApproval]:
    """Uses up one for each call, in every process, or none. The last has its conversation."""
    documented = all(tool and tool.method for tool in map(toolset.find, draft.calls))
    while taken := approvals.take(draft, backend, documented=documented):
        ids, last = [each.id for each in taken], taken[-1]
        try:
            transcript = last.transcript or await _stored_transcript(last, store)
            if not store.is_shared or await store.ask(claim, ids, review_id, _CLAIM_SECONDS):
                return [*taken[:-1], last._replace(transcript=transcript)]
        except Unavailable:
            approvals.give_back(taken)
            raise
    return []


async def _stored_transcript(approval: ModelApproval, store: Store) -> Transcript | None:
    with contextlib.suppress(NotFound):
        messages, whole = await store.ask(messages_of, approval.review_id)
        return read_transcript(messages, whole=whole) if messages else None
    return None


def _key(call: Call, namespace: str) -> str:
    """The tool and its exact arguments, however they travel."""
    where = {"method": "", "namespace": namespace, "variant": ""}
    plain = msgspec.structs.replace(call, arguments=_plain(call.arguments), **where)
    return plain.fingerprint.hex()


def _plain(value: Any) -> Any:
    """A framework passes the model's 70 to a `float` parameter, and the tool then sends 70.0."""
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    is_whole = type(value) is float and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value
