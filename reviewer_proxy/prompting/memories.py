"""Memories, skills and the wiki: as files, and as the few lessons that a model is given."""

import hashlib
import heapq
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.learning import Audience
from reviewer_proxy.core.words import stem

_SKILL, _PROVENANCE = "SKILL.md", "provenance.json"
CHARACTERS_PER_TOKEN = 4
_MOST_LESSONS, _MOST_CONSIDERED = 5, 40
_LONGEST_QUERY = 1500
#: How many entries of the index one search may read. The rarest words, which say most, go first.
_MOST_POSTINGS = 2500
_WORD = re.compile(r"[^\W\d_]{4,}")
LOG = "log"

Entries = Sequence[tuple[str, str]]


class Lesson(NamedTuple):
    id: str
    audience: Audience
    #: The digest of the one user whom it may reach, or "" for the whole deployment.
    user: str
    #: The calls that it is about. With none, it may bear on any.
    tools: tuple[str, ...]
    text: str


class Memory(msgspec.Struct, frozen=True, kw_only=True):
    audience: Audience
    user: str = ""
    tools: tuple[str, ...] = ()
    when: str
    #: What to do. Of a workflow: its order, what can run in parallel, and its arguments' sources.
    do: str
    risk_cues: str
    avoid: str
    recover: str
    #: Digests of the traces that it came from.
    sources: tuple[str, ...] = ()
    helpful: int = 0
    harmful: int = 0

    @property
    def text(self) -> str:
        fields = {"When": self.when, "Do": self.do, "Signs of risk": self.risk_cues}
        fields |= {"Avoid": self.avoid, "To recover": self.recover}
        return "\n".join(f"{name}: {text}" for name, text in fields.items() if text)

    @property
    def id(self) -> str:
        return digest(f"{self.audience} {self.user} {self.tools} {self.text}")

    @property
    def path(self) -> str:
        return f"users/{self.user}/{self.id}.json" if self.user else f"memories/{self.id}.json"


class Skill(msgspec.Struct, frozen=True):
    name: str
    description: str
    audience: Audience
    tools: tuple[str, ...]
    body: str = ""
    sources: tuple[str, ...] = ()

    def files(self) -> dict[str, str]:
        """A standard skill folder. A JSON string is also one in YAML."""
        head = f"name: {self.name}\ndescription: {msgspec.json.encode(self.description).decode()}"
        head += f"\nmetadata:\n  audience: {self.audience}"
        about = {k: v for k, v in msgspec.structs.asdict(self).items() if k != "body"}
        return {
            f"skills/{self.name}/{_SKILL}": f"---\n{head}\n---\n\n{self.body.strip()}\n",
            f"skills/{self.name}/{_PROVENANCE}": as_json(about),
        }


def digest(text: str) -> str:
    """Stands for a user or a trace, whose own name may say who it is."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"


def memories_by_path(files: Mapping[str, str]) -> dict[str, Memory]:
    paths = (path for path in files if path.startswith(("memories/", "users/")))
    return {path: msgspec.json.decode(files[path], type=Memory) for path in paths}


def memories_in(files: Mapping[str, str]) -> Iterable[Memory]:
    return memories_by_path(files).values()


def skills_in(files: Mapping[str, str]) -> Iterator[Skill]:
    for path, text in files.items():
        if path.endswith(_SKILL) and (about := files.get(path.removesuffix(_SKILL) + _PROVENANCE)):
            body = text.partition("\n---\n")[2].strip()
            yield msgspec.structs.replace(msgspec.json.decode(about, type=Skill), body=body)


def lessons_in(files: Mapping[str, str]) -> Iterator[Lesson]:
    for skill in skills_in(files):
        yield Lesson(
            skill.name, skill.audience, "", skill.tools, f"{skill.description}\n{skill.body}"
        )
    for memory in memories_in(files):
        yield Lesson(memory.id, memory.audience, memory.user, memory.tools, memory.text)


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
    return {stem(word, 6) for word in _WORD.findall(text.casefold())}


def as_files(entries: Entries) -> dict[str, str]:
    pages: dict[str, list[str]] = defaultdict(list)
    for page, text in entries:
        pages[page].append(text)
    paths = {page: f"{LOG}.md" if page == LOG else f"patterns/{page}.md" for page in sorted(pages)}
    index = "".join(
        f"- [{page}]({path}): {len(pages[page])} entries\n" for page, path in paths.items()
    )
    files = {path: "\n\n".join([f"# {page}", *pages[page]]) + "\n" for page, path in paths.items()}
    return {"index.md": f"# Wiki\n\n{index}"} | files if files else {}


def as_text(entries: Entries, most: int | None = None) -> str:
    """Past `most` characters, the oldest entries are left out."""
    kept, size = [], 0
    for entry in reversed(entries):
        size += len(entry[1])
        if most is not None and size > most:
            break
        kept.append(entry)
    return "\n".join(as_files(kept[::-1]).values())
