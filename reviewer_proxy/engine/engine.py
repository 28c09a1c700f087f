"""The engine owns a review from its request to its record. Every entry point calls it."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from reviewer_proxy.api.base import CallResult, ReviewApi, ReviewResult
from reviewer_proxy.clients.llm import ROLES, Budget, today
from reviewer_proxy.config.load import load_config
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.background import Background
from reviewer_proxy.core.caches import clear_caches
from reviewer_proxy.core.calls import Call, calls_in
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.outcome import NOT_SENT, UNKNOWN
from reviewer_proxy.core.record import CLIENT_RUNS, Door, Review
from reviewer_proxy.core.reviewer import Context, ToolPolicy
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.core.verdict import APPROVAL, PEOPLE, PERSON, Verdict
from reviewer_proxy.engine.approvals import HumanApproval, with_digests
from reviewer_proxy.engine.links import Linker
from reviewer_proxy.engine.model_approvals import take_approvals
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.engine.results import Release, Results, Send
from reviewer_proxy.engine.review import (
    ReviewRequest,
    conclude_review,
    context_of,
    leading_policy,
    open_review,
)
from reviewer_proxy.engine.runtime import Runtime, load_runtime
from reviewer_proxy.engine.sessions import Session, Sessions, WriteLock, checked_name
from reviewer_proxy.prompting.feedback import unavailable
from reviewer_proxy.protocols.review_api import ReviewBody
from reviewer_proxy.receipts.check import ResultCheck
from reviewer_proxy.store.activity import HOUR, tokens_today
from reviewer_proxy.store.approvals import last_deadline
from reviewer_proxy.store.database import cause_of
from reviewer_proxy.store.erasure import expire
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Answered, Dispatch, Emit, Reviewed

_GRACE_SECONDS = 5
_MOST_IN_SHADOW = 2000
_SHADOW_IS_BEHIND = unavailable("shadow", "too many shadow reviews were under way")
_SESSION_LOST = unavailable(PERSON, "the session cannot be read from the store")
_AGENT_LEFT = unavailable(PERSON, "the agent stopped waiting for a person")


class _Job(NamedTuple):
    """What stays the same throughout one review, whatever is reloaded or promoted meanwhile."""

    request: ReviewRequest
    pipeline: Pipeline
    context: Context
    #: The tool's name in metrics and logs.
    label: str


class Engine(ReviewApi):
    """Reviews tool calls in this process. Get one from `async with Engine.open("config.toml")`."""

    runtime: Runtime

    def __init__(self, config: Config, hooks: Sequence[Emit] = ()) -> None:
        """It can review once a runtime has been loaded and activated."""
        self.store = Store(config.store)
        self.budget = Budget()
        self.emit = Dispatch([self.store.sums.observe, self.budget.observe, *hooks]).emit
        # At shutdown the first is dropped, and the others get a moment to finish.
        self._upkeep, self._shadow, self._audits, self.chores = (Background() for _ in range(4))
        self.sessions = Sessions(self.store)
        self.approvals = HumanApproval(self.store, self.chores)
        self._results = Results(self.store, self.sessions, self.emit)
        self._linker = Linker(self.store, self.chores)
        #: Called after an erasure, by whatever keeps users' text in memory.
        self.forgetters: list[Callable[[], None]] = [
            each.forget for each in (self.sessions, self._results, self._linker, self.store.sums)
        ]
        self._erasures = self.store.repository.active().erasures
        with self.store.engine.connect() as connection:
            self.budget.take_in(today(), tokens_today(connection, ROLES))

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, config: str | os.PathLike[str] | Config | None = None, hooks: Sequence[Emit] = ()
    ) -> AsyncIterator[Self]:
        """Raises SetupError for a config that is not valid. With none, the defaults apply."""
        if not isinstance(config, Config):
            config = load_config(None if config is None else Path(config))
        engine, server = cls(config, hooks), config.server
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(engine.store.aclose)
            admin_url = server.url(server.admin_host, server.admin_port)
            engine.activate(await engine.load(config, {}, admin_url, stack))
            stack.push_async_callback(engine.finish_work)
            stack.callback(engine._mark_closed)
            yield engine

    async def load(
        self,
        config: Config,
        toolsets: Mapping[str, ToolSet],
        admin_url: str,
        stack: contextlib.AsyncExitStack,
    ) -> Runtime:
        """Raises SetupError, with the active runtime left as it is."""
        await self._linker.read_store()
        parts = self.store, self.emit, self.budget
        return await load_runtime(config, toolsets, admin_url, *parts, stack)

    def activate(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.store.overrides = self.pipeline.tool_policies.overrides
        self.approvals.settings, self.approvals.webhook = runtime.config.people, runtime.webhook
        self._linker.has_model_proxy = bool(runtime.config.models)
        if not self._upkeep:
            self._upkeep.start(self._refresh_forever())
            self._upkeep.start(self._expire_forever())

    async def refresh(self) -> None:
        """Takes up each promotion, rollback and erasure, whichever process made it."""
        erasures = (await self.runtime.pipelines.refresh(self.store.repository)).erasures
        if erasures > self._erasures:
            self._erasures = erasures
            clear_caches(self.pipeline.tool_policies)
            for forget in self.forgetters:
                forget()

    async def finish_work(self) -> None:
        await self._upkeep.drain(0)
        for background in (self._shadow, self._audits, self.chores):
            await background.drain(_GRACE_SECONDS)

    @property
    def pipeline(self) -> Pipeline:
        return self.runtime.pipelines.current

    def tool_policy(self, backend: str, toolset: ToolSet, call: Call) -> ToolPolicy:
        return self.pipeline.tool_policies.of(backend, toolset, call)

    async def submit(self, request: ReviewRequest, send: Send | None = None) -> Review:
        """Reviews a request and, with `send`, runs the calls that it releases.

        A write is released only once its record is on disk. Raises Unavailable, with nothing
        released, where that cannot be done.
        """
        async with self._write_lock(request) as lock:
            if send and request.session:
                request = await self._with_model_approval(request, request.session)
            review = await self._decide(request, lock)
            if review.released is None:
                self._note_answer(request, review)
            elif send:
                await self._execute(request, review, review.released, lock, send)
            else:
                await self._release(request, review, review.released, lock)
                if request.reports_results:
                    self._results.expect(review)
        return review

    async def request_for(
        self, body: ReviewBody, door: Door, session_id: str | None, user: str | None
    ) -> ReviewRequest:
        received = time.perf_counter()
        session = await self.sessions.join(session_id, user) if session_id else None
        return ReviewRequest(
            door=door,
            backend=body.backend,
            drafts=tuple(candidate.as_draft() for candidate in body.proposed()),
            toolset=body.toolset() or (session.toolset if session else NO_TOOLSET),
            session=session,
            user=user and checked_name(user, "user"),
            transcript=body.transcript(),
            reports_results=body.reports_results and door == "review",
            received=received,
        )

    async def review_body(
        self, body: ReviewBody, session: str | None, user: str | None
    ) -> ReviewResult:
        """What `POST /v1/review` does. Raises Unavailable where the store fails."""
        if body.backend and body.backend not in self.runtime.config.tools:
            raise BadInput("`backend` names none of the configured backends")
        review = await self.submit(await self.request_for(body, "review", session, user))
        told, choice = review.told, review.released if body.candidates else None
        return ReviewResult(review.id, told.decision, told.risk, told.feedback, choice)

    async def _review(self, body: bytes, session: str | None, user: str | None) -> ReviewResult:
        return await self.review_body(ReviewBody.read(body), session, user)

    async def add_result(
        self, review_id: str, result: CallResult, session: str | None, user: str | None
    ) -> None:
        """What `POST /v1/reviews/ID/results` does."""
        joined = await self.sessions.join(session, user) if session else None
        most = self.runtime.config.server.max_result_bytes
        await self._results.add_reported(review_id, result, joined, user, most)

    _record_result = add_result

    def _write_lock(self, request: ReviewRequest) -> WriteLock:
        """Writes under a rule that reads history go one at a time in their session."""
        # A model proxy would keep the lock through its model's retries.
        calls = calls_in(request.drafts) if request.session and request.door != "model" else ()
        for call in filter(self.pipeline.reads_history, calls):
            policy = self.tool_policy(request.backend, request.toolset, call)
            if (policy.kind, policy.mode) == ("write", "enforce"):
                return WriteLock(self.sessions, request.session)
        return WriteLock(self.sessions, None)

    async def _with_model_approval(self, request: ReviewRequest, session: Session) -> ReviewRequest:
        if len(request.drafts) != 1 or session.is_stale:
            return request
        where = request.backend, request.toolset, request.id, self.store
        if taken := await take_approvals(session.approvals, request.drafts[0], *where):
            spends, last = tuple(each.id for each in taken), taken[-1]
            return replace(
                request, approval=last.verdict, transcript=last.transcript, spends=spends
            )
        return request

    async def _decide(self, request: ReviewRequest, lock: WriteLock) -> Review:
        """In shadow mode this returns at once, and the verdict follows in the background."""
        pipeline = self.pipeline
        context = context_of(request, pipeline)
        policy = leading_policy(request, pipeline, context)
        review = open_review(request, pipeline, context, policy)
        job = _Job(request, pipeline, context, policy.label)
        if review.mode == "enforce":
            review = await self._enforce(job, review, lock)
        elif len(self._shadow) >= _MOST_IN_SHADOW:
            self._close(job, replace(review, verdict=_SHADOW_IS_BEHIND))
        elif not self.store.is_behind:
            self._record(job, review)
            self._linker.note_shadowed(review)
            self._shadow.start(self._review_in_shadow(job, review))
        if session := request.session:
            session.note(review, context.conversation.transcript)
            self.sessions.keep(session)
            if review.released is None or review.door in CLIENT_RUNS:
                await self.store.share()
        return review

    async def _review_in_shadow(self, job: _Job, opened: Review) -> None:
        review = await conclude_review(job.request, job.pipeline, job.context, opened)
        if self._linker.may_link_elsewhere(review) and not self._linker.has_seen(review):
            await self._linker.catch_up()
        self._close(job, review)

    async def _enforce(self, job: _Job, opened: Review, lock: WriteLock) -> Review:
        request, context, session = job.request, job.context, job.request.session
        if session:
            session.refuse_if_stale()
        await self.store.make_room()
        if find_approval := self.approvals.finder(opened):
            context = replace(context, find_approval=find_approval)
        review = with_digests(await conclude_review(request, job.pipeline, context, opened))
        if (choice := review.choice) is not None:
            if review.question:
                review = await self._hold(job, review, choice, lock)
            elif review.told.reviewer in PEOPLE:
                answer = await self.approvals.use(review, review.drafts[choice])
                review = _answered(review, time.perf_counter(), *answer)
            elif review.created_at < self.store.allowed_until and not self.store.is_failing:
                # Even a call that passes by itself uses its approval up, or it could run again.
                await self.approvals.use(review, review.drafts[choice])
        if session and review.door == "model" and review.told.approves and choice is not None:
            draft, is_alternative = review.drafts[choice], request.is_alternative
            grants = session.approvals.keys_for(draft, alternative=is_alternative)
            review = replace(review, grants=grants)
        self._close(job, review)
        return review

    async def _hold(self, job: _Job, review: Review, choice: int, lock: WriteLock) -> Review:
        """The session's other writes go on meanwhile, so the checks run again afterwards."""
        request, asked = job.request, time.perf_counter()
        self._record(job, replace(review, verdict=None, choice=None))
        try:
            await lock.release()
            waited = asked - request.received
            verdict, other = await self.approvals.ask(review, choice, waited, request.timeout)
            if verdict.approves and request.session:
                objection = await self._screen_again(job, review, request.session, lock, verdict)
                if objection and objection.rejects:
                    await self.approvals.withdraw_label(review, choice)
                verdict = objection or verdict
        except asyncio.CancelledError:
            self._close(job, _answered(review, asked, _AGENT_LEFT))
            raise
        return _answered(review, asked, verdict, other)

    async def _screen_again(
        self, job: _Job, review: Review, session: Session, lock: WriteLock, approval: Verdict
    ) -> Verdict | None:
        try:
            await lock.acquire()
            (await self.sessions.get(session.id)).refuse_if_stale()
        except Unavailable:
            return _SESSION_LOST
        if approval.reviewer != PERSON or review.choice is None:
            return None
        same = replace(job.request, transcript=job.context.conversation.transcript)
        context = context_of(same, job.pipeline)
        return await job.pipeline.chain.screen(review.drafts[review.choice], context)

    async def _release(
        self, request: ReviewRequest, review: Review, draft: int, lock: WriteLock
    ) -> None:
        where = request.backend, request.toolset
        if any(self.tool_policy(*where, c).kind == "write" for c in review.drafts[draft].calls):
            try:
                await self.store.sync()
            except Unavailable:
                if review.mode == "enforce":
                    raise
        await lock.confirm()
        self._note_answer(request, review)

    async def _execute(
        self, request: ReviewRequest, review: Review, draft: int, lock: WriteLock, send: Send
    ) -> None:
        session, begun = request.session, 0
        releases = [
            Release(review.id, draft, position, self._result_check(request, call))
            for position, call in enumerate(review.drafts[draft].calls)
        ]
        try:
            await self._release(request, review, draft, lock)
            for release in releases:
                begun, started, outcome = begun + 1, time.perf_counter(), UNKNOWN
                try:
                    outcome = await send(release)
                finally:
                    seconds = time.perf_counter() - started
                    self._results.add_forwarded(review, release, session, outcome, seconds)
        finally:
            for release in releases[begun:]:
                self._results.add_forwarded(review, release, session, NOT_SENT, 0.0)
        if session:
            await self.store.share()

    def _result_check(self, request: ReviewRequest, call: Call) -> ResultCheck:
        backend, toolset, session = request.backend, request.toolset, request.session
        # An agent may have been given only some of a backend's tools.
        told = session.toolset if session and call.name in session.toolset.tools else toolset
        policy, monitor = self.tool_policy(backend, toolset, call), self.pipeline.monitor
        return ResultCheck(monitor, backend, (toolset, told), call, policy, bool(session))

    def _close(self, job: _Job, review: Review) -> None:
        linked = self._linker.link(review, job.label)
        if review.mode == "enforce" or not self.store.is_behind:
            self._record(job, linked)
        self.emit(Reviewed(linked, review.told, job.label))
        self._audit(job, linked)
        if review.mode == "enforce" and self._linker.may_link_elsewhere(linked):
            self._upkeep.start(self._link_late(job, linked))

    def _record(self, job: _Job, review: Review) -> None:
        self.store.add_review(review, job.context.conversation.transcript, job.context.toolset)

    async def _link_late(self, job: _Job, review: Review) -> None:
        if linked := await self._linker.link_late(review, job.label):
            self._audit(job, linked)

    def _audit(self, job: _Job, review: Review) -> None:
        is_second = review.duplicate_of or review.told.reviewer == APPROVAL
        if self.runtime.judge and (review.retry_of or not is_second):
            self.runtime.judge.consider(review, job.context, self._audits)

    def _note_answer(self, request: ReviewRequest, review: Review) -> None:
        if not request.is_alternative:
            waited = time.perf_counter() - request.received
            self.emit(Answered(request.door, waited - review.held_seconds))

    async def _refresh_forever(self) -> None:
        """On any failure the old bundle stays."""
        store, last_cause = self.store, ""
        while True:
            await asyncio.sleep(1)
            store.add_sums()
            try:
                await self.refresh()
                if store.is_shared:
                    store.expect_approvals(await store.ask(last_deadline))
                    self.budget.take_in(today(), await store.ask(tokens_today, ROLES))
                last_cause = ""
            except Exception as error:
                if last_cause != (last_cause := cause_of(error)):
                    get_logger().warning("bundle not refreshed", cause=last_cause)

    async def _expire_forever(self) -> None:
        for pause in itertools.chain([1], itertools.repeat(6 * HOUR)):
            await asyncio.sleep(pause)
            keep_days = self.runtime.config.store.keep_days
            try:
                if count := await asyncio.to_thread(expire, self.store.engine, keep_days):
                    get_logger().info("old records deleted", reviews=count)
            except Exception as error:
                get_logger().warning("old records not deleted", cause=cause_of(error))


def _answered(
    review: Review, asked: float, verdict: Verdict, duplicate_of: str | None = None
) -> Review:
    """The person's verdict replaces the chain's on the draft that was chosen."""
    return replace(
        review,
        verdict=verdict,
        verdicts=tuple(verdict if n == review.choice else v for n, v in enumerate(review.verdicts)),
        choice=review.choice if verdict.approves else None,
        unchanged=review.unchanged and verdict.approves,
        duplicate_of=duplicate_of,
        held_seconds=time.perf_counter() - asked,
    )
