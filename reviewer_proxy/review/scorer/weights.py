"""What the scorer has learned, and the sums by which that turns signs into risks."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from reviewer_proxy.domain.errors import SetupError

#: Named measurements of one part of a draft.
Signs = dict[str, float]
#: By kind of part, a weight for each sign.
Table = dict[str, Signs]
#: An `opening` draft answers a first request under a short system prompt. All else is `later`.
StageName = Literal["opening", "later"]

BIAS = "bias"


class Stage(msgspec.Struct, frozen=True):
    table: Table
    #: The highest risk that is approved, found by cross-validation.
    max_risk: Annotated[float, msgspec.Meta(ge=0, le=1)]
    #: The tools that it may judge, or None once it has seen so many that it may judge any.
    tools: frozenset[str] | None


class Weights(msgspec.Struct, frozen=True):
    encoder: str
    stages: dict[StageName, Stage] = {}
    #: For choosing among the candidates of an opening turn.
    choice: Table = {}

    @classmethod
    def parse(cls, text: str, origin: object) -> "Weights":
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise SetupError(f"{origin}: not a scorer's weights: {error}") from None

    def as_text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self, order="sorted"), indent=1).decode()


def pulls(table: Table, kind: str, signs: Signs) -> Signs:
    """How much each sign adds to the odds that the part is wrong."""
    weights = table.get(kind, {})
    return {name: weights.get(name, 0.0) * value for name, value in signs.items()}


def hazard(table: Table, kind: str, signs: Signs) -> float:
    """Minus the logarithm of the chance that the part is right."""
    logit = table.get(kind, {}).get(BIAS, -30.0) + sum(pulls(table, kind, signs).values())
    return max(logit, 0) + math.log1p(math.exp(-abs(logit)))


def risk_of(hazards: Iterable[float]) -> float:
    """A draft is right only if each of its parts is."""
    return -math.expm1(-sum(hazards))
