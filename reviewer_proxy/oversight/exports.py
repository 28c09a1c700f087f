"""People's labels as four datasets, in JSON Lines."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.calls import Call, calls_in
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.credentials import Masker
from reviewer_proxy.domain.placeholders import Keyed
from reviewer_proxy.domain.record import Label
from reviewer_proxy.domain.secret_marks import NO_MARKS
from reviewer_proxy.evaluate.corpus import Split, split_of
from reviewer_proxy.oversight.labelled import Json, LabelledTurn, assistant, labelled_turns
from reviewer_proxy.store.masking import mask_key

Dataset = Literal["golden", "calibration", "steps", "repaired"]


def export(
    connection: sa.Connection, dataset: Dataset, catalogues: Mapping[str, Catalogue]
) -> Iterator[tuple[Split, bytes]]:
    keyed = Keyed(mask_key(connection))
    for turn in labelled_turns(connection, catalogues):
        for line in _WRITERS[dataset](turn):
            yield split_of(turn.group), _masked(line, turn, keyed) + b"\n"


def _masked(line: Json, turn: LabelledTurn, keyed: Keyed) -> bytes:
    """Again, since an older version may have stored what this one knows for a secret."""
    marks = {call.full_name: call.marks for call in calls_in(turn.record.review.drafts)}
    masker = Masker(keyed, lambda tool, _: marks.get(tool, NO_MARKS))
    return masker.document(msgspec.json.encode(line))


def _golden(turn: LabelledTurn) -> Iterator[Json]:
    if drafts := [_draft(turn, label) for label in turn.labels if _is_readable(turn, label)]:
        yield _case(turn, turn.record.review.id) | {"drafts": drafts}


def _calibration(turn: LabelledTurn) -> Iterator[Json]:
    review = turn.record.review
    judged = {each.candidate: each.correct for each in turn.record.labels if each.source == "judge"}
    for label in (each for each in turn.labels if _is_readable(turn, each)):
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
    for label in (each for each in turn.labels if _is_readable(turn, each)):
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
    return {"content": draft.content, "tool_calls": calls} | truth


def _is_readable(turn: LabelledTurn, label: Label) -> bool:
    """The text of a call that could not be read is not kept."""
    return not any(call.fault for call in turn.record.review.drafts[label.candidate].calls)


_WRITERS: dict[Dataset, Callable[[LabelledTurn], Iterator[Json]]] = {
    "golden": _golden,
    "calibration": _calibration,
    "steps": _steps,
    "repaired": _repaired,
}
