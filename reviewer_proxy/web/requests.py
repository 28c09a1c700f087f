"""What every route reads from a request, within its key's limits."""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import TypeVar

import msgspec
from aiohttp import web

from reviewer_proxy.clients.backends import SESSION_HEADER, USER_HEADER, Backend
from reviewer_proxy.config.settings import LimitsConfig
from reviewer_proxy.core.errors import BadInput, TooLarge
from reviewer_proxy.engine.sessions import Session, Sessions, checked_name
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.http import bodies
from reviewer_proxy.protocols.http.calls import HttpRequest

_T = TypeVar("_T")


class RateLimiter:
    def __init__(self, limits: LimitsConfig) -> None:
        self.limits = limits
        self.requests = self.bytes = 0
        self._tokens = math.inf
        self._checked = time.monotonic()

    def enter(self) -> None:
        """The caller takes one from `requests` when it is done."""
        now, rate = time.monotonic(), self.limits.requests_per_minute
        self._tokens = min(rate, self._tokens + (now - self._checked) * rate / 60)
        self._checked = now
        if self._tokens < 1:
            raise _busy(f"requests_per_minute is {rate}", (1 - self._tokens) * 60 / rate)
        if self.requests >= self.limits.concurrency:
            raise _busy(f"concurrency is {self.limits.concurrency}")
        self._tokens -= 1
        self.requests += 1

    def hold(self, size: int) -> None:
        """The caller takes it from `bytes` when it is done."""
        if self.bytes + size > self.limits.bytes_in_flight:
            raise _busy(f"bytes_in_flight is {self.limits.bytes_in_flight}")
        self.bytes += size


def _busy(limit: str, seconds: float = 1) -> web.HTTPError:
    text = f"The request is past a limit, and nothing ran: {limit}. Try again shortly."
    return web.HTTPTooManyRequests(text=text, headers={"Retry-After": str(math.ceil(seconds))})


class RequestBudget(msgspec.Struct):
    """What a request may use, and the memory that it has taken."""

    limiter: RateLimiter
    upstreams: frozenset[str] | None
    seconds: float
    bytes: int = 0

    def may_use(self, upstream: str) -> bool:
        return self.upstreams is None or upstream in self.upstreams

    def hold(self, size: int) -> None:
        self.limiter.hold(size)
        self.bytes += size


BUDGET = web.RequestKey("budget", RequestBudget)


async def read_target(
    request: web.Request,
    prefix: str,
    backends: Mapping[str, Backend],
    limits: Mapping[str, int] | None = None,
) -> tuple[Backend, HttpRequest]:
    """The backend that `PREFIX/NAME/...` names, and the request as it would go there."""
    if not request.raw_path.isascii():
        raise BadInput("the URL must be percent-encoded")
    for header, value in request.raw_headers:
        if not value.isascii() and value.decode(errors="ignore").encode() != value:
            raise BadInput(f"the header {header.decode()} is not UTF-8, so it cannot be passed on")
    url = request.rel_url
    name, slash, rest = url.raw_path.removeprefix(prefix).partition("/")
    backend = find_backend(request, backends, name)
    body = await read_bytes(request, limits[name] if limits else request.client_max_size)
    return backend, HttpRequest(
        request.method, slash + rest, url.raw_query_string, request.headers, body
    )


def find_backend(request: web.Request, backends: Mapping[str, _T], name: str) -> _T:
    refuse_other_upstreams(request, name)
    if name not in backends:
        known = ", ".join(filter(request[BUDGET].may_use, backends)) or "none"
        raise web.HTTPNotFound(text=f"There is no backend of that name. Configured: {known}.")
    return backends[name]


def refuse_other_upstreams(request: web.Request, name: str) -> None:
    if not request[BUDGET].may_use(name):
        raise web.HTTPForbidden(text="That backend is not among this key's upstreams.")


async def read_bytes(request: web.Request, limit: int) -> bytes:
    budget, content = request[BUDGET], request.content
    size, received = request.content_length or 0, 0
    pieces: list[bytes] = []
    deadline = asyncio.get_running_loop().time() + budget.seconds
    while max(size, received) <= limit:
        if content.at_eof():
            return b"".join(pieces)
        pieces.append(content.read_nowait() or await _next_piece(request, deadline))
        received += len(pieces[-1])
        budget.hold(len(pieces[-1]))
    raise TooLarge(f"the body is too large: max_body_bytes allows {limit} bytes")


async def _next_piece(request: web.Request, deadline: float) -> bytes:
    try:
        async with asyncio.timeout_at(deadline):
            return await request.content.readany()
    except TimeoutError:
        text = "The body did not arrive within server.client_seconds, and nothing ran."
        raise web.HTTPRequestTimeout(text=text) from None


async def read_plain_bytes(request: web.Request) -> bytes:
    encoding, limit = request.headers.get("Content-Encoding", ""), request.client_max_size
    data = bodies.decompress(await read_bytes(request, limit), encoding, limit)
    if encoding:
        request[BUDGET].hold(len(data))
    return data


async def read_json(request: web.Request, shape: type[_T], if_empty: bytes = b"") -> _T:
    data = await read_plain_bytes(request) or if_empty
    return decode(data, shape)


async def read_session(request: web.Request, sessions: Sessions) -> Session | None:
    named = request.headers.get(SESSION_HEADER)
    return await sessions.join(named, read_user(request)) if named else None


def read_user(request: web.Request) -> str | None:
    user = request.headers.get(USER_HEADER)
    return checked_name(user, "user") if user else None
