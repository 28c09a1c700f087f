"""Runs labelled drafts through the real chain and strategies, and scores the results."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import msgspec

from reviewer_proxy.domain.conversation import Conversation
from reviewer_proxy.domain.figures import Figures, Rate, Tally, figures
from reviewer_proxy.domain.reviewer import Context, StrategyName
from reviewer_proxy.evaluate.datasets import Choice, Example
from reviewer_proxy.review.chain import Chain
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.strategies import Strategies, Supplied

#: How many drafts had each label, decision and deciding reviewer.
Verdicts = Counter[tuple[bool, str, str]]
#: How many turns went each way. None stands for an outage.
Turns = Counter[Tally | None]

_T = TypeVar("_T")
_R = TypeVar("_R")


class Score(msgspec.Struct, frozen=True):
    drafts: int
    catch_rate: Rate | None
    #: Over the right drafts that fit their schema.
    false_block_rate: Rate | None
    right_but_schema_invalid: int
    unavailable: int
    caught_by: dict[str, int]
    falsely_blocked_by: dict[str, int]


class ChoiceScore(msgspec.Struct, frozen=True):
    turns: int
    unavailable: int
    figures: Figures


class Replayer(msgspec.Struct, frozen=True):
    chain: Chain
    strategies: Strategies
    handlings: Handlings
    concurrency: int
    on_progress: Callable[[], None]

    async def verdicts(self, examples: Iterable[Example]) -> Verdicts:
        async def judge(example: Example) -> tuple[bool, str, str]:
            verdict = await self.chain.review(example.draft, self._context(example))
            return example.correct, verdict.decision, verdict.reviewer

        return await self._count(examples, judge)

    async def turns(self, choices: Iterable[Choice], strategy: StrategyName) -> Turns:
        async def choose(case: Choice) -> Tally | None:
            source = Supplied(case.drafts, self.strategies.most_candidates)
            ruling = await self.strategies.run(strategy, source, self._context(case))
            if ruling.verdict.decision == "unavailable":
                return None
            first, chosen = ruling.verdicts[0], ruling.choice
            released = None if chosen is None else case.correct[chosen]
            return Tally(
                case.correct[0], bool(first and first.rejects), chosen is not None, released
            )

        return await self._count(choices, choose)

    def _context(self, item: Example | Choice) -> Context:
        return self.handlings.context(Conversation(item.transcript), item.catalogue)

    async def _count(self, items: Iterable[_T], run: Callable[[_T], Awaitable[_R]]) -> Counter[_R]:
        counts: Counter[_R] = Counter()
        waiting = iter(items)

        async def work() -> None:
            for item in waiting:
                result = await run(item)
                counts[result] += 1
                self.on_progress()

        await asyncio.gather(*(work() for _ in range(self.concurrency)))
        return counts


def score_choices(turns: Turns) -> ChoiceScore:
    tallies = (msgspec.structs.replace(each, count=n) for each, n in turns.items() if each)
    return ChoiceScore(turns.total(), turns[None], figures(tallies))


def score(verdicts: Verdicts) -> Score:
    tallies = []
    rejected: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    invalid = unavailable = 0
    for (correct, decision, reviewer), count in sorted(verdicts.items()):
        if decision == "unavailable":
            unavailable += count
        elif correct and reviewer == "schema":
            invalid += count
        else:
            approved = decision == "approve"
            released = correct if approved else None
            tallies.append(Tally(correct, not approved, approved, released, count=count))
            if not approved:
                rejected[correct][reviewer] += count
    found = figures(tallies)
    return Score(
        drafts=verdicts.total(),
        catch_rate=found.catch_rate,
        false_block_rate=found.false_block_rate,
        right_but_schema_invalid=invalid,
        unavailable=unavailable,
        caught_by=dict(rejected[False]),
        falsely_blocked_by=dict(rejected[True]),
    )
