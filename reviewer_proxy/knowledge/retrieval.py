"""Finds the few lessons that bear on a draft or a request, within a budget."""

import heapq
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import Conversation
from reviewer_proxy.domain.learning import Audience
from reviewer_proxy.knowledge.lessons import Lesson, digest

CHARACTERS_PER_TOKEN = 4
_MOST_LESSONS, _MOST_CONSIDERED = 5, 40
_LONGEST_QUERY = 1500
#: How many entries of the index one search may read. The rarest words, which say most, go first.
_MOST_POSTINGS = 2500
_WORD = re.compile(r"[^\W\d_]{4,}")


class _Index:
    def __init__(self) -> None:
        self.lessons: list[Lesson] = []
        self._postings: dict[str, list[int]] = defaultdict(list)

    def add(self, lesson: Lesson) -> None:
        for word in _stems(lesson.text):
            self._postings[word].append(len(self.lessons))
        self.lessons.append(lesson)

    def search(self, words: set[str], *, all_apply: bool) -> Iterator[tuple[float, Lesson]]:
        """With `all_apply`, a lesson is found even if it shares no word."""
        total = len(self.lessons)
        scores = dict.fromkeys(range(min(total, _MOST_LESSONS) if all_apply else 0), 0.0)
        room = _MOST_POSTINGS
        for _, word in sorted((len(self._postings[w]), w) for w in words if w in self._postings):
            postings = self._postings[word]
            rarity = math.log(1 + total / len(postings))
            for number in postings[:room]:
                scores[number] = scores.get(number, 0.0) + rarity
            if (room := room - len(postings)) <= 0:
                break
        best = heapq.nlargest(_MOST_CONSIDERED, scores, scores.__getitem__)
        return ((scores[number], self.lessons[number]) for number in best)


class Library:
    def __init__(self, lessons: Iterable[Lesson], tokens: int) -> None:
        self._budget = tokens * CHARACTERS_PER_TOKEN
        # One index for each audience and user, so that no search can reach another's lessons.
        self._indexes: dict[tuple[Audience, str, str], _Index] = {}
        for lesson in sorted(lessons):
            for tool in lesson.tools if lesson.audience == "reviewer" and lesson.tools else [""]:
                self._indexes.setdefault((lesson.audience, lesson.user, tool), _Index()).add(lesson)

    def for_reviewer(
        self, calls: Iterable[Call], conversation: Conversation, user: str | None
    ) -> list[Lesson]:
        if not self._indexes:
            return []
        tools = dict.fromkeys(call.name for call in calls)
        said = (m.text for m in reversed(conversation.transcript.messages) if m.role == "user")
        query = " ".join([*tools, *(text[:_LONGEST_QUERY] for text in itertools.islice(said, 3))])
        return self._within_budget(self._search("reviewer", user, [*tools, ""], query))

    def for_agent(self, request: str, tools: Collection[str], user: str | None) -> list[Lesson]:
        found = self._search("agent", user, [""], request)
        return self._within_budget(each for each in found if set(each.tools) <= set(tools))

    def _search(
        self, audience: Audience, user: str | None, tools: list[str], query: str
    ) -> list[Lesson]:
        """The user's own come first."""
        words, found = _stems(query[:_LONGEST_QUERY]), list[tuple[bool, float, Lesson]]()
        for scope in (digest(user), "") if user else ("",):
            for tool in tools:
                if index := self._indexes.get((audience, scope, tool)):
                    hits = index.search(words, all_apply=bool(scope or tool))
                    found += [(not scope, -score, lesson) for score, lesson in hits]
        return list(dict.fromkeys(lesson for *_, lesson in sorted(found)))

    def _within_budget(self, lessons: Iterable[Lesson]) -> list[Lesson]:
        chosen, room = list[Lesson](), self._budget
        for lesson in lessons:
            if len(lesson.text) <= room and len(chosen) < _MOST_LESSONS:
                chosen.append(lesson)
                room -= len(lesson.text)
        return chosen


def _stems(text: str) -> set[str]:
    return {word[:6].removesuffix("s") for word in _WORD.findall(text.casefold())}
