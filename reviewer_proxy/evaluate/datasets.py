"""Reads labelled drafts from JSON Lines files of cases and of episodes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from reviewer_proxy.config.load import read_lines
from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.catalogue import NO_CATALOGUE, Catalogue
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Message, Transcript
from reviewer_proxy.domain.errors import BadInput, SetupError
from reviewer_proxy.wire import chat

_T = TypeVar("_T")


class Example(NamedTuple):
    transcript: Transcript
    catalogue: Catalogue
    draft: Draft
    correct: bool


class Choice(NamedTuple):
    """A case's drafts as the candidates of one turn."""

    transcript: Transcript
    catalogue: Catalogue
    drafts: list[Draft]
    correct: list[bool]


class _LabelledDraft(chat.Candidate):
    model: str = ""
    correct: bool | None = None


class _CallLabel(msgspec.Struct):
    message: int
    call: int
    correct: bool | None


class _Line(chat.ConversationBody):
    drafts: list[_LabelledDraft] | None = None
    labels: list[_CallLabel] | None = None

    def setting(self) -> tuple[Transcript, Catalogue]:
        return self.transcript() or NO_TRANSCRIPT, self.catalogue() or NO_CATALOGUE


def read_examples(path: Path) -> Iterator[Example]:
    """Each labelled draft that makes a call."""
    return _read(path, _examples)


def read_choices(path: Path, models: Sequence[str], most: int) -> Iterator[Choice]:
    """For each case, the drafts of these models in this order, or else its first few."""

    def choices(line: _Line) -> Iterator[Choice]:
        drafts = [draft for draft in line.drafts or () if draft.correct is not None]
        if models:
            drafts = [draft for model in models for draft in drafts if draft.model == model]
        if drafts and (not models or drafts[0].model == models[0]):
            drafts = drafts if models else drafts[:most]
            labels = [bool(draft.correct) for draft in drafts]
            yield Choice(*line.setting(), [draft.as_draft() for draft in drafts], labels)

    return _read(path, choices)


def _read(path: Path, unpack: Callable[[_Line], Iterator[_T]]) -> Iterator[_T]:
    for place, line in read_lines(path):
        try:
            yield from unpack(_parse(line))
        except BadInput as error:
            raise SetupError(f"{place}: {error}") from None


def _parse(text: str) -> _Line:
    line = chat.decode(text.encode(), _Line, "the line")
    if line.drafts is None and line.labels is None:
        raise BadInput("the line has neither a case's `drafts` nor an episode's `labels`")
    return line


def _examples(line: _Line) -> Iterator[Example]:
    transcript, catalogue = line.setting()
    for draft in line.drafts or ():
        if draft.calls and draft.correct is not None:
            yield Example(transcript, catalogue, draft.as_draft(), draft.correct)
    for label in line.labels or ():
        if label.correct is not None:
            before, proposed = _just_before(list(transcript.messages), label)
            yield Example(Transcript(before, transcript.whole), catalogue, proposed, label.correct)


def _just_before(messages: list[Message], label: _CallLabel) -> tuple[list[Message], Draft]:
    """The episode as a tool door meets it: the calls of one message arrive one by one."""
    message = messages[label.message] if 0 <= label.message < len(messages) else Message("")
    calls = message.tool_calls or []
    function = calls[label.call].function if 0 <= label.call < len(calls) else None
    if function is None:
        raise BadInput(f"a label points at call {label.call} of message {label.message}: no call")

    before = messages[: label.message]
    if earlier := calls[: label.call]:
        ids = {call.id for call in earlier}
        following = messages[label.message + 1 : label.message + 1 + len(calls)]
        before.append(msgspec.structs.replace(message, tool_calls=earlier))
        before += [each for each in following if each.role == "tool" and each.tool_call_id in ids]
    return before, Draft((function.as_call(),), None if earlier else message.text or None)
