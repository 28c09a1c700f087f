"""Reads traces and their labelled drafts from JSON Lines files of cases and of episodes."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from reviewer_proxy.config.load import read_lines
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import NO_TRANSCRIPT, Conversation, Message, Transcript
from reviewer_proxy.core.errors import BadInput, SetupError
from reviewer_proxy.core.reviewer import Kind
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.evaluate.cases import AcceptedCall, Case, Labelled, Trace, group_by_opening
from reviewer_proxy.protocols import review_api
from reviewer_proxy.protocols.decoding import decode

_KINDS: dict[bool | None, Kind | None] = {True: "write", False: "read", None: None}
#: Seconds since the epoch, or RFC 3339 text. The bound keeps out milliseconds.
_Time = Annotated[float, msgspec.Meta(gt=0, lt=1e11)] | datetime | None


class _LabelledDraft(review_api.Candidate):
    model: str = ""
    correct: bool | None = None
    error: str | None = None
    #: Where its calls were HTTP requests.
    method: str = ""

    def as_draft(self) -> Draft:
        draft = super().as_draft()
        calls = (msgspec.structs.replace(call, method=self.method.upper()) for call in draft.calls)
        return Draft(tuple(calls), draft.content) if self.method else draft


class _CallLabel(msgspec.Struct):
    message: int
    call: int
    correct: bool | None
    write: bool | None = None
    error: str | None = None
    called_at: _Time = None


class _Line(review_api.ConversationBody):
    id: str | int | None = None
    group: str | int | None = None
    user: str | int | None = None
    passed: bool | None = None
    feedback: str | None = None
    called_at: _Time = None
    drafts: list[msgspec.Raw] | None = None
    labels: list[_CallLabel] | None = None


class _AnsweredLine(_Line):
    accepted: list[AcceptedCall] | None = None


#: What a line may hold besides its messages and tools.
FACTS = [name for name in _AnsweredLine.__struct_fields__ if name not in ("messages", "tools")]


def read_cases(path: Path, *, with_accepted: bool = False) -> Iterator[Case]:
    """Each labelled call of an episode is a case of its own."""
    for place, text in read_lines(path):
        with _naming(place):
            line = decode(text.encode(), _AnsweredLine if with_accepted else _Line, "the line")
            if line.drafts is None and line.labels is None:
                raise BadInput("the line has neither a case's `drafts` nor an episode's `labels`")
            yield from _trace(line, place).cases


def read_traces(path: Path) -> Iterator[Trace]:
    return (read_trace(text.encode(), place) for place, text in read_lines(path))


def read_trace(text: bytes, place: str) -> Trace:
    with _naming(place):
        return parse_trace(text, place)


def parse_trace(text: bytes, place: str) -> Trace:
    """Raises BadInput. `place` names a line that has no id or group of its own."""
    return _trace(decode(text, _AnsweredLine, "the line"), place)


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise SetupError(f"{place}: {error}") from None


def _trace(line: _Line, place: str) -> Trace:
    transcript = line.transcript() or NO_TRANSCRIPT
    user = None if line.user is None else str(line.user)
    group = (user or group_by_opening(transcript, place)) if line.group is None else line.group
    trace = Trace(
        group=str(group),
        steps=transcript.steps,
        passed=line.passed,
        id=place if line.id is None else str(line.id),
        user=user,
        transcript=transcript,
        toolset=line.toolset() or NO_TOOLSET,
        feedback=line.feedback or "",
    )
    return trace._replace(cases=[case._replace(user=user) for case in _cases(line, trace)])


def _cases(line: _Line, trace: Trace) -> Iterator[Case]:
    name, group, transcript, toolset = trace.id, trace.group, trace.transcript, trace.toolset
    given = (
        review_api.read_whole(bytes(each), _LabelledDraft, "a draft") for each in line.drafts or ()
    )
    drafts = [
        Labelled(each.as_draft(), each.correct, each.model, each.error or "")
        for each in given
        if each.correct is not None
    ]
    if drafts:
        accepted = line.accepted if isinstance(line, _AnsweredLine) else None
        case = Case(name, group, Conversation(transcript), toolset, drafts, accepted)
        yield case._replace(called_at=_seconds(line.called_at))
    for label in line.labels or ():
        if label.correct is not None:
            before, draft = _just_before(transcript.messages, label)
            yield Case(
                f"{name}#{label.message}.{label.call}",
                group,
                Conversation(Transcript(before, transcript.whole)),
                toolset,
                [Labelled(draft, label.correct, error=label.error or "")],
                kind=_KINDS[label.write],
                called_at=_seconds(label.called_at or line.called_at),
            )


def _seconds(moment: _Time) -> float | None:
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return moment


def _just_before(messages: Sequence[Message], label: _CallLabel) -> tuple[list[Message], Draft]:
    """The episode as a tool proxy meets it: the calls of one message arrive one by one."""
    message = messages[label.message] if 0 <= label.message < len(messages) else Message("")
    calls = message.tool_calls or []
    function = calls[label.call].function if 0 <= label.call < len(calls) else None
    if function is None:
        raise BadInput(f"a label points at call {label.call} of message {label.message}: no call")

    before = list(messages[: label.message])
    if earlier := calls[: label.call]:
        ids = {call.id for call in earlier}
        following = messages[label.message + 1 : label.message + 1 + len(calls)]
        before.append(msgspec.structs.replace(message, tool_calls=earlier))
        before += [each for each in following if each.role == "tool" and each.tool_call_id in ids]
    return before, Draft((function.as_call(),), None if earlier else message.text or None)
