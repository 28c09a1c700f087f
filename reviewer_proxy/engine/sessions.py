"""What the proxy knows of each conversation. It follows from the records, so it can be rebuilt."""

import asyncio
import contextlib
import re
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Self

import msgspec
from cachetools import LRUCache
from msgspec.structs import asdict

from reviewer_proxy.core.calls import Call, Draft, calls_in
from reviewer_proxy.core.conversation import (
    NO_TRANSCRIPT,
    Conversation,
    RecentFailure,
    Step,
    Transcript,
)
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.core.outcome import MEMORY_SECONDS, UNKNOWN
from reviewer_proxy.core.record import CLIENT_RUNS, Door, Result, Review, new_id
from reviewer_proxy.core.secrets.known import KnownSecrets
from reviewer_proxy.core.secrets.restoring import StoredConversation, StoredTranscript
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.core.verdict import APPROVAL, Verdict
from reviewer_proxy.engine.model_approvals import ModelApprovals
from reviewer_proxy.engine.turns import Turn, outlines
from reviewer_proxy.protocols.llm.history import FOOTPRINT
from reviewer_proxy.protocols.review_api import read_toolset, read_transcript
from reviewer_proxy.store import claims
from reviewer_proxy.store.reading import KnownRecords, SuppliedConversation
from reviewer_proxy.store.records import Store

_OVERHEAD_BYTES = 2048
_MOST_OPEN_TURNS = 32
_CACHE_BYTES = 128 * 2**20
_LEASE_SECONDS = 15
_NAME = re.compile(r"[ -~]{1,256}")

#: Raises Unavailable unless the turn to write has been ours throughout.
Confirm = Callable[[], Awaitable[None]]


class Session:
    def __init__(self, session_id: str, mask_key: str = "") -> None:
        self.id = session_id
        #: Whether the store may hold more of it, and could not be asked or has not been yet.
        self.is_stale = True
        #: The ids of its reviews, the keys of its results, and the revision of what was supplied.
        self.noted: set[str] = set()
        self.finished: set[tuple[str, int]] = set()
        self.revision = ""
        self.user: str | None = None
        self.transcript = NO_TRANSCRIPT
        self.toolset = NO_TOOLSET
        #: Held by a write under a rule that reads history, from its review to its result.
        self.writing = asyncio.Lock()
        self.approvals = ModelApprovals()
        self.secrets = KnownSecrets(mask_key)
        #: The call that finished last.
        self.latest: Step | None = None
        #: Calls released to a client, which may have run them without us.
        self._advised: list[Step] = []
        self._steps: dict[tuple[str, int], Step] = {}
        self._origins: dict[str, tuple[str, int]] = {}
        self._recent_failures: dict[tuple[str, bytes], RecentFailure] = {}
        self._turns = deque[Turn](maxlen=_MOST_OPEN_TURNS)
        self._held_bytes = _OVERHEAD_BYTES

    @property
    def size(self) -> int:
        source = self.transcript.source
        texts = self.approvals.size + (len(source.data) if source else 0)
        return self._held_bytes + FOOTPRINT * texts

    @property
    def uses_a_tool_proxy(self) -> bool:
        return bool(self._steps or self._turns)

    def conversation(self, transcript: Transcript | None, door: Door) -> Conversation:
        """A snapshot, since a review may outlast the calls that follow it."""
        transcript = transcript or self.transcript
        seen = Conversation(transcript, tuple(self._steps.values()), self._recent_failures.copy())
        if door not in CLIENT_RUNS or (transcript.messages and transcript.whole):
            return seen
        # With no messages to say what became of them, rules must allow that they ran.
        unheard = (step for step in self._advised if not seen.saw(step.call))
        return msgspec.structs.replace(seen, observed=(*self._steps.values(), *unheard))

    def open_turn(self, review: Review) -> Turn | None:
        since = review.created_at - MEMORY_SECONDS
        turns = [e for e in self._turns if e.backend == review.backend and e.rejected_at > since]
        calls = outlines(review) if turns else []
        return next((turn for turn in reversed(turns) if turn.is_retried_by(calls)), None)

    def refuse_if_stale(self) -> None:
        if self.is_stale:
            raise Unavailable("the session cannot be read from the store")

    def replay(self, reviews: Iterable[Review], results: Iterable[Result]) -> None:
        """Take in stored records in the order of their events, less those that are known."""
        events: list[tuple[float, Review | Result]] = [(r.decided_at, r) for r in reviews]
        begun = {each.id: moment for moment, each in events if isinstance(each, Review)}
        events += [(max(r.finished_at, begun.get(r.review_id, 0)), r) for r in results]
        for _, event in sorted(events, key=lambda each: each[0]):
            if isinstance(event, Review):
                self.note(event)
            else:
                self.finish(event)

    def note(self, review: Review, transcript: Transcript | None = None) -> None:
        if review.id in self.noted:
            return
        self.noted.add(review.id)
        self.approvals.note(review, transcript)
        self.user = review.user or self.user
        for call in calls_in(review.drafts):
            # The rest were read before their review, but a model may have been asked for more.
            if call.is_stored or len(review.drafts) > 1:
                self.secrets.read_call(call)
        self._held_bytes += sum(
            _OVERHEAD_BYTES + len(call.exact) for call in calls_in(review.drafts)
        )
        if review.released is not None:
            self._note_release(review, review.drafts[review.released])
        elif review.verdict and review.verdict.rejects and review.verdict.reviewer != APPROVAL:
            self._note_rejection(review, review.verdict)

    def finish(self, result: Result) -> None:
        key, outcome = (result.review_id, result.position), result.outcome
        if key in self.finished or key not in self._steps:
            return
        self.finished.add(key)
        step = self._steps[key]
        self._steps[key] = self.latest = msgspec.structs.replace(step, outcome=outcome)
        self._held_bytes += len(outcome.text or "")
        for text in filter(None, (outcome.text, outcome.location)):
            self.secrets.read_result(text)
        if not outcome.has_failed:
            self._recent_failures.clear()
        elif outcome.futile_seconds:
            until = result.finished_at + outcome.futile_seconds
            backend, mark = self._origins[result.review_id]
            self._recent_failures[backend, step.call.fingerprint] = RecentFailure(None, until, mark)

    def _note_release(self, review: Review, draft: Draft) -> None:
        self._end_turn(review)
        is_forwarded = review.door not in CLIENT_RUNS
        if not (is_forwarded or review.reports_results):
            self._advised += [Step(call, UNKNOWN) for call in draft.calls]
            self._recent_failures.clear()  # We will not hear what the client's run changed.
            return
        self._origins[review.id] = review.backend, review.mark
        for position, call in enumerate(draft.calls):
            self._steps[review.id, position] = Step(call, UNKNOWN, seen=is_forwarded)

    def _note_rejection(self, review: Review, overall: Verdict) -> None:
        until, earlier = review.decided_at + MEMORY_SECONDS, self._end_turn(review)
        if not review.last_round and (turn := Turn.after(review, earlier)):
            self._turns.append(turn)

        verdicts = review.verdicts if len(review.drafts) > 1 else (overall,)
        for draft, verdict in zip(review.drafts, verdicts, strict=True):
            # In a draft of several calls, there is no telling which one was at fault.
            if verdict and verdict.rejects and len(draft.calls) == 1:
                which = review.backend, draft.calls[0].fingerprint
                repeated = verdict.reviewer == "repeats" and self._recent_failures.get(which)
                self._recent_failures[which] = RecentFailure(
                    verdict, repeated.until if repeated else until, review.mark
                )

    def _end_turn(self, review: Review) -> Turn | None:
        if turn := next((each for each in self._turns if each.id == review.retry_of), None):
            self._turns.remove(turn)
        return turn


class StoredSession(Session):
    """Its conversation can have the secrets put back that the store masked."""

    def __init__(self, session_id: str, mask_key: str) -> None:
        super().__init__(session_id, mask_key)
        self._mask_key = mask_key
        self._masked_calls: dict[bytes, Call] = {}

    def replay(self, reviews: Iterable[Review], results: Iterable[Result]) -> None:
        reviews = list(reviews)
        calls = (call for review in reviews for call in calls_in(review.drafts))
        self._masked_calls |= {c.fingerprint: c for c in calls if b"[redacted" in c.exact}
        super().replay(reviews, results)

    def conversation(self, transcript: Transcript | None, door: Door) -> Conversation:
        seen = super().conversation(transcript, door)
        known = self._masked_calls
        masked = {key: known[key] for _, key in seen.recent_failures if key in known}
        return StoredConversation.of(seen, self._mask_key, masked)


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: LRUCache[str, Session] = LRUCache(_CACHE_BYTES, lambda each: each.size)
        # A session that is in use must stay the only one of its id, even once evicted.
        self._live: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()
        #: Those that were in use during an erasure. They last only as long as their requests.
        self._outdated: weakref.WeakSet[Session] = weakref.WeakSet()

    async def get(self, session_id: str) -> Session:
        """If the store fails, the session `is_stale`, which only shadow mode puts up with."""
        if not (session := self._live.get(session_id)):
            session = self._live[session_id] = StoredSession(session_id, self._store.mask_key)
            self._store.session_secrets[session_id] = session.secrets.echoes
        if session.is_stale or self._store.is_shared:
            await self._catch_up(session)
        return session

    async def join(self, session_id: str, user: str | None) -> Session:
        """For a request. Raises BadInput if the session is another user's."""
        session = await self.get(checked_name(session_id, "session"))
        if user and session.user not in (None, checked_name(user, "user")):
            raise BadInput("this session belongs to another X-Reviewer-User")
        session.user = user or session.user
        return session

    def forget(self) -> None:
        """After an erasure. Those that remain are rebuilt from the store."""
        self._recent.clear()
        self._outdated |= self._live.values()
        self._store.forget()

    def keep(self, session: Session) -> None:
        """Call after a change, so that the cache knows the new size."""
        with contextlib.suppress(ValueError):  # It is larger than the whole cache.
            if session not in self._outdated:
                self._recent[session.id] = session

    async def supply(
        self, session: Session, transcript: Transcript | None, toolset: ToolSet | None
    ) -> None:
        session.refuse_if_stale()
        await self._store.make_room()
        self.update(session, transcript, toolset)
        await self._store.share()

    def update(
        self, session: Session, transcript: Transcript | None, toolset: ToolSet | None
    ) -> None:
        session.transcript = transcript or session.transcript
        session.toolset = toolset or session.toolset
        self._read_secrets(session)
        if not self._store.is_behind:
            session.revision = f"{new_id()}.{session.transcript.mark}"
            self._store.add_session(
                session.id, session.user, session.revision, session.transcript, session.toolset
            )
        self.keep(session)

    @contextlib.asynccontextmanager
    async def turn_to_write(self, session: Session) -> AsyncIterator[Confirm]:
        """One write at a time in a session, across all processes.

        A lease can run out while its owner is cut off. So confirm it after the write's record is
        stored: whoever holds it next is then sure to see that record.
        """
        async with session.writing:
            if not self._store.is_shared:
                yield self._confirm_alone
                return
            key, owner, pause = f"write {session.id}", new_id(), 0.005

            async def confirm() -> None:
                if not await self._store.ask(claims.renew, key, owner, _LEASE_SECONDS):
                    raise Unavailable("another write in this session overtook it")

            while not await self._store.ask(claims.claim, [key], owner, _LEASE_SECONDS):
                await asyncio.sleep(pause := min(2 * pause, 0.25))
            renewals = asyncio.create_task(_renew_forever(confirm))
            try:
                await self._catch_up(session)
                yield confirm
            finally:
                renewals.cancel()
                with contextlib.suppress(Unavailable):
                    await self._store.ask(claims.release, key, owner)

    def _read_secrets(self, session: Session) -> None:
        marks = partial(session.toolset.marks, self._store.overrides)
        session.secrets.read_messages(session.transcript, marks)

    async def _confirm_alone(self) -> None:
        if self._store.is_shared:
            raise Unavailable("another proxy joined the store, and may have overtaken it")

    async def _catch_up(self, session: Session) -> None:
        known = KnownRecords(session.noted, session.finished, session.revision)
        try:
            update = await self._store.session_update(session.id, known)
        except Unavailable:
            session.is_stale = True
            return
        if update.supplied and session.revision == known.revision:
            _take_in(session, update.supplied)
        session.replay(update.reviews, update.results)
        if update.supplied:
            self._read_secrets(session)
        session.is_stale = False
        self.keep(session)


class WriteLock:
    """A session's turn to write, which a held call gives up. With no session it does nothing."""

    def __init__(self, sessions: Sessions, session: Session | None) -> None:
        self._sessions = sessions
        self._session = session
        self._held: tuple[AbstractAsyncContextManager[Confirm], Confirm] | None = None

    async def acquire(self) -> Self:
        if self._session:
            turn = self._sessions.turn_to_write(self._session)
            self._held = turn, await turn.__aenter__()
        return self

    async def release(self, *_: object) -> None:
        if held := self._held:
            self._held = None
            await held[0].__aexit__(None, None, None)

    async def confirm(self) -> None:
        if self._held:
            await self._held[1]()

    __aenter__, __aexit__ = acquire, release


def checked_name(text: str, of_what: str) -> str:
    if not _NAME.fullmatch(text):
        raise BadInput(f"a {of_what} id is 1 to 256 printable ASCII characters")
    return text


def _take_in(session: Session, supplied: SuppliedConversation) -> None:
    session.revision, session.user = supplied.revision, supplied.user or session.user
    if supplied.messages:
        session.transcript = read_transcript(supplied.messages, whole=supplied.whole)
        if mark := supplied.revision.partition(".")[2]:
            session.transcript = StoredTranscript(
                **asdict(session.transcript), first_mark=int(mark)
            )
    if supplied.tools:
        session.toolset = read_toolset(supplied.tools)


async def _renew_forever(confirm: Confirm) -> None:
    while True:
        await asyncio.sleep(_LEASE_SECONDS / 3)
        with contextlib.suppress(Unavailable):
            await confirm()
