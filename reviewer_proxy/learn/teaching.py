"""The answers that learners ask of the teacher: their shapes, and their JSON schemas."""

from typing import Any, TypeVar

import msgspec

from reviewer_proxy.clients.completion import Prompt
from reviewer_proxy.clients.llm import Question
from reviewer_proxy.core.learning import Audience
from reviewer_proxy.prompting.answers import strict_object

_T = TypeVar("_T")


class Redraft(msgspec.Struct):
    next_step: str


class Claim(msgspec.Struct):
    claim: str
    supported_by: list[int]
    contradicted_by: list[int]


class Claims(msgspec.Struct):
    claims: list[Claim]


class MemoryNote(msgspec.Struct):
    claims: list[int]
    audience: Audience
    when: str
    do: str
    risk_cues: str
    avoid: str
    recover: str


class Notes(msgspec.Struct):
    memories: list[MemoryNote]


class WikiPage(msgspec.Struct):
    page: str
    text: str


class Pages(msgspec.Struct):
    entries: list[WikiPage]


class SkillChange(msgspec.Struct):
    name: str
    description: str
    audience: Audience
    tools: list[str]
    body: str


class Guidance(msgspec.Struct):
    guidance: str


def asking(prompt: Prompt, shape: type[_T]) -> Question[_T]:
    schema = _strict(msgspec.inspect.type_info(shape))
    return Question(prompt, schema, lambda answer: msgspec.convert(answer, shape))


def _strict(shape: msgspec.inspect.Type) -> dict[str, Any]:
    match shape:
        case msgspec.inspect.StructType(fields=fields):
            return strict_object(**{each.name: _strict(each.type) for each in fields})
        case msgspec.inspect.ListType(item_type=item):
            return {"type": "array", "items": _strict(item)}
        case msgspec.inspect.LiteralType(values=values):
            return {"type": "string", "enum": list(values)}
    return {"type": "integer" if isinstance(shape, msgspec.inspect.IntType) else "string"}
