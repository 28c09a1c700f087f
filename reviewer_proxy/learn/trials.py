"""The ways in which the gate tries a bundle: by its verdicts, its agent's drafts, its receipts."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec

from reviewer_proxy.clients.batch import OfflineModel
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.outcome import Outcome, sounds_wrong
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.engine.generate import briefing
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.evaluate.agent import SimulatedAgent, is_accepted
from reviewer_proxy.evaluate.cases import Case, Trace
from reviewer_proxy.evaluate.corpus import Best, shuffled
from reviewer_proxy.learn.gate import TurnResult, too_few

RunTurn = Callable[[Case], Awaitable[TurnResult]]
#: Runs each turn, several at a time, showing progress.
Runner = Callable[[Sequence[Case], RunTurn], Awaitable[list[TurnResult]]]

_MOST_RESULTS = 5000


class VerdictTrial(msgspec.Struct, frozen=True):
    turns: Sequence[Case]
    run: Runner
    #: What the config lacks for the candidate to make any difference.
    missing: str = ""
    measure: str = "wrong verdicts"

    def obstacle(self) -> str:
        return self.missing or _shortage(self.turns)

    async def results(self, pipeline: Pipeline) -> list[TurnResult]:
        async def run_turn(case: Case) -> TurnResult:
            [labelled], context = case.drafts, case.context(pipeline.tool_policies)
            verdict = await pipeline.chain.review(labelled.draft, context)
            answered = verdict.decision != "unavailable"
            lessons = pipeline.prompts.lessons_for([labelled.draft], context)
            right = verdict.approves == labelled.correct if answered else None
            ids = tuple(each.id for each in lessons)
            return TurnResult(case.group, right, labelled.correct, ids)

        return await self.run(self.turns, run_turn)


class RedraftTrial(msgspec.Struct, frozen=True):
    """The agent's model drafts each turn again. No tool is run."""

    turns: Sequence[Case]
    run: Runner
    agent: OfflineModel | None
    measure: str = "wrong drafts"

    def obstacle(self) -> str:
        missing = "lessons for the agent are tried on its model, and the config has no [agent]"
        return _shortage(self.turns) or ("" if self.agent else missing)

    async def results(self, pipeline: Pipeline) -> list[TurnResult]:
        async def run_turn(case: Case) -> TurnResult:
            assert self.agent
            [recorded], agent = case.drafts, SimulatedAgent(self.agent, case)
            text, lessons = briefing(pipeline, agent.exchange, case.user)
            if text:
                agent.exchange.brief(text)
            try:
                draft = await agent.draft()
            except Unavailable:
                return TurnResult(case.group, None, recorded.correct)
            if case.accepted is not None:
                right = is_accepted(draft, case.accepted)
            else:  # All that is known is that one call was right, or was wrong.
                repeats = set(recorded.draft.fingerprint) <= set(draft.fingerprint)
                right = repeats == recorded.correct
            ids = tuple(each.id for each in lessons)
            return TurnResult(case.group, right, recorded.correct, ids)

        return await self.run(self.turns, run_turn)


class ReceiptTrial:
    """A clean result should earn no receipt, and the same result cut in half should."""

    measure = "wrong receipts"

    def __init__(self, traces: Iterable[Trace]) -> None:
        kept = Best[tuple[str, str, Step]](_MOST_RESULTS)
        for trace in traces:
            for number, step in enumerate(trace.steps):
                if is_clean(step) and step.outcome.text:
                    key = f"{trace.id} {trace.backend} {number}"
                    kept.offer(key, (shuffled(key),), (trace.group, trace.backend, step))
        self._results = kept.items()

    def obstacle(self) -> str:
        count = len(self._results)
        return too_few(2 * count, len({group for group, *_ in self._results}), count)

    async def results(self, pipeline: Pipeline) -> list[TurnResult]:
        results = []
        for group, backend, step in self._results:
            text = step.outcome.text or ""
            for is_whole, shown in ((True, text), (False, text[: len(text) // 2])):
                outcome = Outcome("ok", step.outcome.status, shown)
                receipt = pipeline.monitor.receipt(backend, step.call, outcome, (NO_TOOLSET,) * 2)
                results.append(TurnResult(group, (receipt is None) == is_whole, exposed=is_whole))
        return results


def is_clean(step: Step) -> bool:
    """One that only broke a mined contract counts, or a backend's change could never be learned."""
    outcome = step.outcome
    if outcome.state != "ok" or outcome.text is None or (outcome.status or 200) >= 300:
        return False
    is_faulted = outcome.receipt and outcome.receipt.cause != "mined"
    return not is_faulted and not sounds_wrong(outcome.text)


def _shortage(turns: Sequence[Case]) -> str:
    right = sum(case.drafts[0].correct for case in turns)
    return too_few(len(turns), len({case.group for case in turns}), right)
