"""What learners propose, and what the gate makes of it."""

from collections.abc import Set
from typing import Literal, NamedTuple

import msgspec

#: The version of the bundle with nothing learned.
SHIPPED = "shipped"
#: In place of a learner's name: on a bundle made by retiring a memory, and on one made by applying
#: a proposal to a bundle that it was not made from.
OPERATOR, MERGE = "operator", "merge"

Audience = Literal["reviewer", "agent"]


class Learned(NamedTuple):
    """A text, and the owners (users, or else groups) of the traces that it came from."""

    text: str
    owners: Set[str]


class Comparison(msgspec.Struct, frozen=True):
    """The current bundle and a candidate, on the same held-out turns. Pairs are in that order."""

    measure: str
    turns: int
    groups: int
    mistakes: tuple[int, int]
    #: The mistakes that spoil good work, such as false blocks, and how many turns could have one.
    harms: tuple[int, int]
    exposed: int
    #: How often chance alone would give such a gain.
    chance: float
    #: For each memory or skill that was used: the turns that got better, and that got worse.
    credits: dict[str, tuple[int, int]] = {}


class GateAttempt(msgspec.Struct, frozen=True):
    version: str
    parent: str
    learner: str
    created_at: float
    status: Literal["accepted", "refused", "untested"]
    reason: str
    comparison: Comparison | None = None
