"""Finds reviews that the metrics should count as one. No link affects history or permissions.

A retry with no session belongs to the turn of its rejection. A call that passes two proxies, such
as the model proxy and then the tool proxy, is one call.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import msgspec
from cachetools import LRUCache, TTLCache
from msgspec.structs import replace

from reviewer_proxy.core.background import Background
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.record import Door, Review
from reviewer_proxy.engine.turns import Outline, Turn, outlines
from reviewer_proxy.store import links
from reviewer_proxy.store.activity import Counted
from reviewer_proxy.store.records import Store

LINK_SECONDS = 120
#: A call passes a model proxy, then a hook, then any other entry point.
_EARLY: tuple[Door, ...] = ("hook", "model")
_EARLIER: dict[Door, tuple[Door, ...]] = {"model": (), "hook": ("model",)}
_MOST_KEYS, _MOST_TURNS, _MOST_TOOLS, _MOST_SIGHTINGS = 50_000, 8, 1000, 256
_LONGEST_VALUE, _LARGE_CALL = 200, 4096
#: How long another process may take to store a review, and how far its clock may be out.
_LAG_SECONDS, _SKEW_SECONDS = 0.3, 5


class _LoneTurns:
    """The open turns of calls with no session."""

    def __init__(self) -> None:
        self._turns: TTLCache[Hashable, deque[Turn]] = TTLCache(_MOST_KEYS, LINK_SECONDS)

    def find(self, review: Review) -> Turn | None:
        caller = _caller(review)
        if not (_may_be_retry(review) and caller in self._turns):
            return None
        calls = outlines(review)
        for key, by_its_agent in _keys(review, calls):
            for turn in reversed(self._turns.get(key, ())):
                is_recent = 0 <= review.created_at - turn.rejected_at < LINK_SECONDS
                is_open = turn.is_open and is_recent and turn.id != review.id
                if is_open and turn.is_retried_by(calls, by_its_agent=by_its_agent):
                    return turn
        return None

    def note(self, review: Review, earlier: Turn | None) -> bool:
        """Whether the review opens, continues or ends a turn."""
        if not _may_be_retry(review) or review.status == "unavailable":
            return False
        if earlier:
            earlier.is_open = False
        if review.choice is None and (turn := Turn.after(review, earlier)):
            for key, _ in _keys(review, turn.rejected):
                self._turns[key] = turns = self._turns.get(key) or deque(maxlen=_MOST_TURNS)
                turns.append(turn)
            return True
        return earlier is not None


def _may_be_retry(review: Review) -> bool:
    return review.session is None and review.mode == "enforce" and review.door != "model"


def _caller(review: Review) -> Hashable:
    return review.backend, review.caller, review.user


def _keys(review: Review, calls: list[Outline]) -> Iterator[tuple[Hashable, bool]]:
    """From the surest to the least, each with whether only one agent's calls can be under it."""
    caller = _caller(review)
    if review.trace:
        yield (caller, review.trace), True
    for call in calls:
        yield (caller, call.key), False
    yield caller, review.user is not None


class _Origin(msgspec.Struct):
    """The one review that counts for a call."""

    id: str
    #: None until it has its verdict.
    counted: Counted | None = None


class _Sighting(NamedTuple):
    origin: _Origin
    session: str | None
    user: str | None
    values: frozenset[int]
    at: float

    @classmethod
    def of(cls, review: Review, call: Call, origin: _Origin) -> "_Sighting":
        given, is_large = call.arguments.items(), len(call.exact) > _LARGE_CALL
        values = frozenset(hash((k, _plain(v, is_large))) for k, v in given if v is not None)
        session = None if review.door == "hook" else review.lasting_session  # The agent's own.
        return cls(origin, session, review.user, values, review.created_at)

    def leads_to(self, later: "_Sighting") -> bool:
        """A framework may add default arguments, and may name its session at one proxy only."""
        return (
            self.values <= later.values
            and 0 <= later.at - self.at < LINK_SECONDS
            and (None in (self.session, later.session) or self.session == later.session)
            and (None in (self.user, later.user) or self.user == later.user)
        )


def _plain(value: object, is_large: bool) -> Hashable:
    """A number may become text on its way into a URL, and 70 may become 70.0."""
    if isinstance(value, list | dict):
        # Reading a large call through would cost as much as its review.
        return len(value) if is_large else msgspec.json.encode(value, order="sorted")
    return str(value)[:_LONGEST_VALUE].lower().removesuffix(".0")


class _Sightings:
    """Calls that a model proxy or a hook has released, and that may come by again."""

    def __init__(self) -> None:
        self._by_tool: LRUCache[Hashable, deque[_Sighting]] = LRUCache(_MOST_TOOLS)

    def note(self, review: Review, origin: _Origin) -> None:
        for call in () if review.released is None else review.drafts[review.released].calls:
            key = _tool_key(review.door, review, call)
            if (seen := self._by_tool.get(key)) is None:
                self._by_tool[key] = seen = deque(maxlen=_MOST_SIGHTINGS)
            seen.append(_Sighting.of(review, call, origin))

    def find(self, review: Review, *, take: bool) -> _Origin | None:
        if not (self._by_tool.currsize and (call := review.first_call)):
            return None
        for door in _EARLIER.get(review.door, _EARLY):
            if seen := self._by_tool.get(_tool_key(door, review, call)):
                again = _Sighting.of(review, call, _Origin(review.id))
                if found := next((each for each in reversed(seen) if each.leads_to(again)), None):
                    if take:
                        seen.remove(found)
                    return found.origin
        return None


def _tool_key(door: Door, review: Review, call: Call) -> Hashable:
    """A model knows an MCP server's tool as `mcp__SERVER__TOOL`."""
    return door, review.mode, call.name.rpartition("__")[2].lower()


class Linker:
    def __init__(self, store: Store, background: Background) -> None:
        #: Whether a call may have passed a model proxy on its way.
        self.has_model_proxy = False
        self._store = store
        self._background = background
        self._turns, self._sightings = _LoneTurns(), _Sightings()
        self._under_way: dict[str, _Origin] = {}
        self._known: TTLCache[str, None] = TTLCache(_MOST_KEYS, LINK_SECONDS)
        self._reading = asyncio.Lock()
        self._read_at = 0.0

    def forget(self) -> None:
        """After an erasure."""
        self._turns, self._sightings = _LoneTurns(), _Sightings()

    def note_shadowed(self, review: Review) -> None:
        """Its call is on its way before its verdict is in."""
        if review.door in _EARLY:
            self._under_way[review.id] = origin = _Origin(review.id)
            self._sightings.note(review, origin)
            self._publish(review)

    def link(self, review: Review, label: str) -> Review:
        """Call once the review has its verdict. `label` is its tool's name in the metrics."""
        origin = self._under_way.pop(review.id, None)
        if origin and origin.id != review.id and not review.first_rejected:
            return replace(review, duplicate_of=origin.id)
        review = self._with_links(review)
        if review.door in _EARLY and review.released is not None:
            if origin is None:
                self._sightings.note(review, origin := _Origin(review.id))
                self._publish(review)
            origin.id, origin.counted = review.duplicate_of or review.id, Counted.of(review, label)
        return review

    def has_seen(self, review: Review) -> bool:
        return self._sightings.find(review, take=False) is not None

    def may_link_elsewhere(self, review: Review) -> bool:
        """Whether it may belong with a review that another process made."""
        if not self._store.is_shared or review.retry_of or review.duplicate_of:
            return False
        may_be_second = review.door == "mcp" or (self.has_model_proxy and review.door != "model")
        return may_be_second or _may_be_retry(review)

    async def catch_up(self) -> None:
        """Waits to hear of the reviews that other processes have made until now."""
        due = time.time() + _LAG_SECONDS
        await asyncio.sleep(2 * _LAG_SECONDS)  # So that one reading serves many.
        async with self._reading:
            if self._read_at < due:
                await self.read_store()

    async def read_store(self) -> None:
        since = max(self._read_at - _SKEW_SECONDS, time.time() - LINK_SECONDS)
        self._read_at = time.time()
        with contextlib.suppress(Unavailable):
            ids = await self._store.ask(links.linkable_since, since)
            unknown = [each for each in ids if each not in self._known]
            for review in await self._store.ask(links.reviews_named, unknown) if unknown else ():
                self._known[review.id] = None
                self._turns.note(review, self._turns.find(review) if review.retry_of else None)
                if review.door in _EARLY:
                    origin = _Origin(review.id, Counted.of(review, review.tool))
                    self._sightings.note(review, origin)

    async def link_late(self, review: Review, label: str) -> Review | None:
        """For a review that has been stored and counted. None if it stays as it is."""
        await self.catch_up()
        linked = self._with_links(review, is_new=False)
        if linked is review:
            return None
        self._store.sums.count(Counted.of(review, label), -1)
        self._store.sums.count(Counted.of(linked, label))
        names = "retry_of", "duplicate_of", "unchanged"
        await self._store_links(review.id, **{name: getattr(linked, name) for name in names})
        return linked

    def _with_links(self, review: Review, *, is_new: bool = True) -> Review:
        turn = None if review.retry_of else self._turns.find(review)
        if turn:
            review = replace(review, retry_of=turn.id, unchanged=turn.is_unchanged_in(review))
        if (turn or is_new) and self._turns.note(review, turn):
            self._publish(review, always=True)
        if review.status != "unavailable" and (origin := self._sightings.find(review, take=True)):
            return self._counted_once(review, origin)
        return review

    def _counted_once(self, review: Review, origin: _Origin) -> Review:
        """Of two reviews of one call, the first that objects counts, or else the first."""
        first = origin.counted
        has_passed = first is None or first.status in ("approve", "unavailable")
        if review.status == "approve" or (review.mode == "shadow" and not has_passed):
            return replace(review, duplicate_of=origin.id)
        if has_passed:
            if first:
                self._store.sums.count(first, -1)
                self._background.start(self._store_links(origin.id, duplicate_of=review.id))
            origin.id, origin.counted = review.id, Counted.of(review, review.tool)
        return review

    async def _store_links(self, review_id: str, **values: object) -> None:
        with contextlib.suppress(Unavailable):
            await self._store.transact(links.set_links, review_id, **values)

    def _publish(self, review: Review, *, always: bool = False) -> None:
        """With `always`, for this process too, should it restart."""
        if (always or self._store.is_shared) and not self._store.is_behind:
            self._known[review.id] = None
            self._store.add_linkable(review.id)
