"""Bytes from a client that are kept as they came."""

from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Verbatim:
    data: bytes
    #: Set by the store once the bytes are on disk, so that it need not hash them again.
    stored_as: str | None = None
    #: How many erasures there had been by then. A later one may have taken the bytes.
    erasures: int = 0
