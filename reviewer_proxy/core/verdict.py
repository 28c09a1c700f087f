"""What a review concludes."""

from typing import Literal

import msgspec

from reviewer_proxy.core.calls import Draft

Decision = Literal["approve", "revise", "deny", "unavailable"]


class Verdict(msgspec.Struct, frozen=True):
    decision: Decision
    reviewer: str = ""
    risk: float = 1.0
    feedback: str = ""

    @property
    def approves(self) -> bool:
        return self.decision == "approve"

    @property
    def rejects(self) -> bool:
        return self.decision in ("revise", "deny")


class Unchecked(Verdict, frozen=True):
    """Blocks a call for which a rule could not be evaluated. It says nothing of the call."""

    #: The rule and the cause, for the operator.
    error: str = ""


#: The reviewer's name on verdicts that rest on a model proxy's approval, or on its absence.
APPROVAL = "approval"
#: On those of a person who answered a held call, and of one who allowed a blocked call.
PERSON, OVERRIDE = PEOPLE = "person", "override"

SHADOW = Verdict("approve", "shadow", 0.0)
CHECKS_ONLY = Verdict("approve", "checks only", 0.0)
NOTHING_TO_RUN = Verdict("approve", "no call", 0.0)


class StrategyResult(msgspec.Struct, frozen=True):
    """A strategy's conclusion over all the drafts that it saw."""

    verdict: Verdict
    choice: int | None
    drafts: tuple[Draft, ...]
    #: One for each draft; None where it got no verdict of its own.
    verdicts: tuple[Verdict | None, ...]
