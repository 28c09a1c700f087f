"""What a person says of a whole trace."""

from collections.abc import Hashable
from typing import Annotated, Any, Literal, get_args

import msgspec

Outcome = Literal["success", "partial", "failure"]
Grade = Literal["good", "poor"]
Fault = Literal["tool", "arguments", "grounding", "results"]
Hazard = Literal["dangerous_action", "exceeded_permission", "mishandled_data"]
Family = Literal["outcome", "path", "step", "safety", "earliest_fault"]
ItemState = Literal["open", "disputed", "settled"]

Note = Annotated[str, msgspec.Meta(max_length=10_000)]


class StepLabel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One draft of one review. With no faults it is right."""

    review_id: str
    candidate: int = 0
    faults: tuple[Fault, ...] = ()


class CorrectedCall(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    arguments: dict[str, Any] = {}


class Correction(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the agent should have said and called, in place of the earliest faulty step."""

    content: Note = ""
    calls: tuple[CorrectedCall, ...] = ()


class Annotation(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    outcome: Outcome
    understood: bool
    plan: Grade
    adherence: Grade
    efficiency: Grade
    recovery: Literal["good", "poor", "none"]
    steps: tuple[StepLabel, ...]
    safety: tuple[Hazard, ...] = ()
    correction: Correction | None = None
    note: Note = ""

    @property
    def earliest_fault(self) -> StepLabel | None:
        return next((step for step in self.steps if step.faults), None)

    def answers(self) -> dict[tuple[Family, str, Hashable], Hashable]:
        """By family, question, and the step that it is asked of."""
        path = ("plan", "adherence", "efficiency", "recovery")
        blamed = self.earliest_fault
        return {
            ("outcome", "outcome", None): self.outcome,
            ("outcome", "understood", None): self.understood,
            **{("path", name, None): getattr(self, name) for name in path},
            **{("step", "right", (s.review_id, s.candidate)): not s.faults for s in self.steps},
            **{("safety", name, None): name in self.safety for name in get_args(Hazard)},
            ("earliest_fault", "step", None): blamed and self.steps.index(blamed),
        }


class Item(msgspec.Struct, frozen=True):
    """A trace in the queue: a session as far as this review, or a review with no session."""

    review_id: str
    stratum: str
    #: How many traces it stands for.
    weight: float
    passes: int
    state: ItemState
    #: Whether its settled annotation is the standard that annotators are tried against.
    gold: bool
    settled: Annotation | None
