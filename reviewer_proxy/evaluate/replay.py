"""Runs labelled drafts through the real chain, and scores its verdicts."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from reviewer_proxy.domain.conversation import Conversation
from reviewer_proxy.domain.figures import Rate, Tally, figures
from reviewer_proxy.domain.verdict import Verdict
from reviewer_proxy.evaluate.datasets import Example
from reviewer_proxy.review.chain import Chain
from reviewer_proxy.review.handling import Handlings

#: How many drafts had each label, decision and deciding reviewer.
Verdicts = Counter[tuple[bool, str, str]]


class Score(msgspec.Struct, frozen=True):
    drafts: int
    catch_rate: Rate | None
    #: Over the right drafts that fit their schema.
    false_block_rate: Rate | None
    right_but_schema_invalid: int
    unavailable: int
    caught_by: dict[str, int]
    falsely_blocked_by: dict[str, int]


async def replay(
    examples: Iterable[Example],
    chain: Chain,
    handlings: Handlings,
    concurrency: int,
    on_verdict: Callable[[Verdict], None],
) -> Verdicts:
    verdicts: Verdicts = Counter()
    waiting = iter(examples)

    async def work() -> None:
        for example in waiting:
            context = handlings.context(Conversation(example.transcript), example.catalogue)
            verdict = await chain.review(example.draft, context)
            verdicts[example.correct, verdict.decision, verdict.reviewer] += 1
            on_verdict(verdict)

    await asyncio.gather(*(work() for _ in range(concurrency)))
    return verdicts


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
