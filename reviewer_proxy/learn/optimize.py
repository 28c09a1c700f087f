"""`optimize`: dspy's GEPA on the guidance in the reviewer's prompts.

GEPA keeps the candidates and chooses what to try. Each trial goes through the real chain, so
the request that is optimised is the one that is served.
"""

import asyncio
import contextlib
import io
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import dspy

from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.learning import Learned
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.evaluate.corpus import labelled_cases, sample_turns, shuffled
from reviewer_proxy.learn.casebook import study, turn_as_trace
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.gate import FEWEST_TURNS, HARM_WEIGHT
from reviewer_proxy.learn.privacy import PrivacyFilter
from reviewer_proxy.learn.teaching import Guidance
from reviewer_proxy.prompting.bundle import GUIDANCE
from reviewer_proxy.prompting.rendering import fence

_T = TypeVar("_T")

_MINIBATCH, _MOST_TURNS = 8, 1000
_LONGEST_GUIDANCE = 8000


def metric(gold: Any, predicted: Any, *_: Any, **__: Any) -> Any:
    """A false block scores 0 and a miss more, by the gate's own weights."""
    verdict: Verdict = predicted.verdict
    said = f"The reviewer said {verdict.decision}, at risk {verdict.risk:g}. {verdict.feedback}"
    if verdict.decision == "unavailable":
        score, judgement = 0.0, "It gave no usable answer."
    elif verdict.approves == gold.correct:
        score, judgement = 1.0, "That was right."
    elif gold.correct:
        score, judgement = 0.0, "That blocked a right draft, which is the worse mistake."
    else:
        score, judgement = 1 - 1 / HARM_WEIGHT, "That let a wrong draft through."
    return dspy.Prediction(score=score, feedback=f"{said.strip()} {judgement}")


class _Reviewer(dspy.Predict):  # type: ignore[misc]
    """Its instructions are the guidance. It asks our reviewer, and never a model of dspy's."""

    def __init__(self, guidance: str, review: Callable[[str, int], Verdict]) -> None:
        super().__init__(dspy.Signature("turn -> verdict", guidance))
        self.review = review

    def forward(self, turn: int) -> Any:
        predicted = dspy.Prediction(verdict=self.review(self.signature.instructions, turn))
        dspy.settings.trace.append((self, {"turn": turn}, predicted))
        return predicted


class _Program(dspy.Module):  # type: ignore[misc]
    def __init__(self, reviewer: _Reviewer) -> None:
        super().__init__()
        self.reviewer = reviewer

    def forward(self, turn: int) -> Any:
        return self.reviewer(turn=turn)


async def optimize(ctx: LearnerContext, budget: int) -> None:
    if ctx.config.reviewer is None:
        raise SetupError(
            "`optimize` tunes the reviewer model's prompt: add [reviewer] to the config"
        )
    trial = ctx.trial_of_lessons("reviewer")
    cases = (case for trace in ctx.traces() for case in labelled_cases(trace))
    turns = [case for case in sample_turns(cases, _MOST_TURNS) if await _reaches_model(ctx, case)]
    few = f"too few labels: it needs {FEWEST_TURNS} turns to learn from, and has {len(turns)}"
    if obstacle := (few if len(turns) < FEWEST_TURNS else trial.obstacle()):
        return ctx.say(f"optimize: {obstacle}. Nothing was promoted.")

    search = _Search(ctx, turns, asyncio.get_running_loop())
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # dspy draws a bar for each minibatch.
            best = await asyncio.to_thread(search.run, budget)
    finally:
        search.is_cancelled = True
        for task in search.under_way:
            task.cancel()
    if search.failure:
        raise search.failure
    if best == search.seed and not ctx.is_waiting:
        ctx.say(f"optimize: no candidate beat the active guidance within {budget} reviews.")
    elif not ctx.is_waiting:
        await ctx.propose("optimize", {GUIDANCE: Learned(best + "\n", search.owners)}, trial)
    return None


async def _reaches_model(ctx: LearnerContext, case: Case) -> bool:
    chain, draft = ctx.current.chain, case.drafts[0].draft
    context = case.context(ctx.current.tool_policies)
    return bool(chain.has_model_for([draft], context)) and not await chain.screen(draft, context)


class _Search:
    """GEPA blocks, so it runs in a thread and hands each request back to the event loop.

    It is deterministic, and so resumes by running again over the answers that were kept.
    """

    def __init__(
        self, ctx: LearnerContext, turns: list[Case], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._ctx = ctx
        self._turns = turns
        self._loop = loop
        self._under = lru_cache(maxsize=8)(self._reviewing)
        self.seed = ctx.current.bundle.files[GUIDANCE].strip()
        self.owners: set[str] = set()
        self.failure: SetupError | None = None
        self.is_cancelled = False
        self.under_way: set[asyncio.Task[Any]] = set()

    def run(self, budget: int) -> str:
        def review(guidance: str, turn: int) -> Verdict:
            return self._on_loop(self._review(guidance, self._turns[turn]))

        def must_stop(state: object) -> bool:
            return self._ctx.is_waiting or bool(self.failure) or self.is_cancelled

        dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
        logging.getLogger("dspy").setLevel(logging.CRITICAL)  # It would log prompts.
        train, validation = self._split(budget)
        gepa = dspy.GEPA(
            metric,
            max_metric_calls=budget,
            reflection_minibatch_size=_MINIBATCH,
            instruction_proposer=lambda **asked: self._on_loop(self._reflect(**asked)),
            use_merge=False,
            num_threads=self._ctx.config.reviewer and self._ctx.config.reviewer.concurrency,
            gepa_kwargs={"stop_callbacks": [must_stop]},
        )
        best = gepa.compile(
            _Program(_Reviewer(self.seed, review)), trainset=train, valset=validation
        )
        return str(best.reviewer.signature.instructions)

    def _split(self, budget: int) -> tuple[list[Any], list[Any]]:
        """By group. Each new candidate is scored on all the second part, so that is kept small."""
        examples = [
            dspy.Example(turn=number, correct=case.drafts[0].correct).with_inputs("turn")
            for number, case in enumerate(self._turns)
        ]
        groups = sorted({case.group for case in self._turns}, key=shuffled)
        apart = [self._turns[each.turn].group in groups[1::2] for each in examples]
        train = [each for each, is_apart in zip(examples, apart, strict=True) if not is_apart]
        validation = [each for each, is_apart in zip(examples, apart, strict=True) if is_apart]
        return train, (validation or train)[: max(_MINIBATCH, budget // 6)]

    def _on_loop(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(self._unless_stopped(work), self._loop).result()

    async def _unless_stopped(self, work: Coroutine[Any, Any, _T]) -> _T:
        """After Ctrl-C the clients close, while GEPA's threads are still asking."""
        task = asyncio.create_task(work)
        self.under_way.add(task)
        if self.is_cancelled:
            task.cancel()
        try:
            return await task
        finally:
            self.under_way.discard(task)

    def _reviewing(self, guidance: str) -> Pipeline:
        bundle = self._ctx.current.bundle
        return self._ctx.gate.pipelines.under(bundle.having({**bundle.learned, GUIDANCE: guidance}))

    async def _review(self, guidance: str, case: Case) -> Verdict:
        pipeline = self._under(guidance)
        verdict = await pipeline.chain.review(
            case.drafts[0].draft, case.context(pipeline.tool_policies)
        )
        if verdict.decision == "unavailable" and guidance == self.seed and not self._ctx.is_waiting:
            self.failure = SetupError("the reviewer model is unavailable; run this again to resume")
        return verdict

    async def _reflect(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        ctx, [name] = self._ctx, components_to_update
        if ctx.is_waiting or self.failure:
            return candidate
        tried = reflective_dataset[name]
        cases = [self._turns[int(each["Inputs"]["turn"])] for each in tried]
        runs, policy = list(map(turn_as_trace, cases)), ctx.config.review.policy
        remarks = [
            [("The draft under review:", case.drafts[0].draft), each["Feedback"]]
            for case, each in zip(cases, tried, strict=True)
        ]
        values: dict[str, Any] = {"current": fence(candidate[name]), "longest": _LONGEST_GUIDANCE}
        prompt = study(ctx, "reflect", runs, remarks=remarks, **values)
        try:
            answer = await ctx.ask(prompt, Guidance)
        except SetupError as error:
            self.failure, answer = error, None
        public = f"{policy}\n{candidate[name]}"
        text = PrivacyFilter(runs, public).scrub(answer.guidance) if answer else ""
        if not 0 < len(text) <= _LONGEST_GUIDANCE:
            return candidate
        self.owners |= {run.owner for run in runs}
        return {name: text}
