"""What every door reads from a request: its target, its body and its session."""

import codecs
import re
from collections.abc import Mapping
from typing import TypeVar

from aiohttp import web

from reviewer_proxy.domain.errors import BadInput, TooLarge
from reviewer_proxy.flows.session import Session
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.upstream.backends import SESSION_HEADER, USER_HEADER, Backend
from reviewer_proxy.wire import bodies, chat
from reviewer_proxy.wire.http_call import HttpRequest

_T = TypeVar("_T")
_SESSION_ID = re.compile(r"[ -~]{1,256}")


async def read_target(
    request: web.Request,
    prefix: str,
    backends: Mapping[str, Backend],
    limits: Mapping[str, int] | None = None,
) -> tuple[Backend, HttpRequest]:
    """The backend that `PREFIX/NAME/...` names, and the request as it would go there."""
    if not request.raw_path.isascii():
        raise BadInput("the URL must be percent-encoded")
    url = request.rel_url
    name, slash, rest = url.raw_path.removeprefix(prefix).partition("/")
    backend = find_backend(backends, name)
    body = await read_bytes(request, limits[name] if limits else request.client_max_size)
    return backend, HttpRequest(
        request.method, slash + rest, url.raw_query_string, request.headers, body
    )


def find_backend(backends: Mapping[str, _T], name: str) -> _T:
    if name not in backends:
        known = ", ".join(backends) or "none"
        raise web.HTTPNotFound(text=f"There is no backend of that name. Configured: {known}.")
    return backends[name]


async def read_bytes(request: web.Request, limit: int) -> bytes:
    size = request.content_length or 0
    pieces: list[bytes] = []
    received = 0
    while max(size, received) <= limit:
        if request.content.at_eof():
            return b"".join(pieces)
        pieces.append(await request.content.readany())
        received += len(pieces[-1])
    raise TooLarge(f"the body is too large: max_body_bytes allows {limit} bytes")


async def read_plain_bytes(request: web.Request) -> bytes:
    encoding, limit = request.headers.get("Content-Encoding", ""), request.client_max_size
    return bodies.decompress(await read_bytes(request, limit), encoding, limit)


async def read_json(request: web.Request, shape: type[_T]) -> _T:
    data = await read_plain_bytes(request)
    return chat.decode(data.removeprefix(codecs.BOM_UTF8), shape)


async def read_session(request: web.Request, sessions: Sessions) -> Session | None:
    named = request.headers.get(SESSION_HEADER)
    return await join_session(request, sessions, session_id(named)) if named else None


async def join_session(request: web.Request, sessions: Sessions, name: str) -> Session:
    session, user = await sessions.get(name), read_user(request)
    if user and session.user not in (None, user):
        raise BadInput(f"this session belongs to another {USER_HEADER}")
    session.user = user or session.user
    return session


def read_user(request: web.Request) -> str | None:
    user = request.headers.get(USER_HEADER)
    if user and not _SESSION_ID.fullmatch(user):
        raise BadInput("a user id is 1 to 256 printable ASCII characters")
    return user or None


def session_id(text: str) -> str:
    if not _SESSION_ID.fullmatch(text):
        raise BadInput("a session id is 1 to 256 printable ASCII characters")
    return text
