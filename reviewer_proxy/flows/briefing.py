"""Gives the agent's model its memories and skills, the same throughout a conversation."""

from cachetools import LRUCache

from reviewer_proxy.flows.reviewing import Reviewers, Reviewing
from reviewer_proxy.knowledge.lessons import Lesson
from reviewer_proxy.wire.models.exchange import NO_ATTEMPT, Exchange

_CONVERSATIONS = 50_000


class Briefings:
    def __init__(self, reviewers: Reviewers) -> None:
        self._reviewers = reviewers
        #: Kept, so that a promotion spoils no conversation's prompt cache or signatures.
        self._given: LRUCache[int, str] = LRUCache(_CONVERSATIONS)
        reviewers.forgetters.append(self._given.clear)

    def add_to(self, exchange: Exchange, user: str | None) -> None:
        key = hash((user, exchange.history.opening, exchange.raw("tools")))
        is_new = all(message.role != "assistant" for message in exchange.history.messages)
        if is_new or key not in self._given:
            self._given[key], _ = briefing(self._reviewers.current, exchange, user)
        if text := self._given[key]:
            exchange.brief(text)


def briefing(
    reviewing: Reviewing, exchange: Exchange, user: str | None
) -> tuple[str, list[Lesson]]:
    tools = exchange.catalogue(NO_ATTEMPT).tools
    lessons = reviewing.prompts.library.for_agent(exchange.history.opening, tools, user)
    return reviewing.prompts.briefing(lessons), lessons
