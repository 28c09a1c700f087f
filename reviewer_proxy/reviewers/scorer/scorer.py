"""The scorer as a reviewer: alone where there is no model, and ahead of one for safe reads."""

import asyncio
import hashlib
from collections.abc import Sequence

from reviewer_proxy.config.settings import ScorerConfig
from reviewer_proxy.core.calls import Draft, calls_in
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import feedback
from reviewer_proxy.reviewers.scorer.agreement import RatedDraft, agreement_features
from reviewer_proxy.reviewers.scorer.encoder import Encoder
from reviewer_proxy.reviewers.scorer.parts import DraftPart, Inspection
from reviewer_proxy.reviewers.scorer.weights import (
    Features,
    Stage,
    Table,
    Weights,
    can_inspect,
    contributions,
    hazard,
    risk_of,
    stage_of,
)

_NO_TOOL = "If no tool does what the user asked, answer in text."
_ASK = "Take it from the conversation, leave it out if it is optional, or ask the user."

#: For each kind of part: the features that tell of a problem, the problem, and what to do.
#: The first of a kind is used where no feature tells of another.
_REASONS: dict[str, list[tuple[set[str], str, str]]] = {
    "tool": [
        ({"unused words"}, "`{tool}` does not seem to do what the user asked for", _NO_TOOL),
    ],
    "value": [
        (
            {"unsupported", "unsupported share", "numbers not said", "no number said", "copied"}
            | {"number swapped", "name swapped"},
            "The value of `{subject}` does not seem to come from what the user said",
            _ASK,
        ),
        (
            {"fewer parts", "more parts", "last part differs", "date form differs"}
            | {"form differs", "form differs from samples"},
            "The value of `{subject}` is not in the form that its description shows",
            "Read that description, and follow its format and examples.",
        ),
        (
            {"year not said", "year from nowhere", "day from nowhere"},
            "The date in `{subject}` rests on a year or a day that nobody gave",
            "Ask the user for it, or leave it out if it is optional.",
        ),
        (
            {"percentage kept", "percentage unwanted"},
            "`{subject}` is given as a percentage, and may need to be a fraction",
            "Check the scale in its description.",
        ),
        (
            {"other option said", "only other option said"},
            "The user seems to have named another of the options for `{subject}`",
            "Choose the one that they asked for.",
        ),
    ],
    "omission": [
        (set(), "The user seems to have given a value for `{subject}`", "Pass it in the call."),
    ],
    "coverage": [
        (
            {"rival said", "rival gain", "unused numbers"},
            "Part of the request seems to have no call",
            "Check each thing that the user asked for.",
        ),
        (
            {"same call twice", "split over one list", "split over one option"}
            | {"split over arguments", "split over switches"},
            "One request seems to be repeated or split over several calls",
            "Make it in one call.",
        ),
    ],
}
_NAME = "scorer"
#: How much safer than the first draft another must be to replace it.
_LEAD = 0.1


def explain(part: DraftPart, contributions: Features) -> str:
    def strength(reason: tuple[set[str], str, str]) -> float:
        return sum(max(0, contributions.get(feature, 0)) for feature in reason[0])

    _, problem, advice = max(_REASONS[part.kind], key=strength)
    helpers = [part.rival] if part.rival else []
    return feedback(problem.format(tool=part.tool, subject=part.argument), advice, helpers)


class LocalScorer:
    def __init__(self, weights: Weights, encode: Encoder, settings: ScorerConfig, salt: bytes):
        """`salt` keeps an agent from knowing which of its reads will be audited."""
        self._weights = weights
        self._encode = encode
        self._settings = settings
        self._salt = salt

    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        if stage := self._stage_for([draft], context):
            return await asyncio.to_thread(self._review, draft, context, stage)
        return None

    async def approve_read(self, draft: Draft, context: Context) -> Verdict | None:
        limit = self._settings.approve_reads_up_to
        if limit is None or any(context.tool_policy(call).kind != "read" for call in draft.calls):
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
        if not calls or any(_NAME not in context.tool_policy(call).reviewers for call in calls):
            return None
        name = stage_of(context.conversation, context.toolset)
        stage = self._weights.stages.get(name) if name else None
        if stage is None or not all(can_inspect(draft, context.toolset) for draft in drafts):
            return None
        return (
            stage if stage.tools is None or {call.name for call in calls} <= stage.tools else None
        )

    def _review(self, draft: Draft, context: Context, stage: Stage) -> Verdict:
        parts = Inspection(context.conversation, context.toolset, self._encode).parts(draft)
        return self._verdict(alone(draft, parts, stage.table).risk, parts, stage)

    def _choose(
        self, drafts: Sequence[Draft], rejected: int, context: Context, stage: Stage
    ) -> tuple[int, Verdict]:
        inspection = Inspection(context.conversation, context.toolset, self._encode)
        parts = [inspection.parts(draft) for draft in drafts]
        candidates = [alone(*each, stage.table) for each in zip(drafts, parts, strict=True)]
        features = agreement_features(candidates, rejected, context.toolset, inspection.best_fit)
        risks = [risk_of([hazard(self._weights.choice, *each)]) for each in features]
        best = min(range(len(drafts)), key=lambda index: risks[index] + _LEAD * bool(index))
        return best, self._verdict(risks[best], parts[best], stage)

    def _verdict(self, risk: float, parts: list[DraftPart], stage: Stage) -> Verdict:
        risk, limit = round(risk, 4), self._settings.max_risk
        if not parts or risk <= (stage.max_risk if limit is None else limit):
            return Verdict("approve", _NAME, risk)
        worst = max(parts, key=lambda part: hazard(stage.table, part.kind, part.features))
        reason = explain(worst, contributions(stage.table, worst.kind, worst.features))
        return Verdict("revise", _NAME, risk, reason)

    def _is_audited(self, draft: Draft, context: Context) -> bool:
        moment = context.conversation.transcript.mark.to_bytes(4)
        digest = hashlib.sha256(b"".join([self._salt, moment, *draft.fingerprint])).digest()
        return int.from_bytes(digest[:4]) < self._settings.audit * 2**32


def alone(draft: Draft, parts: Sequence[DraftPart], table: Table) -> RatedDraft:
    hazards = [(part.kind, hazard(table, part.kind, part.features)) for part in parts]
    of_tools = (each for kind, each in hazards if kind == "tool")
    return RatedDraft(draft, risk_of(each for _, each in hazards), risk_of(of_tools))
