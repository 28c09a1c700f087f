"""Reads what came of a call from the backend's response."""

import aiohttp
import msgspec
from multidict import CIMultiDict

from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.wire.bodies import decompress
from reviewer_proxy.wire.http_call import HttpRequest

_READABLE = ("gzip", "deflate", "identity")


class ResultCopy:
    """Keeps the body while it is small enough."""

    is_complete = False

    def __init__(self, response: aiohttp.ClientResponse, limit: int = 0) -> None:
        self._response = response
        self._limit = limit
        self._body = bytearray() if limit else None

    def add(self, piece: bytes) -> bytes:
        if self._body is not None and len(self._body) + len(piece) <= self._limit:
            self._body += piece
        else:
            self.discard()
        return piece

    def discard(self) -> None:
        self._body = None

    def outcome(self) -> Outcome:
        response = self._response
        retry_after = "Retry-After" in response.headers
        outcome = Outcome.of_response(response.method, response.status, self._text(), retry_after)
        location = response.headers.get("Location", "").partition("?")[0] if self._limit else ""
        if location and location.isascii():
            return msgspec.structs.replace(outcome, location=location)
        return outcome

    def _text(self) -> str | None:
        if self._body is None:
            return None
        encoding = self._response.headers.get("Content-Encoding", "") if self._body else ""
        try:
            body = decompress(bytes(self._body), encoding, self._limit)
            return body.decode(self._response.charset or "utf-8-sig")
        except (BadInput, LookupError, ValueError):
            return None


def in_readable_encodings(request: HttpRequest) -> HttpRequest:
    """Stop the backend choosing a compression in which rules could not read its result."""
    offered = request.headers.get("Accept-Encoding", "identity").split(",")
    readable = [each.strip() for each in offered if each.strip().lower().startswith(_READABLE)]
    if len(readable) == len(offered):
        return request
    headers = CIMultiDict(request.headers)
    headers["Accept-Encoding"] = ", ".join(readable) or "identity"
    return msgspec.structs.replace(request, headers=headers)
