"""Bytes from a client that are kept as they came."""

from dataclasses import dataclass


@dataclass(eq=False, slots=True, weakref_slot=True)
class Verbatim:
    """Known by identity, so that a store need not hash the same bytes twice."""

    data: bytes
