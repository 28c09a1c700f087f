"""What `learn contracts` found out about a tool."""

import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.domain.schema import Schema
from reviewer_proxy.outcomes.result import Path, Returned, named, scalars, values_at
from reviewer_proxy.outcomes.schemas import SchemaContract

#: Among recoveries: those for a failure of no known kind.
ANY_FAILURE = "any"


class Echo(msgspec.Struct, frozen=True, order=True):
    """The result repeats an argument: in `every` value at the path, or else among them."""

    argument: Path
    path: Path
    every: bool


class Mined(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    schema: dict[str, Any] = {}
    echoes: list[Echo] = []
    #: By kind of failure, the tools that were called next in traces that ended well.
    recoveries: dict[str, list[str]] = {}

    def breaches(self, returned: Returned) -> Iterator[str]:
        yield from self._contract.breaches(returned)
        for echo in self.echoes:
            value = returned.having(echo.path[:1] or None)
            given = scalars(values_at(returned.call.arguments, echo.argument))
            found = scalars(values_at(value, echo.path))
            if given and found and not echoes(given, found, every=echo.every):
                yield f"{named(echo.path)} does not match the argument {named(echo.argument)}"

    def recovery_from(self, outcome: Outcome) -> list[str]:
        return self.recoveries.get(failure_kind(outcome)) or self.recoveries.get(ANY_FAILURE, [])

    @cached_property
    def _contract(self) -> SchemaContract:
        return SchemaContract(Schema(self.schema))


def parse_mined(text: str, origin: object) -> dict[str, Mined]:
    """By `BACKEND/TOOL`, or by a tool's bare name for any backend."""
    try:
        return msgspec.json.decode(text, type=dict[str, Mined])
    except msgspec.DecodeError as error:
        raise SetupError(f"{origin}: not mined contracts: {error}") from None


def echoes(given: set[str], found: set[str], *, every: bool) -> bool:
    return given == found if every else given <= found


def failure_kind(outcome: Outcome) -> str:
    """The same for errors that differ only in numbers and identifiers, and holding none."""
    words = re.findall(r"(?<!\S)[a-z]+(?=[\s:,.]|$)", (outcome.text or "")[:400].lower())
    return f"{zlib.crc32(' '.join([str(outcome.status), *words[:12]]).encode()):08x}"
