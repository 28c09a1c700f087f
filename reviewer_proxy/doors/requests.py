"""What every door reads from a request: its body, within the limit, and its session."""

import codecs
import re
from typing import TypeVar

from aiohttp import web

from reviewer_proxy.domain.errors import BadInput, TooLarge
from reviewer_proxy.flows.session import Session
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.upstream.backends import SESSION_HEADER
from reviewer_proxy.wire import bodies, chat

_T = TypeVar("_T")
_SESSION_ID = re.compile(r"[ -~]{1,256}")


async def read_bytes(request: web.Request) -> bytes:
    limit = request.client_max_size
    size = request.content_length or 0
    pieces: list[bytes] = []
    received = 0
    while max(size, received) <= limit:
        if request.content.at_eof():
            return b"".join(pieces)
        pieces.append(await request.content.readany())
        received += len(pieces[-1])
    raise TooLarge(f"the body is too large: server.max_body_bytes allows {limit} bytes")


async def read_json(request: web.Request, shape: type[_T]) -> _T:
    encoding = request.headers.get("Content-Encoding", "")
    data = bodies.decompress(await read_bytes(request), encoding, request.client_max_size)
    return chat.decode(data.removeprefix(codecs.BOM_UTF8), shape)


async def read_session(request: web.Request, sessions: Sessions) -> Session | None:
    named = request.headers.get(SESSION_HEADER)
    return await sessions.get(session_id(named)) if named else None


def session_id(text: str) -> str:
    if not _SESSION_ID.fullmatch(text):
        raise BadInput("a session id is 1 to 256 printable ASCII characters")
    return text
