"""Writes the proxy's notes into a history: receipts beside results, and accounts of failures."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

#: The caller of a call that the model made itself, and not code that runs at the provider.
DIRECT = "direct"


class Note(NamedTuple):
    """On one result."""

    receipt: str
    #: Where the attempt may be described: what stands for the call, and for its result.
    tried: str = ""
    account: str = ""


class TurnForm(ABC):
    """How one API writes the model's turns and their results. The defaults suit messages."""

    #: The request's field that holds the history, and the type of a text part in a result.
    field = "messages"
    text_type = "text"

    def is_said(self, item: Json) -> bool:
        """Whether the model made this item."""
        return item.get("role") == "assistant"

    @abstractmethod
    def calls(self, said: Json) -> list[Json]: ...

    @abstractmethod
    def is_signed(self, said: Json) -> bool:
        """Whether it holds reasoning or a signature, which must go back just as it came."""

    @abstractmethod
    def results(self, item: Json) -> list[Json]: ...

    def content_key(self, result: Json) -> str | None:
        """None for a result that has no place for text."""
        return "content"

    def accounts(self, answers: list[Json], texts: list[str]) -> list[Json]:
        """What replaces the items that hold the results."""
        return [{"role": "user", "content": "\n\n".join(texts)}]

    def noted(self, items: Sequence[Json], notes: Mapping[int, Note]) -> Iterator[Json | int]:
        """Notes are by their result's index from the end. An untouched item stays an index."""
        ordinals = itertools.count(-sum(len(self.results(item)) for item in items))
        for said, answers in self._turns(items):
            results = [result for index in answers for result in self.results(items[index])]
            theirs = [notes.get(next(ordinals)) for _ in results]
            turn, replies = [items[index] for index in said], [items[index] for index in answers]
            calls = [call for item in turn for call in self.calls(item)]
            if not any(theirs) or any(caller_of(call) != DIRECT for call in calls):
                yield from said + answers
            elif len(calls) == len(results) and self._can_describe(turn, theirs):
                described = list(filter(None, theirs))
                lines = [*filter(None, map(_text, turn)), *(note.tried for note in described)]
                yield {"role": "assistant", "content": "\n".join(lines)}
                yield from self.accounts(replies, [note.account for note in described])
            else:
                for result, note in zip(results, theirs, strict=True):
                    self._append(result, note.receipt if note else "")
                yield from said
                yield from replies

    def _turns(self, items: Sequence[Json]) -> Iterator[tuple[list[int], list[int]]]:
        """Each run of the model's items with the results that follow. Other items stand alone."""
        said: list[int] = []
        answers: list[int] = []
        for index, item in enumerate(items):
            if self.results(item):
                answers.append(index)
            elif answers or not (self.is_said(item) and said and self.is_said(items[said[-1]])):
                yield said, answers
                said, answers = [index], []
            else:
                said.append(index)
        yield said, answers

    def _can_describe(self, turn: list[Json], notes: list[Note | None]) -> bool:
        return all(note and note.account for note in notes) and not any(map(self.is_signed, turn))

    def _append(self, result: Json, receipt: str) -> None:
        if receipt and (key := self.content_key(result)):
            result[key] = self.followed_by(result.get(key), receipt)

    def followed_by(self, content: Any, text: str) -> Any:
        """Text reads the same as a string or as a part, since clients switch between the two."""
        if isinstance(content, list) and content and content[-1].get("type") == self.text_type:
            *earlier, last = content
            return [*earlier, last | {"text": self.followed_by(last.get("text"), text)}]
        if isinstance(content, list):
            return [*content, {"type": self.text_type, "text": text}]
        return f"{content}\n\n{text}" if content and isinstance(content, str) else content or text


def caller_of(call: Json) -> Any:
    return (call.get("caller") or {}).get("type", DIRECT)


def _text(said: Json) -> str:
    content = said.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
