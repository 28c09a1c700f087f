"""A second model labels a random sample of turns, off the request path."""

import contextlib
import zlib

import msgspec

from reviewer_proxy.clients.llm import ModelClient
from reviewer_proxy.core.background import Background
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.record import Label, Review
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.prompting import answers
from reviewer_proxy.prompting.rendering import PromptRenderer
from reviewer_proxy.store.records import Store

_MOST_WAITING = 256


class Judge(msgspec.Struct, frozen=True):
    judge: ModelClient
    prompts: PromptRenderer
    sample: float
    store: Store

    def consider(self, review: Review, context: Context, background: Background) -> None:
        # Drawn by turn, whatever its verdict, so a retry is audited along with its first draft.
        if zlib.crc32(review.turn.encode()) >= self.sample * 2**32:
            return
        for candidate in _worth_labelling(review):
            if len(background) >= _MOST_WAITING:
                get_logger().warning("the judge is behind; audit skipped", id=review.id)
                return
            background.start(self._label(review, candidate, context))

    async def _label(self, review: Review, candidate: int, context: Context) -> None:
        """The judge is not told the verdict."""
        question = answers.audit(self.prompts, review.drafts[candidate], context)
        with contextlib.suppress(Unavailable):  # The client has logged and counted it.
            audit = await self.judge.ask(question)
            if audit.correct is not None:
                note = audit.reason or ""
                self.store.add_label(
                    Label(review.id, candidate, "judge", audit.correct, 1 / self.sample, note)
                )


def _worth_labelling(review: Review) -> set[int]:
    """A turn's first draft and its released one: all that the metrics need."""
    released = set() if review.choice is None else {review.choice}
    if review.retry_of:
        return released
    has_verdict = review.verdict and review.verdict.decision != "unavailable"
    return released | {0} if has_verdict and review.drafts else set()
