"""The methods that an engine in this process and a client of a running proxy share."""

from abc import ABC, abstractmethod

import msgspec

from reviewer_proxy.core.verdict import Decision


class ReviewResult(msgspec.Struct, frozen=True):
    """The fields of the answer to `POST /v1/review`."""

    id: str
    decision: Decision
    risk: float
    feedback: str
    #: The index of the candidate to run, where candidates were given.
    choice: int | None = None


class CallResult(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The body of `POST /v1/reviews/ID/results`: what came of a call that its client ran."""

    #: None where the result is not text.
    content: str | None = None
    is_error: bool = False
    #: The call's place among those of the approved draft.
    position: int = 0


class ReviewApi(ABC):
    @abstractmethod
    async def _review(self, body: bytes, session: str | None, user: str | None) -> ReviewResult:
        """`body` is that of `POST /v1/review`. Raises BadInput."""

    @abstractmethod
    async def _record_result(
        self, review_id: str, result: CallResult, session: str | None, user: str | None
    ) -> None:
        """For a review that was asked for with `reports_results`. Raises NotFound or Conflict."""
