"""People's labels as four datasets, in JSON Lines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.admin.queries.queue import items_where
from reviewer_proxy.core.annotation import Annotation
from reviewer_proxy.core.calls import Call, calls_in
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.record import Label
from reviewer_proxy.core.secrets.marks import NO_MARKS
from reviewer_proxy.core.secrets.masker import Masker
from reviewer_proxy.core.secrets.placeholders import Keyed
from reviewer_proxy.core.toolset import NO_TOOLSET, Tool, ToolSet
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.evaluate.cases import group_of_run
from reviewer_proxy.evaluate.corpus import Split, split_of
from reviewer_proxy.protocols.llm.exchange import Json, json_text
from reviewer_proxy.protocols.review_api import read_toolset
from reviewer_proxy.store import chunks
from reviewer_proxy.store.database import batches
from reviewer_proxy.store.links import own_labels
from reviewer_proxy.store.masking import mask_key
from reviewer_proxy.store.reading import Record, records_named, transcript_at
from reviewer_proxy.store.tables import items, labels, outcomes, reviews

_REVIEWS_AT_ONCE = 200
Dataset = Literal["golden", "calibration", "steps", "repaired"]


class LabelledTurn(NamedTuple):
    record: Record
    labels: list[Label]
    group: str
    messages: list[Json]
    tools: list[Json]
    annotation: Annotation | None

    @property
    def readable(self) -> list[Label]:
        """The text of a call that could not be read is not kept, so its label is left out."""
        drafts = self.record.review.drafts
        return [e for e in self.labels if not any(c.fault for c in drafts[e.candidate].calls)]


def labelled_turns(
    connection: sa.Connection, toolsets: Mapping[str, ToolSet]
) -> Iterator[LabelledTurn]:
    by_people = (labels.c.review_id == reviews.c.id) & (labels.c.source == "human")
    lone_id = sa.case((reviews.c.session.is_(None), reviews.c.id))
    runs = sa.select(reviews.c.session, lone_id.label("id")).join(labels, by_people).distinct()
    for session, review_id in connection.execute(runs.order_by("session", "id")).all():
        which = reviews.c.session == session if session else reviews.c.id == review_id
        yield from _turns_of_run(connection, which, session, toolsets)


def assistant(content: str | None, calls: Sequence[Call], first_id: int) -> Json:
    made = [
        {
            "id": f"call_{first_id}_{position}",
            "type": "function",
            "function": {"name": call.full_name, "arguments": call.exact.decode()},
        }
        for position, call in enumerate(calls)
    ]
    message: Json = {"role": "assistant", "content": content or None}
    return message | {"tool_calls": made} if made else message


def _turns_of_run(
    connection: sa.Connection,
    which: sa.ColumnElement[bool],
    name: str | None,
    toolsets: Mapping[str, ToolSet],
) -> Iterator[LabelledTurn]:
    ids = sa.select(reviews.c.id).where(which)
    queued = items_where(connection, items.c.review_id.in_(ids))
    annotation = queued[0].settled if queued else None
    session, group = Session(name or ""), _group(connection, which, name)
    listed = connection.scalars(ids.order_by(reviews.c.id)).all()
    for some in batches(listed, _REVIEWS_AT_ONCE):
        for record in records_named(connection, some):
            review = record.review
            counted = own_labels(connection, review.duplicate_of, record.labels)
            if by_people := [each for each in counted if each.source == "human"]:
                transcript = transcript_at(connection, record.messages)
                messages = _messages(session.conversation(transcript, review.door))
                given = chunks.join(connection, record.tools)
                known = read_toolset(given) if given else toolsets.get(review.backend, NO_TOOLSET)
                tools = [_declaration(tool) for tool in known.tools.values()]
                by_people.sort(key=lambda label: label.candidate)
                yield LabelledTurn(record, by_people, group, messages, tools, annotation)
            session.replay([review], record.results)


def _group(connection: sa.Connection, which: sa.ColumnElement[bool], name: str | None) -> str:
    """The one that the learners give this run, so that a split means the same everywhere."""
    user = connection.scalar(sa.select(sa.func.max(reviews.c.user)).where(which))
    user = user or connection.scalar(sa.select(outcomes.c.user).filter_by(session=name))
    newest = sa.select(reviews.c.id, reviews.c.messages).where(which).order_by(reviews.c.id.desc())
    last = connection.execute(newest.limit(1)).one()
    return group_of_run(user, name, transcript_at(connection, last.messages), last.id)


def _messages(conversation: Conversation) -> list[Json]:
    """The client's messages, then the calls that the proxy saw and they leave out."""
    transcript = conversation.transcript
    messages: list[Json] = msgspec.json.decode(transcript.source.data) if transcript.source else []
    for message in messages:
        for name in ("is_error", "status"):  # It may have come through another API.
            message.pop(name, None)
        for call in message.get("tool_calls") or ():
            call.setdefault("type", "custom" if call.get("custom") else "function")
            if function := call.get("function"):
                function["arguments"] = json_text(function.get("arguments") or {})
                if namespace := function.pop("namespace", None):
                    function["name"] = f"{namespace}.{function['name']}"
    told = Conversation(observed=transcript.steps)
    for step in conversation.observed or ():
        if not told.saw(step.call):
            made, text = assistant(None, [step.call], len(messages)), step.outcome.text or ""
            if step.outcome.state != "ok" and not text.startswith("Error"):
                text = f"Error: {text or 'no result came'}"
            result = {"role": "tool", "tool_call_id": made["tool_calls"][0]["id"], "content": text}
            messages += [made, result]
    return messages


def _declaration(tool: Tool) -> Json:
    parameters = tool.parameters.node
    if tool.method:
        schema = tool.arguments
        properties = {name: each.node for name, each in schema.properties.items()}
        parameters = {"type": "object", "properties": properties, "required": schema.required}
    function = {"name": tool.name, "description": tool.description}
    function |= {} if parameters is True else {"parameters": parameters}
    return {"type": "function", "function": function}


def export(
    connection: sa.Connection, dataset: Dataset, toolsets: Mapping[str, ToolSet]
) -> Iterator[tuple[Split, bytes]]:
    keyed = Keyed(mask_key(connection))
    for turn in labelled_turns(connection, toolsets):
        for line in _WRITERS[dataset](turn):
            yield split_of(turn.group), _masked(line, turn, keyed) + b"\n"


def _masked(line: Json, turn: LabelledTurn, keyed: Keyed) -> bytes:
    """Again, since an older version may have stored what this one knows for a secret."""
    marks = {call.full_name: call.marks for call in calls_in(turn.record.review.drafts)}
    masker = Masker(keyed, lambda tool, _: marks.get(tool, NO_MARKS))
    return masker.document(msgspec.json.encode(line))


def _golden(turn: LabelledTurn) -> Iterator[Json]:
    if drafts := [_draft(turn, label) for label in turn.readable]:
        yield _case(turn, turn.record.review.id) | {"drafts": drafts}


def _calibration(turn: LabelledTurn) -> Iterator[Json]:
    review = turn.record.review
    judged = {each.candidate: each.correct for each in turn.record.labels if each.source == "judge"}
    for label in turn.readable:
        verdict = dict(enumerate(review.verdicts)).get(label.candidate)
        yield _case(turn, f"{review.id}.{label.candidate}") | {
            "drafts": [_draft(turn, label)],
            "human": label.correct,
            "judge": judged.get(label.candidate),
            "reviewer": verdict,
            "weight": label.weight,
        }


def _steps(turn: LabelledTurn) -> Iterator[Json]:
    review, annotation = turn.record.review, turn.annotation
    steps = {(s.review_id, s.candidate): s for s in (annotation.steps if annotation else ())}
    for label in turn.readable:
        draft, step = review.drafts[label.candidate], steps.get((review.id, label.candidate))
        yield _about(turn, f"{review.id}.{label.candidate}") | {
            "prompt": turn.messages,
            "completion": [assistant(draft.content, draft.calls, len(turn.messages))],
            "tools": turn.tools,
            "label": label.correct,
            "reward": float(label.correct),
            "faults": step.faults if step and not label.correct else (),
            "earliest_fault": step is annotation.earliest_fault if step and annotation else None,
            "outcome": annotation and annotation.outcome,
        }


def _repaired(turn: LabelledTurn) -> Iterator[Json]:
    """No other keys, since some fine-tuning services refuse them."""
    blamed = turn.annotation and turn.annotation.earliest_fault
    correction = turn.annotation and turn.annotation.correction
    if blamed and correction and blamed.review_id == turn.record.review.id:
        calls = [Call.of(each.name, each.arguments) for each in correction.calls]
        messages = [*turn.messages, assistant(correction.content, calls, len(turn.messages))]
        yield {"messages": messages} | ({"tools": turn.tools} if turn.tools else {})


def _about(turn: LabelledTurn, name: str) -> Json:
    return {"id": name, "group": turn.group, "split": split_of(turn.group)}


def _case(turn: LabelledTurn, name: str) -> Json:
    # To `eval`, an empty list would mean that the agent had no tools at all.
    setting = {"messages": turn.messages, "tools": turn.tools or None}
    review = turn.record.review
    return _about(turn, name) | setting | {"complete": review.whole, "called_at": review.created_at}


def _draft(turn: LabelledTurn, label: Label) -> Json:
    draft = turn.record.review.drafts[label.candidate]
    calls = [{"name": call.full_name, "arguments": call.exact.decode()} for call in draft.calls]
    truth = {"correct": label.correct, "error": None if label.correct else label.note or None}
    method = {"method": draft.calls[0].method} if draft.calls and draft.calls[0].method else {}
    return {"content": draft.content, "tool_calls": calls} | method | truth


_WRITERS: dict[Dataset, Callable[[LabelledTurn], Iterator[Json]]] = {
    "golden": _golden,
    "calibration": _calibration,
    "steps": _steps,
    "repaired": _repaired,
}
