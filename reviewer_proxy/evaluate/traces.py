"""A whole run of an agent: what learners learn from."""

from collections.abc import Sequence
from typing import NamedTuple

from reviewer_proxy.domain.catalogue import NO_CATALOGUE, Catalogue
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Step, Transcript
from reviewer_proxy.evaluate.cases import Case, Labelled
from reviewer_proxy.knowledge.lessons import digest

_SHORTEST_TASK = 40


def group_by_opening(transcript: Transcript, otherwise: str) -> str:
    """For a conversation with no group or user: the same however it has grown or been labelled."""
    first = next((m.text for m in transcript.messages if m.role == "user"), None)
    return otherwise if first is None else digest(first)


def group_of_run(
    user: str | None, session: str | None, transcript: Transcript, last_id: str
) -> str:
    """Sessions that open with the same request are one task. A mere greeting names none."""
    first = next((m.text for m in transcript.messages if m.role == "user"), "")
    is_task = not session or len(first) >= _SHORTEST_TASK
    return user or (group_by_opening(transcript, last_id) if is_task else str(session))


class Trace(NamedTuple):
    #: Its task or customer. No group is ever both learned from and tested on.
    group: str
    steps: Sequence[Step]
    #: Whether the run did what the user wanted, where that is known.
    passed: bool | None = None
    backend: str = ""
    id: str = ""
    user: str | None = None
    transcript: Transcript = NO_TRANSCRIPT
    catalogue: Catalogue = NO_CATALOGUE
    #: What the user said of it afterwards.
    feedback: str = ""
    #: Its labelled turns.
    cases: Sequence[Case] = ()
    session: str | None = None

    @property
    def owner(self) -> str:
        """The name under which it, and what is learned from it alone, is erased."""
        return self.user or self.session or self.group

    @property
    def drafts(self) -> list[Labelled]:
        return [each for case in self.cases for each in case.drafts]

    def texts(self, *roles: str) -> list[str]:
        return [message.text for message in self.transcript.messages if message.role in roles]
