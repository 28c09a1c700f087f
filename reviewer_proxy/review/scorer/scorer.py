"""The scorer as a reviewer: alone where there is no model, and ahead of one for safe reads."""

import asyncio
import hashlib
from collections.abc import Sequence

from reviewer_proxy.config import model
from reviewer_proxy.domain.calls import Draft, calls_in
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.domain.verdict import Verdict
from reviewer_proxy.review.scorer.agreement import Candidate, agreement_signs
from reviewer_proxy.review.scorer.encoder import Encoder
from reviewer_proxy.review.scorer.familiarity import can_inspect, stage_of
from reviewer_proxy.review.scorer.parts import Inspection, Part
from reviewer_proxy.review.scorer.reasons import explain
from reviewer_proxy.review.scorer.weights import Stage, Table, Weights, hazard, pulls, risk_of

_NAME = "scorer"
#: How much safer than the first draft another must be to replace it.
_LEAD = 0.1


class LocalScorer:
    def __init__(self, weights: Weights, encode: Encoder, settings: model.Scorer, salt: bytes):
        """`salt` keeps an agent from knowing which of its reads will be audited."""
        self._weights = weights
        self._encode = encode
        self._settings = settings
        self._salt = salt

    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        if stage := self._stage_for([draft], context):
            return await asyncio.to_thread(self._review, draft, context, stage)
        return None

    async def wave_through(self, draft: Draft, context: Context) -> Verdict | None:
        limit = self._settings.approve_reads_up_to
        if limit is None or any(context.handling(call).kind != "read" for call in draft.calls):
            return None
        if self._is_audited(draft, context):
            return None
        verdict = await self.review(draft, context)
        return verdict if verdict and verdict.approves and verdict.risk <= limit else None

    async def choose(
        self, drafts: Sequence[Draft], rejected: int, context: Context
    ) -> tuple[int, Verdict] | None:
        stage = self._stage_for([draft for draft in drafts if draft.calls], context)
        if stage and self._weights.choice and stage is self._weights.stages.get("opening"):
            return await asyncio.to_thread(self._choose, drafts, rejected, context, stage)
        return None

    def _stage_for(self, drafts: Sequence[Draft], context: Context) -> Stage | None:
        """None to abstain."""
        calls = calls_in(drafts)
        if not calls or any(_NAME not in context.handling(call).reviewers for call in calls):
            return None
        name = stage_of(context.conversation, context.catalogue)
        stage = self._weights.stages.get(name) if name else None
        if stage is None or not all(can_inspect(draft, context.catalogue) for draft in drafts):
            return None
        return (
            stage if stage.tools is None or {call.name for call in calls} <= stage.tools else None
        )

    def _review(self, draft: Draft, context: Context, stage: Stage) -> Verdict:
        parts = Inspection(context.conversation, context.catalogue, self._encode).parts(draft)
        return self._verdict(alone(draft, parts, stage.table).risk, parts, stage)

    def _choose(
        self, drafts: Sequence[Draft], rejected: int, context: Context, stage: Stage
    ) -> tuple[int, Verdict]:
        inspection = Inspection(context.conversation, context.catalogue, self._encode)
        parts = [inspection.parts(draft) for draft in drafts]
        candidates = [alone(*each, stage.table) for each in zip(drafts, parts, strict=True)]
        signs = agreement_signs(candidates, rejected, context.catalogue, inspection.best_fit)
        risks = [risk_of([hazard(self._weights.choice, *each)]) for each in signs]
        best = min(range(len(drafts)), key=lambda index: risks[index] + _LEAD * bool(index))
        return best, self._verdict(risks[best], parts[best], stage)

    def _verdict(self, risk: float, parts: list[Part], stage: Stage) -> Verdict:
        risk, limit = round(risk, 4), self._settings.max_risk
        if not parts or risk <= (stage.max_risk if limit is None else limit):
            return Verdict("approve", _NAME, risk)
        worst = max(parts, key=lambda part: hazard(stage.table, part.kind, part.signs))
        reason = explain(worst, pulls(stage.table, worst.kind, worst.signs))
        return Verdict("revise", _NAME, risk, reason)

    def _is_audited(self, draft: Draft, context: Context) -> bool:
        moment = context.conversation.transcript.mark.to_bytes(4)
        digest = hashlib.sha256(b"".join([self._salt, moment, *draft.fingerprint])).digest()
        return int.from_bytes(digest[:4]) < self._settings.audit * 2**32


def alone(draft: Draft, parts: Sequence[Part], table: Table) -> Candidate:
    hazards = [(part.kind, hazard(table, part.kind, part.signs)) for part in parts]
    of_tools = (each for kind, each in hazards if kind == "tool")
    return Candidate(draft, risk_of(each for _, each in hazards), risk_of(of_tools))
