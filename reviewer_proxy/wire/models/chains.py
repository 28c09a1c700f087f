"""The history behind a Responses id, which the provider keeps and the client leaves out."""

import contextlib
import hashlib
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache

from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.wire.http_call import HttpRequest
from reviewer_proxy.wire.models.exchange import BrokenReply, Ending, Exchange, reading
from reviewer_proxy.wire.models.history import History
from reviewer_proxy.wire.models.responses import ResponsesExchange

_CACHE_BYTES = 64 * 2**20
_CREDENTIALS = ("Authorization", "api-key", "x-api-key")


class Chains:
    def __init__(self) -> None:
        self._histories: LRUCache[bytes, History] = LRUCache(
            _CACHE_BYTES, lambda history: len(history.encoded) + 1024
        )

    def forget(self) -> None:
        self._histories.clear()

    def recall(self, upstream: str, request: HttpRequest, exchange: Exchange) -> None:
        if isinstance(exchange, ResponsesExchange) and exchange.parent:
            key = _key(upstream, request, exchange.parent)
            exchange.earlier = self._histories.get(key, exchange.earlier)

    def remember(
        self, upstream: str, request: HttpRequest, exchange: Exchange, endings: Sequence[Ending]
    ) -> None:
        if (
            isinstance(exchange, ResponsesExchange)
            and endings
            and exchange.get("store") is not False
        ):
            with contextlib.suppress(BrokenReply), reading:
                parent, history = exchange.afterwards(endings[0])
                self._histories[_key(upstream, request, parent)] = history


def without_our_ids(request: HttpRequest) -> HttpRequest:
    """For relayed routes that take a history, which may hold ids that only the proxy knows."""
    if request.path.endswith(("/responses/compact", "/responses/input_tokens")):
        with contextlib.suppress(BadInput):
            return msgspec.structs.replace(request, body=ResponsesExchange(request.body).body)
    return request


def _key(upstream: str, request: HttpRequest, parent: str) -> bytes:
    """Whoever holds the same key at the same provider could read that history there too."""
    caller = [request.headers.get(name) for name in _CREDENTIALS]
    return hashlib.sha256(ascii([upstream, parent, caller]).encode()).digest()
