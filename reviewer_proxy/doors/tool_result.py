"""Watches a result at the HTTP tool door, and puts its receipt in a header or in the body."""

import aiohttp
import msgspec
from multidict import CIMultiDict

from reviewer_proxy.domain.outcome import SHORT_RESULT
from reviewer_proxy.flows.watch import Watch
from reviewer_proxy.upstream.backends import RECEIPT_HEADER
from reviewer_proxy.upstream.results import ResultCopy

_ABOUT_THE_BYTES = ("Content-Encoding", "ETag", "Content-MD5", "Content-Digest", "Repr-Digest")
_SHORT_PAGE = 32_768
_BODY_KEY = b'"reviewer_receipt":'


class ToolResult(ResultCopy):
    def __init__(
        self, response: aiohttp.ClientResponse, limit: int, watch: Watch, *, in_body: bool
    ) -> None:
        is_checked = response.status >= 400 or watch.checks_body
        # With no contract, only a short body or a page can be seen to be an error.
        short = min(limit, _SHORT_PAGE if response.content_type == "text/html" else SHORT_RESULT)
        super().__init__(response, limit if is_checked or watch.proposal.session else short)
        if watch.speaks:
            self.hold_bytes = limit if is_checked else short if response.content_length else 0
        self._watch = watch
        self._in_body = in_body

    def amend(self, headers: CIMultiDict[str], whole: bytes | None) -> bytes | None:
        if whole is None and self._response.status < 400:
            return None
        outcome = self.outcome()
        # The bytes, where they are the text's own, save encoding it again.
        receipt = self._watch.text_for(outcome, whole if self.is_plain_utf8 else None)
        if not receipt:
            return whole
        add_receipt(headers, receipt)
        if not self._in_body or whole is None or outcome.text is None:
            return whole
        for name in _ABOUT_THE_BYTES:
            headers.popall(name, None)
        amended = _with_receipt(outcome.text, receipt)
        return amended.encode(self._response.charset or "utf-8", "backslashreplace")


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
