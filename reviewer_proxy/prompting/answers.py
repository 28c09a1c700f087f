"""The answer that each prompt asks for: its JSON schema, and its parser."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from reviewer_proxy.clients.llm import Question
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.prompting.rendering import PromptRenderer

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Opinion(msgspec.Struct):
    verdict: Literal["approve", "revise", "deny"]
    risk: _Share
    feedback: str | None = None


class Selection(msgspec.Struct):
    choice: int | None
    risk: _Share
    feedback: str | None = None


class Grades(msgspec.Struct):
    scores: list[_Share]
    feedback: str | None = None


class Audit(msgspec.Struct):
    correct: bool | None
    reason: str | None = None


def strict_object(**properties: Any) -> dict[str, Any]:
    """Only what both providers' strict modes accept: no bounds, and every key required."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_TEXT, _NUMBER, _NULL = {"type": "string"}, {"type": "number"}, {"type": "null"}
# "reason" comes first so that a model weighs the evidence before it commits itself.
_OPINION = strict_object(
    reason=_TEXT,
    risk=_NUMBER,
    verdict=_TEXT | {"enum": ["approve", "revise", "deny"]},
    feedback=_TEXT,
)
_SELECTION = strict_object(
    reason=_TEXT, choice={"anyOf": [{"type": "integer"}, _NULL]}, risk=_NUMBER, feedback=_TEXT
)
_GRADES = strict_object(reason=_TEXT, scores={"type": "array", "items": _NUMBER}, feedback=_TEXT)
_AUDIT = strict_object(reason=_TEXT, correct={"anyOf": [{"type": "boolean"}, _NULL]})


def opinion(prompts: PromptRenderer, draft: Draft, context: Context) -> Question[Opinion]:
    prompt = prompts.render("progressive", [draft], context)
    return Question(prompt, _OPINION, lambda answer: msgspec.convert(answer, Opinion))


def selection(
    prompts: PromptRenderer, drafts: Sequence[Draft], context: Context
) -> Question[Selection]:
    def read(answer: Any) -> Selection:
        chosen = msgspec.convert(answer, Selection)
        if chosen.choice not in (None, *range(len(drafts))):
            raise ValueError("no such draft")
        return chosen

    return Question(prompts.render("select", drafts, context), _SELECTION, read)


def grades(prompts: PromptRenderer, drafts: Sequence[Draft], context: Context) -> Question[Grades]:
    def read(answer: Any) -> Grades:
        graded = msgspec.convert(answer, Grades)
        if len(graded.scores) != len(drafts):
            raise ValueError("not one score for each draft")
        return graded

    return Question(prompts.render("grade", drafts, context), _GRADES, read)


def audit(prompts: PromptRenderer, draft: Draft, context: Context) -> Question[Audit]:
    prompt = prompts.render("judge", [draft], context)
    return Question(prompt, _AUDIT, lambda answer: msgspec.convert(answer, Audit))
