"""Runs labelled drafts through the real chain and strategies."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

import msgspec

from reviewer_proxy.clients.batch import OfflineModel
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.metrics import Tally
from reviewer_proxy.core.reviewer import Context, StrategyName
from reviewer_proxy.core.verdict import StrategyResult, Unchecked, Verdict
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.evaluate.agent import SimulatedAgent, is_accepted
from reviewer_proxy.evaluate.cases import Case, Labelled, calls_of
from reviewer_proxy.reviewers.strategies import FixedDrafts

_T = TypeVar("_T")
_R = TypeVar("_R")

_LONGEST_CALLS = 300


class Excluded(msgspec.Struct, frozen=True):
    """A draft or a turn that was neither passed nor rejected on its merits, so is in no rate."""

    why: Literal["unavailable", "error", "held", "schema-invalid"]
    case: str
    #: The label of the draft concerned.
    correct: bool
    #: The rule that could not be evaluated, and the cause.
    error: str = ""


class Judged(msgspec.Struct, frozen=True):
    """One labelled draft and its verdict."""

    id: str
    group: str
    tool: str
    kind: str
    calls: str
    correct: bool
    error: str
    verdict: Verdict
    #: Whether it was approved, and an `ask_if` rule would then put it to a person.
    held: bool = False

    @property
    def excluded(self) -> Excluded | None:
        if self.correct and self.verdict.reviewer == "schema":
            return Excluded("schema-invalid", self.id, self.correct)
        return _excluded(self.id, self.correct, self.verdict, held=self.held)


class Replay(NamedTuple):
    drafts: list[Judged]
    #: How each case went as a whole turn.
    turns: list[Tally | Excluded]


class Replayer(msgspec.Struct, frozen=True, kw_only=True):
    pipeline: Pipeline
    strategy: StrategyName = "progressive"
    #: Whose recorded drafts to take, in this order. With none, all are judged.
    models: Sequence[str] = ()
    agent: OfflineModel | None = None
    rounds: int = 0
    describe: bool = False
    concurrency: int = 1
    on_progress: Callable[[], None] = lambda: None

    async def run(self, cases: Iterable[Case]) -> Replay:
        return joined(await for_each(cases, self._replay, self.concurrency, self.on_progress))

    async def _replay(self, case: Case) -> Replay:
        context = case.context(self.pipeline.tool_policies)
        drafts = case.drafts
        if self.models:
            drafts = [each for model in self.models for each in drafts if each.model == model]
        if not drafts or (self.models and drafts[0].model != self.models[0]):
            return Replay([], [])
        if self.strategy != "progressive" and len(case.drafts) > 1:
            return Replay([], [await self._compete(case, drafts, context)])

        verdicts: dict[tuple[object, ...], Verdict] = {}  # Models often make the same draft.
        judged = []
        for each in drafts:
            if each.draft.calls:
                key = each.draft.fingerprint, each.draft.content
                verdicts[key] = verdicts.get(key) or await self.pipeline.chain.review(
                    each.draft, context
                )
                held = await self._holds(each.draft, verdicts[key], context)
                judged.append(_judged(case, each, verdicts[key], context, held=held))

        if self.strategy == "progressive" and self.agent and case.accepted is not None:
            return Replay(judged, [await self._redraft(case, drafts[0], context, self.agent)])
        return Replay(judged, [])

    async def _compete(
        self, case: Case, drafts: list[Labelled], context: Context
    ) -> Tally | Excluded:
        most = self.pipeline.strategies.most_candidates
        drafts = drafts if self.models else drafts[:most]
        source = FixedDrafts([each.draft for each in drafts], most)
        result = await self.pipeline.strategies.run(self.strategy, source, context)
        return await self._turn(case, result, [each.correct for each in drafts], context)

    async def _redraft(
        self, case: Case, first: Labelled, context: Context, agent: OfflineModel
    ) -> Tally | Excluded:
        source = SimulatedAgent(agent, case).after(first.draft, self.rounds, describe=self.describe)
        result = await self.pipeline.strategies.run("progressive", source, context)
        if source.failure:
            return Excluded("unavailable", case.id, first.correct)
        return await self._turn(case, result, list(_labels(case, first, result.drafts)), context)

    async def _turn(
        self, case: Case, result: StrategyResult, correct: list[bool], context: Context
    ) -> Tally | Excluded:
        first, choice = result.verdicts[0], result.choice
        # A rule's error on any draft may have changed which one was released.
        verdict = next((v for v in result.verdicts if isinstance(v, Unchecked)), result.verdict)
        held = choice is not None and await self._holds(result.drafts[choice], verdict, context)
        if excluded := _excluded(case.id, correct[choice or 0], verdict, held=held):
            return excluded
        released = None if choice is None else correct[choice]
        rejected = bool(first and first.rejects)
        return Tally(correct[0], rejected, choice is not None, released, group=case.group)

    async def _holds(self, draft: Draft, verdict: Verdict, context: Context) -> bool:
        chain = self.pipeline.chain
        return verdict.approves and bool(await chain.question(draft, verdict, context))


async def for_each(
    items: Iterable[_T],
    run: Callable[[_T], Awaitable[_R]],
    concurrency: int,
    on_progress: Callable[[], None] = lambda: None,
) -> list[_R]:
    """In the items' order. Only so many start at once, since a model's deadline counts queueing."""
    waiting = enumerate(items)
    done: dict[int, _R] = {}

    async def work() -> None:
        for number, item in waiting:
            done[number] = await run(item)
            on_progress()

    await asyncio.gather(*(work() for _ in range(concurrency)))
    return [done[number] for number in sorted(done)]


def joined(replays: Iterable[Replay]) -> Replay:
    whole = Replay([], [])
    for each in replays:
        whole.drafts.extend(each.drafts)
        whole.turns.extend(each.turns)
    return whole


def _labels(case: Case, first: Labelled, drafts: Iterable[Draft]) -> Iterator[bool]:
    for draft in drafts:
        is_first = draft.fingerprint == first.draft.fingerprint
        yield first.correct if is_first else is_accepted(draft, case.accepted or ())


def _excluded(case: str, correct: bool, verdict: Verdict, *, held: bool) -> Excluded | None:
    if isinstance(verdict, Unchecked):
        return Excluded("error", case, correct, verdict.error)
    if verdict.decision == "unavailable":
        return Excluded("unavailable", case, correct)
    return Excluded("held", case, correct) if held else None


def _judged(
    case: Case, labelled: Labelled, verdict: Verdict, context: Context, *, held: bool
) -> Judged:
    calls = labelled.draft.calls
    return Judged(
        id=case.id,
        group=case.group,
        tool=calls[0].full_name,
        kind=case.kind or max(context.tool_policy(call).kind for call in calls),
        calls=calls_of(labelled.draft)[:_LONGEST_CALLS],
        correct=labelled.correct,
        error=labelled.error,
        verdict=verdict,
        held=held,
    )
