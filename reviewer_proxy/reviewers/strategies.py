"""Progressive feedback, selection and grading, each over a source of drafts and the chain."""

from collections.abc import Sequence
from typing import Protocol

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.reviewer import Context, StrategyName
from reviewer_proxy.core.verdict import NOTHING_TO_RUN, OVERRIDE, StrategyResult, Verdict
from reviewer_proxy.reviewers.chain import Chain


class DraftSource(Protocol):
    async def next(self, rejection: Verdict | None) -> Draft | None:
        """The first draft, then one for each rejection, then None."""

    async def all(self) -> Sequence[Draft]:
        """The alternatives to choose among."""


class FixedDrafts:
    """Drafts that came with the request. Each is the answer to the last one's rejection."""

    def __init__(self, drafts: Sequence[Draft], most_model_reviews: int) -> None:
        self._drafts = drafts
        self._unseen = iter(drafts)
        self._model_reviews_left = most_model_reviews

    async def next(self, rejection: Verdict | None) -> Draft | None:
        self._model_reviews_left -= bool(rejection and rejection.reviewer == "model")
        return next(self._unseen, None) if self._model_reviews_left else None

    async def all(self) -> Sequence[Draft]:
        return self._drafts


class Strategies:
    def __init__(self, chain: Chain, most_candidates: int) -> None:
        self._chain = chain
        self.most_candidates = most_candidates

    async def run(
        self, name: StrategyName, source: DraftSource, context: Context
    ) -> StrategyResult:
        if name == "progressive":
            return await self._progressive(source, context)
        return await self._best_of(name, await source.all(), context)

    async def _progressive(self, source: DraftSource, context: Context) -> StrategyResult:
        drafts: list[Draft] = []
        verdicts: list[Verdict] = []
        while draft := await source.next(verdicts[-1] if verdicts else None):
            # Asking twice about one draft would give the model a second chance to err.
            twins = (v for d, v in zip(drafts, verdicts, strict=True) if _same(d, draft))
            verdict = next(twins, None) or await self._chain.review(draft, context)
            verdicts.append(await _allowance(draft, verdict, context) or verdict)
            drafts.append(draft)
            if not verdicts[-1].rejects:
                break
        return _ruling(drafts, verdicts)

    async def _best_of(
        self, name: StrategyName, drafts: Sequence[Draft], context: Context
    ) -> StrategyResult:
        verdicts: list[Verdict | None] = [None] * len(drafts)
        passed = []
        for index in _distinct_by_votes(drafts):
            verdicts[index] = await self._chain.screen(drafts[index], context)
            if verdicts[index] is None:
                passed.append(index)

        finalists = sorted(passed[: self.most_candidates])
        shown = [drafts[index] for index in finalists]
        has_model = self._chain.has_model_for(shown, context)
        if has_model and len(finalists) > 1:
            compared = await self._chain.compare(name, shown, context)
            for index, verdict in zip(finalists, compared, strict=True):
                verdicts[index] = verdict
        elif not has_model and (chosen := await self._scorers_choice(drafts, passed, context)):
            verdicts[chosen[0]] = chosen[1]
        elif passed:
            verdicts[passed[0]] = await self._chain.decide(drafts[passed[0]], context)
        for index, draft in enumerate(drafts):
            if allowed := await _allowance(draft, verdicts[index], context):
                verdicts[index] = allowed
                return StrategyResult(allowed, index, tuple(drafts), tuple(verdicts))
        return _ruling(drafts, verdicts)

    async def _scorers_choice(
        self, drafts: Sequence[Draft], passed: list[int], context: Context
    ) -> tuple[int, Verdict] | None:
        if self._chain.scorer is None or len(drafts) == 1:
            return None
        fit = {drafts[index].fingerprint for index in passed}
        places = [index for index, draft in enumerate(drafts) if draft.fingerprint in fit]
        rivals = [drafts[index] for index in places]
        chosen = await self._chain.choose(rivals, len(drafts) - len(rivals), context)
        return chosen and (places[chosen[0]], chosen[1])


async def _allowance(draft: Draft, verdict: Verdict | None, context: Context) -> Verdict | None:
    """Any person's approval outranks a model's opinion. Only an override outranks a check."""
    if not (context.find_approval and verdict) or verdict.approves:
        return None
    found = await context.find_approval(draft)
    is_opinion = verdict.reviewer in ("model", "scorer")
    return found if found and (is_opinion or found.reviewer == OVERRIDE) else None


def _same(one: Draft, other: Draft) -> bool:
    return one.fingerprint == other.fingerprint


def _distinct_by_votes(drafts: Sequence[Draft]) -> list[int]:
    """The first index of each distinct draft, the most often proposed first."""
    if len(drafts) == 1:
        return [0]
    groups: dict[tuple[bytes, ...], list[int]] = {}
    for index, draft in enumerate(drafts):
        groups.setdefault(draft.fingerprint, []).append(index)
    return [group[0] for group in sorted(groups.values(), key=len, reverse=True)]


def _ruling(drafts: Sequence[Draft], verdicts: Sequence[Verdict | None]) -> StrategyResult:
    """The safest approved draft wins. With none, report the verdict that leaves most open."""
    order = ("approve", "unavailable", "revise", "deny")
    ranked = [
        (order.index(verdict.decision), verdict.risk if verdict.approves else 0, index, verdict)
        for index, verdict in enumerate(verdicts)
        if verdict
    ]
    if not ranked:
        return StrategyResult(NOTHING_TO_RUN, None, (), ())
    *_, index, best = min(ranked)
    return StrategyResult(best, index if best.approves else None, tuple(drafts), tuple(verdicts))
