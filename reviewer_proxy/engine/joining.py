"""Joins a call at a tool proxy to its approval at a model proxy. A session makes that certain."""

import contextlib

import msgspec

from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.errors import NotFound, Unavailable
from reviewer_proxy.core.outcome import MEMORY_SECONDS
from reviewer_proxy.engine.model_approvals import ModelApproval
from reviewer_proxy.engine.request import ReviewRequest
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.protocols.review_api import read_transcript
from reviewer_proxy.store.claims import claim
from reviewer_proxy.store.reading import messages_of
from reviewer_proxy.store.records import Store

# Well past an approval's own life, whatever the replicas' clocks say.
_CLAIM_SECONDS = 10 * MEMORY_SECONDS


async def with_approval(proposal: ReviewRequest, session: Session, store: Store) -> ReviewRequest:
    if len(proposal.drafts) != 1 or session.is_stale:
        return proposal
    [draft] = proposal.drafts
    tools = (proposal.toolset.find(call) for call in draft.calls)
    documented = all(tool and tool.method for tool in tools)
    while taken := session.approvals.take(draft, proposal.backend, documented=documented):
        spends, last = tuple(each.id for each in taken), taken[-1]
        try:
            transcript = last.transcript or await _stored_transcript(last, store)
            if not store.is_shared or await store.ask(claim, spends, proposal.id, _CLAIM_SECONDS):
                return msgspec.structs.replace(
                    proposal, approval=last.verdict, transcript=transcript, spends=spends
                )
        except Unavailable:
            session.approvals.give_back(taken)
            raise
    return proposal


async def _stored_transcript(approval: ModelApproval, store: Store) -> Transcript | None:
    with contextlib.suppress(NotFound):
        messages, whole = await store.ask(messages_of, approval.review_id)
        return read_transcript(messages, whole=whole) if messages else None
    return None
