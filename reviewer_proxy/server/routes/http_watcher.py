"""Reads what came of a call from a backend's HTTP response, and adds its receipt."""

import codecs

import aiohttp
import msgspec
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import RECEIPT_HEADER
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import SHORT_RESULT, Outcome
from reviewer_proxy.protocols.http.bodies import decompress
from reviewer_proxy.receipts.check import ResultCheck

_ABOUT_THE_BYTES = ("Content-Encoding", "ETag", "Content-MD5", "Content-Digest", "Repr-Digest")
_SHORT_PAGE = 32_768
_BODY_KEY = b'"reviewer_receipt":'


class HttpWatcher:
    """Keeps the body while it is small enough, and adds the receipt that a check gives it."""

    is_complete = False
    hold_bytes = 0

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        check: ResultCheck | None = None,
        limit: int = 0,
        *,
        receipt_in_body: bool = False,
    ) -> None:
        """With a `check`, it keeps and waits for no more of the body than that can use."""
        if check:
            is_checked = response.status >= 400 or check.checks_body
            is_page = response.content_type == "text/html"
            # With no contract, only a short body or a page can be seen to be an error.
            short = min(limit, _SHORT_PAGE if is_page else SHORT_RESULT)
            if check.shows_receipts:
                self.hold_bytes = limit if is_checked else short if response.content_length else 0
            limit = limit if is_checked or check.is_remembered else short
        self._response = response
        self._check = check
        self._limit = limit
        self._receipt_in_body = receipt_in_body
        self._body = bytearray() if limit else None
        self._outcome: Outcome | None = None

    @property
    def _is_plain_utf8(self) -> bool:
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
        if self._check is None or (whole is None and self._response.status < 400):
            return whole
        outcome = self.outcome()
        # The bytes, where they are the text's own, save encoding it again.
        receipt = self._check.text_for(outcome, whole if self._is_plain_utf8 else None)
        if not receipt:
            return whole
        add_receipt(headers, receipt)
        if not self._receipt_in_body or whole is None or outcome.text is None:
            return whole
        for name in _ABOUT_THE_BYTES:
            headers.popall(name, None)
        amended = _with_receipt(outcome.text, receipt)
        return amended.encode(self._response.charset or "utf-8", "backslashreplace")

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


def add_receipt(headers: CIMultiDict[str], receipt: str) -> None:
    printable = " ".join(receipt.split()).encode("ascii", "backslashreplace").decode()
    headers[RECEIPT_HEADER] = "".join(filter(str.isprintable, printable))[:2000]


def _with_receipt(text: str, receipt: str) -> str:
    """JSON stays JSON, with the result's own text inside it unchanged."""
    try:
        value = bytes(msgspec.json.decode(text, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return f"{text}\n\n{receipt}"
    members = value[1:-1] if value.startswith(b"{") else b'"result":' + value
    added = _BODY_KEY + msgspec.json.encode(receipt)
    return (b"{%s}" % (members + b"," + added if members.strip() else added)).decode()
