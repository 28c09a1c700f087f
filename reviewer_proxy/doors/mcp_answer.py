"""Finds the response to one MCP request in a JSON body or a stream of events."""

import contextlib
from collections.abc import Callable

import aiohttp
from multidict import CIMultiDict

from reviewer_proxy.domain.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.flows.mcp_calls import Inspector
from reviewer_proxy.wire import mcp, sse

_LARGEST_ANSWER = 32 * 2**20


class McpAnswer:
    def __init__(
        self,
        response: aiohttp.ClientResponse,
        request_id: mcp.RequestId | None,
        inspector: Inspector,
        on_list_changed: Callable[[], None],
    ) -> None:
        self._status = response.status
        streams = "event-stream" in response.headers.get("Content-Type", "")
        self._events = sse.Splitter() if streams else None
        self._request_id = request_id
        self._inspector = inspector
        self._on_list_changed = on_list_changed
        self._body = bytearray()
        self._found: mcp.Json = {}
        self._outcome: Outcome | None = None
        self.hold_bytes = 0 if streams else inspector.hold_bytes
        #: Of a stream: the start of an event, kept back until it is whole or proves too large.
        self._held = bytearray() if streams and inspector.hold_bytes else None

    @property
    def is_complete(self) -> bool:
        return bool(self._found)

    def add(self, piece: bytes) -> bytes:
        if self._events:
            return self._add_events(self._events, piece)
        if self._request_id is not None and len(self._body) < _LARGEST_ANSWER:
            self._body += piece
        return piece

    def rest(self) -> bytes:
        held, self._held = bytes(self._held or b""), None
        return held

    def amend(self, headers: CIMultiDict[str], whole: bytes | None) -> bytes | None:
        if self._events:
            headers.popall("Content-Length", None)
        elif whole and self.response():
            self._outcome, whole = self._inspector.answer(whole, self._found)
        return whole

    def discard(self) -> None:
        self._body.clear()

    def response(self) -> mcp.Json:
        if self._body and not self._found:
            self._found = mcp.server_message(bytes(self._body))
        return self._found

    def outcome(self) -> Outcome:
        found, is_turned_away = self.response(), 400 <= self._status < 500
        if not found:
            return NOT_SENT if is_turned_away else UNKNOWN
        outcome = self._outcome or self._inspector.outcome(found)
        return outcome.given("none") if is_turned_away and "error" in found else outcome

    def _add_events(self, splitter: sse.Splitter, piece: bytes) -> bytes:
        events: list[bytes] = []
        with contextlib.suppress(ValueError):
            events += splitter.feed(piece)
        taken = list(map(self._take, events))
        if self._held is None:
            return piece
        self._held += piece
        del self._held[: sum(map(len, events))]
        is_done = self._found or len(self._held) > self._inspector.hold_bytes
        return b"".join(taken) + (self.rest() if is_done else b"")

    def _take(self, event: bytes) -> bytes:
        if mcp.LIST_CHANGED in event:
            self._on_list_changed()
        if self._request_id is None:
            return event
        try:
            data = sse.data_of(event)
        except ValueError:
            return event
        body = mcp.server_message(data)
        if body.get("id") != self._request_id or "method" in body:
            return event
        self._found = body
        if self._held is None:
            return event
        self._outcome, amended = self._inspector.answer(data, body)
        return event if amended is data else sse.with_data(event, amended)
