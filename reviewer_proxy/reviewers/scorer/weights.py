"""What the scorer has learned: its weights, and which traffic it can judge."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.reviewers.scorer.encoder import spoken

#: Named measurements of one part of a draft.
Features = dict[str, float]
#: By kind of part, a weight for each feature.
Table = dict[str, Features]
#: An `opening` draft answers a first request under a short system prompt. All else is `later`.
StageName = Literal["opening", "later"]

BIAS = "bias"
_LONGEST_BRIEF = 2000
_MOST_OPENING_TOOLS = 40
_MOST_TOOLS = 256
_MOST_CALLS = 8
_LONGEST_REQUEST = 4000
_PROGRAM = re.compile(r"\b(command|cmd|script|sql|patch|diff)s?\b|^(source |python )?code$")


class Stage(msgspec.Struct, frozen=True):
    table: Table
    #: The highest risk that is approved, found by cross-validation.
    max_risk: Annotated[float, msgspec.Meta(ge=0, le=1)]
    #: The tools that it may judge, or None once it has seen so many that it may judge any.
    tools: frozenset[str] | None


class Weights(msgspec.Struct, frozen=True):
    encoder: str
    stages: dict[StageName, Stage] = {}
    #: For choosing among the candidates of an opening turn.
    choice: Table = {}

    @classmethod
    def parse(cls, text: str, origin: object) -> "Weights":
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise SetupError(f"{origin}: not a scorer's weights: {error}") from None

    def as_text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self, order="sorted"), indent=1).decode()


def contributions(table: Table, kind: str, features: Features) -> Features:
    """How much each feature adds to the odds that the part is wrong."""
    weights = table.get(kind, {})
    return {name: weights.get(name, 0.0) * value for name, value in features.items()}


def hazard(table: Table, kind: str, features: Features) -> float:
    """Minus the logarithm of the chance that the part is right."""
    logit = table.get(kind, {}).get(BIAS, -30.0) + sum(
        contributions(table, kind, features).values()
    )
    return max(logit, 0) + math.log1p(math.exp(-abs(logit)))


def risk_of(hazards: Iterable[float]) -> float:
    """A draft is right only if each of its parts is."""
    return -math.expm1(-sum(hazards))


def stage_of(conversation: Conversation, toolset: ToolSet) -> StageName | None:
    """None where something that the agent went by is missing, or the encoder cannot read it."""
    messages = conversation.transcript.messages
    if not (conversation.complete and 0 < len(toolset.tools) <= _MOST_TOOLS):
        return None
    request = next(message.text for message in reversed(messages) if message.role == "user")
    if len(request) > _LONGEST_REQUEST or not _is_in_latin_script(request):
        return None
    brief = sum(len(message.text) for message in messages if message.role != "user")
    spoke = conversation.observed or any(message.role == "assistant" for message in messages)
    is_plain = brief <= _LONGEST_BRIEF and len(toolset.tools) <= _MOST_OPENING_TOOLS
    return "opening" if is_plain and not spoke else "later"


def can_inspect(draft: Draft, toolset: ToolSet) -> bool:
    """A program shares few words with the request that it carries out, however right it is."""
    return 0 < len(draft.calls) <= _MOST_CALLS and all(
        (tool := toolset.find(call))
        and tool.description
        and not any(_PROGRAM.search(spoken(name)) for name in call.arguments)
        for call in draft.calls
    )


def _is_in_latin_script(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return sum(map(str.isascii, letters)) >= 0.9 * len(letters)
