"""The history behind a Responses id, which the provider keeps and the client leaves out."""

import contextlib
import hashlib
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache

from reviewer_proxy.clients.backends import USER_HEADER
from reviewer_proxy.core.conversation import Message
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.core.record import new_id
from reviewer_proxy.protocols import review_api
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.protocols.llm.exchange import BrokenReply, Ending, reading
from reviewer_proxy.protocols.llm.history import FOOTPRINT, History
from reviewer_proxy.protocols.llm.responses import ResponsesExchange
from reviewer_proxy.store.reading import KnownRecords, SuppliedConversation
from reviewer_proxy.store.records import Store

_CACHE_BYTES = 64 * 2**20
_CALLER = ("Authorization", "api-key", "x-api-key", USER_HEADER)


class ResponseHistoryCache:
    """In memory, or in the store where the next request may go to another process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._histories: LRUCache[str, History] = LRUCache(
            _CACHE_BYTES, lambda history: FOOTPRINT * len(history.encoded) + 1024
        )

    def forget(self) -> None:
        self._histories.clear()

    async def recall(
        self, upstream: str, request: HttpRequest, exchange: ResponsesExchange
    ) -> None:
        if not exchange.parent:
            return
        key = _key(upstream, request, exchange.parent)
        exchange.earlier = self._histories.get(key, exchange.earlier)
        if self._store.is_shared:
            with contextlib.suppress(Unavailable):
                if stored := (await self._store.session_update(key, KnownRecords())).supplied:
                    exchange.earlier = _history(stored)

    async def remember(
        self,
        upstream: str,
        request: HttpRequest,
        exchange: ResponsesExchange,
        endings: Sequence[Ending],
        owner: str | None,
    ) -> None:
        """`owner` is the name under which it is erased."""
        if not endings or exchange.get("store") is False:
            return
        with contextlib.suppress(BrokenReply):
            with reading:
                parent, history = exchange.afterwards(endings[0])
                key = _key(upstream, request, parent)
                if not self._store.is_shared:
                    self._histories[key] = history
                    return
            if not self._store.is_behind:
                tools = review_api.toolset_of(history.tools)
                self._store.add_session(key, owner, new_id(), history.transcript(), tools)
                await self._store.share()


def without_our_ids(request: HttpRequest) -> HttpRequest:
    """For relayed routes that take a history, which may hold ids that only the proxy knows."""
    if request.path.endswith(("/responses/compact", "/responses/input_tokens")):
        with contextlib.suppress(BadInput):
            return msgspec.structs.replace(request, body=ResponsesExchange(request.body).body)
    return request


def _key(upstream: str, request: HttpRequest, parent: str) -> str:
    """Whoever holds the same key at the same provider could read that history there too."""
    caller = [request.headers.get(name) for name in _CALLER]
    digest = hashlib.sha256(ascii([upstream, parent, caller]).encode()).hexdigest()
    return f"\n{digest}"  # No session that a client names can start so.


def _history(stored: SuppliedConversation) -> History:
    tools = msgspec.json.decode(stored.tools or b"[]")
    return History.of(
        decode(stored.messages or b"[]", list[Message]),
        [(each["name"], each["description"], each["parameters"]) for each in tools],
        whole=stored.whole,
    )
