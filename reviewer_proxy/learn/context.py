"""What every learner works with. What a whole deployment learns comes from one split."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence, Set
from contextlib import AbstractContextManager
from typing import TypeVar, get_args

import msgspec

from reviewer_proxy.clients.batch import OfflineModel
from reviewer_proxy.clients.completion import Prompt
from reviewer_proxy.clients.llm import LlmClient
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.errors import SetupError, Unavailable
from reviewer_proxy.core.learning import Audience, GateAttempt
from reviewer_proxy.core.verdict import Unchecked
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.evaluate.cases import Case, Trace
from reviewer_proxy.evaluate.corpus import Corpus, Split, labelled_cases, sample_turns
from reviewer_proxy.evaluate.replay import for_each
from reviewer_proxy.evaluate.report import describe_errors
from reviewer_proxy.learn.gate import Changes, Gate, Trial, TurnResult
from reviewer_proxy.learn.teaching import asking
from reviewer_proxy.learn.trials import ReceiptTrial, RedraftTrial, RunTurn, VerdictTrial

_T = TypeVar("_T")
_R = TypeVar("_R")


class LearnerContext(msgspec.Struct, frozen=True, kw_only=True):
    config: Config
    gate: Gate
    teacher: LlmClient | None
    agent: OfflineModel | None
    #: For each lesson, its helpful and harmful counts in live traffic.
    live_credits: Callable[[], dict[str, list[int]]]
    say: Callable[[str], None]
    progress: Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]
    corpus: Corpus

    @property
    def current(self) -> Pipeline:
        return self.gate.pipelines.current

    @property
    def is_waiting(self) -> bool:
        return self.gate.cache.is_waiting

    def traces(self) -> Iterator[Trace]:
        with self.progress("Reading traces", None) as advance:
            for trace in self.corpus.traces("learn"):
                yield trace
                advance()

    def corrected_traces(self) -> Iterator[Trace]:
        """What these teach reaches one user's agent alone, so every split may give them."""
        traces = self.corpus.traces(*get_args(Split))
        return (trace for trace in traces if trace.user and trace.feedback)

    def need_teacher(self) -> LlmClient:
        if self.teacher is None:
            raise SetupError("this needs a model: add [teacher] or [reviewer] to the config")
        return self.teacher

    async def ask(self, prompt: Prompt, shape: type[_T]) -> _T | None:
        """None while the answer waits in a batch file."""
        with self.stopping_on_outage("the teacher"):
            return await self.need_teacher().ask(asking(prompt, shape))
        return None

    @contextlib.contextmanager
    def stopping_on_outage(self, who: str = "a model") -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            if not self.is_waiting:
                message = f"{who} is unavailable ({error}); run this again to resume"
                raise SetupError(message) from None

    async def each(
        self, items: Sequence[_T], run: Callable[[_T], Awaitable[_R]], doing: str = "At the gate"
    ) -> list[_R]:
        concurrency = min((each.concurrency for each in self.config.all_models), default=1)
        with self.progress(doing, len(items)) as advance:
            return await for_each(items, run, concurrency, advance)

    def trial_of_lessons(self, audience: Audience, users: Set[str] = frozenset()) -> Trial:
        """Lessons for `users` can be tried only on those users' other runs."""
        cases = self.corpus.cases("gate")
        if users:
            theirs = (t for t in self.corpus.traces(*get_args(Split)) if t.user in users)
            cases = (case for t in theirs if not t.feedback for case in labelled_cases(t))
        turns = sample_turns(cases, self.config.learn.gate_turns)
        if audience == "agent":
            return RedraftTrial(turns, self.each, self.agent)
        missing = "" if self.config.reviewer else "the config has no [reviewer] to try it on"
        return VerdictTrial(turns, self._run_turns, missing)

    def trial_of_scorer(self, most: int) -> Trial:
        return VerdictTrial(sample_turns(self.corpus.cases("gate"), most), self._run_turns)

    def trial_of_contracts(self) -> Trial:
        return ReceiptTrial(self.corpus.traces("gate"))

    async def _run_turns(self, turns: Sequence[Case], run_turn: RunTurn) -> list[TurnResult]:
        """A rule's error would pass for a catch or a false block, so it ends the run."""
        errors = defaultdict(list)
        for case in turns:
            context = case.context(self.current.tool_policies)
            verdict = await self.current.chain.screen(case.drafts[0].draft, context)
            if isinstance(verdict, Unchecked):
                errors[verdict.error].append(case.id)
        if errors:
            raise SetupError("\n".join(["the gate cannot decide:", *describe_errors(errors)]))
        return await self.each(turns, run_turn)

    async def propose(self, learner: str, changes: Changes, trial: Trial) -> GateAttempt | None:
        attempt = await self.gate.submit(learner, changes, trial)
        if attempt:
            await self.gate.pipelines.refresh(self.gate.repository)
            is_active = self.gate.repository.active().version == attempt.version
            state = "It is active." if is_active else "It was not promoted."
            if attempt.status == "accepted" and not is_active:
                state += f" To use it: reviewer-proxy bundles promote {attempt.version}"
            self.say(f"{learner}: {attempt.version} is {attempt.status}: {attempt.reason}. {state}")
        elif not self.is_waiting:
            self.say(f"{learner}: nothing new to propose.")
        return attempt
