"""Reads what came of a call from the backend's response."""

import codecs

import aiohttp
import msgspec
from multidict import CIMultiDict

from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.protocols.http.bodies import decompress
from reviewer_proxy.protocols.http.calls import HttpRequest

_READABLE = ("gzip", "deflate", "identity")


class ResultCopy:
    """Keeps the body while it is small enough."""

    is_complete = False
    hold_bytes = 0

    def __init__(self, response: aiohttp.ClientResponse, limit: int = 0) -> None:
        self._response = response
        self._limit = limit
        self._body = bytearray() if limit else None
        self._outcome: Outcome | None = None

    @property
    def is_plain_utf8(self) -> bool:
        """Whether the body's bytes are exactly those of its text."""
        response = self._response
        is_marked = bool(self._body and self._body.startswith(codecs.BOM_UTF8))
        is_utf8 = (response.charset or "utf-8").lower() == "utf-8"
        return is_utf8 and not is_marked and "Content-Encoding" not in response.headers

    def add(self, piece: bytes) -> bytes:
        self._outcome = None
        if self._body is not None and len(self._body) + len(piece) <= self._limit:
            self._body += piece
        else:
            self.discard()
        return piece

    def rest(self) -> bytes:
        return b""

    def amend(self, headers: CIMultiDict[str], whole: bytes | None) -> bytes | None:
        return whole

    def discard(self) -> None:
        self._body = self._outcome = None

    def outcome(self) -> Outcome:
        self._outcome = self._outcome or self._read_outcome()
        return self._outcome

    def _read_outcome(self) -> Outcome:
        response = self._response
        retry_after = "Retry-After" in response.headers
        outcome = Outcome.of_response(response.method, response.status, self._text(), retry_after)
        location = response.headers.get("Location", "").partition("?")[0]
        if location and location.isascii():
            return msgspec.structs.replace(outcome, location=location)
        return outcome

    def _text(self) -> str | None:
        if self._body is None:
            return None
        encoding = self._response.headers.get("Content-Encoding", "") if self._body else ""
        try:
            body = decompress(bytes(self._body), encoding, self._limit)
            return body.decode(self._response.charset or "utf-8").removeprefix("\ufeff")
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
