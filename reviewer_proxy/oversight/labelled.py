"""Each draft that people have labelled, with the conversation that led to it, in chat form."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.annotation import Annotation
from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.catalogue import NO_CATALOGUE, Catalogue, Tool
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Conversation, Transcript
from reviewer_proxy.domain.record import Label
from reviewer_proxy.evaluate.traces import group_of_run
from reviewer_proxy.flows.session import Session
from reviewer_proxy.oversight.queue import items_where
from reviewer_proxy.store import chunks
from reviewer_proxy.store.reading import Record, records_named
from reviewer_proxy.store.tables import items, labels, outcomes, reviews
from reviewer_proxy.wire.chat import read_catalogue, read_transcript
from reviewer_proxy.wire.models.exchange import json_text

Json = dict[str, Any]

_REVIEWS_AT_ONCE = 200


class LabelledTurn(NamedTuple):
    record: Record
    labels: list[Label]
    group: str
    messages: list[Json]
    tools: list[Json]
    annotation: Annotation | None


def labelled_turns(
    connection: sa.Connection, catalogues: Mapping[str, Catalogue]
) -> Iterator[LabelledTurn]:
    by_people = (labels.c.review_id == reviews.c.id) & (labels.c.source == "human")
    lone_id = sa.case((reviews.c.session.is_(None), reviews.c.id))
    runs = sa.select(reviews.c.session, lone_id.label("id")).join(labels, by_people).distinct()
    for session, review_id in connection.execute(runs.order_by("session", "id")).all():
        which = reviews.c.session == session if session else reviews.c.id == review_id
        yield from _turns_of_run(connection, which, session, catalogues)


def assistant(content: str | None, calls: list[Call] | tuple[Call, ...], first_id: int) -> Json:
    made = [
        {
            "id": f"call_{first_id}_{position}",
            "type": "function",
            "function": {"name": call.full_name, "arguments": call.exact.decode()},
        }
        for position, call in enumerate(calls)
    ]
    return {"role": "assistant", "content": content or None} | (
        {"tool_calls": made} if made else {}
    )


def _turns_of_run(
    connection: sa.Connection,
    which: sa.ColumnElement[bool],
    name: str | None,
    catalogues: Mapping[str, Catalogue],
) -> Iterator[LabelledTurn]:
    ids = sa.select(reviews.c.id).where(which)
    queued = items_where(connection, items.c.review_id.in_(ids))
    annotation = queued[0].settled if queued else None
    session, group = Session(name or ""), _group(connection, which, name)
    listed = connection.scalars(ids.order_by(reviews.c.id)).all()
    for start in range(0, len(listed), _REVIEWS_AT_ONCE):
        for record in records_named(connection, listed[start : start + _REVIEWS_AT_ONCE]):
            review = record.review
            if by_people := [each for each in record.labels if each.source == "human"]:
                transcript = _transcript(connection, record.messages)
                messages = _messages(session.conversation(transcript, review.door))
                given = chunks.join(connection, record.tools)
                known = (
                    read_catalogue(given) if given else catalogues.get(review.backend, NO_CATALOGUE)
                )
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
    return group_of_run(user, name, _transcript(connection, last.messages), last.id)


def _transcript(connection: sa.Connection, key: str | None) -> Transcript:
    return read_transcript(data) if (data := chunks.join(connection, key)) else NO_TRANSCRIPT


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
        properties = {name: each.node for name, each in tool.arguments.properties.items()}
        parameters = {
            "type": "object",
            "properties": properties,
            "required": tool.arguments.required,
        }
    function = {"name": tool.name, "description": tool.description}
    return {
        "type": "function",
        "function": function | ({"parameters": parameters} if parameters is not True else {}),
    }
