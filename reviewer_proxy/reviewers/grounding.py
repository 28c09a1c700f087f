"""Rejects an identifier that the agent can only have made up."""

import re
from collections.abc import Iterator
from functools import cached_property

import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import feedback
from reviewer_proxy.reviewers.check import Check
from reviewer_proxy.reviewers.identifiers import Identifier, identifiers, lookups_of

_DIGIT_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_SPOKEN_DIGIT = re.compile(rf"\b({'|'.join(_DIGIT_WORDS)})\b")
_NUMBER = re.compile(r"\d+")
_SPACED_DIGITS = re.compile(r"(?<!\d)\d++(?:[\s,./-]{1,2}\d++)+")
_RANGE = re.compile(
    r"(?<!\d)(\d{1,18})\s*(?:to|through|thru|until|\.\.|-|\u2013)\D{0,12}(\d{1,18})"
)
_RELATIVE = re.compile(r"\b(next|previous|following|preceding|after|before|consecutive|between)\b")
_INVITATION = re.compile(
    r"\b(generate|invent|random|dummy|fake|sample|test|made.up|make up|come up with|pick|choose)\b"
    r"[\w -]{0,24}\b(id|uuid|identifier|email|address|password|url|data)(e?s)?\b|\bmake \w+ up\b"
)
_NEIGHBOURS = 10
_WIDEST_RANGE = 1000
# Past this many values, one index of the text is quicker than a search for each.
_MOST_SEARCHES = 16
_ADVICE = "Do not guess identifiers: look it up, or ask the user for it."


class Evidence:
    def __init__(self, conversation: Conversation, before: tuple[Call, ...]) -> None:
        self._conversation = conversation
        self._before = before
        self._searches = 0

    @property
    def invites_invention(self) -> bool:
        """Whether the user asked for made-up values."""
        return bool(_INVITATION.search(self._said))

    def quickly_finds(self, value: str) -> bool:
        self._searches += 1
        texts = self._quick_texts() if self._searches <= _MOST_SEARCHES else ()
        return any(_holds(text, value) for text in texts)

    def supports(self, identifier: Identifier) -> bool:
        value = identifier.text
        folded = value.casefold()
        # Older records have a star for each character of a secret.
        if folded in self._words or "*" * len(value) in self._text:
            return True
        if identifier.shape == "address":
            return all(part in self._squashed for part in re.findall(r"[^\W_]+", folded)[:-1])
        numbers = [run for run in _NUMBER.findall(value) if len(run) >= 3]
        if identifier.shape == "code" and numbers:
            # Agents add a prefix, pad with zeros or join two parts, so the numbers are what counts.
            return all(self._has_number(run) for run in numbers)
        return _squash(folded) in self._squashed

    def _quick_texts(self) -> Iterator[str]:
        """Newest first, since that is where a value usually is."""
        for step in reversed(self._conversation.observed or ()):
            yield step.outcome.text or ""
            yield step.outcome.location
        for message in reversed(self._conversation.transcript.messages):
            yield message.text

    @cached_property
    def _text(self) -> str:
        """Adds the arguments of calls that worked: they hold what the agent rightly invented."""
        worked = [s.call for s in self._conversation.steps() if not s.outcome.has_failed]
        arguments = msgspec.json.encode([call.arguments for call in (*worked, *self._before)])
        return "\n".join([*self._quick_texts(), arguments.decode()]).casefold()

    @cached_property
    def _said(self) -> str:
        messages = self._conversation.transcript.messages
        said = "\n".join(message.text for message in messages if message.role == "user").casefold()
        return _SPOKEN_DIGIT.sub(lambda found: str(_DIGIT_WORDS.index(found[0])), said)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self._text))

    @cached_property
    def _squashed(self) -> str:
        return _squash(f"{self._text}\n{self._said}")

    @cached_property
    def _numbers(self) -> set[str]:
        joined = map(_squash, _SPACED_DIGITS.findall(self._said))
        return {_unpadded(run) for run in (*_NUMBER.findall(self._text), *joined)}

    @cached_property
    def _ranges(self) -> list[range]:
        """Numbers that the user implied: "1001 to 1005", or "the next one"."""
        spans = [range(int(low), int(high) + 1) for low, high in _RANGE.findall(self._said)]
        if _RELATIVE.search(self._said):
            named = {int(run[-18:]) for run in _NUMBER.findall(self._said)}
            spans += [range(n - _NEIGHBOURS, n + _NEIGHBOURS + 1) for n in named]
        return [span for span in spans if len(span) <= _WIDEST_RANGE]

    def _has_number(self, run: str) -> bool:
        if _unpadded(run) in self._numbers or any(int(run) in span for span in self._ranges):
            return True
        # Long enough not to be there by chance, though separators were dropped or added.
        return len(run) >= 8 and run in self._squashed


def _holds(text: str, value: str) -> bool:
    """Whether the value is there, and not just as the start or the end of a longer number."""
    start = text.find(value)
    if start < 0:
        return False
    end = start + len(value)
    return not (text[start - 1 : start].isdigit() or text[end : end + 1].isdigit())


def _unpadded(digits: str) -> str:
    return digits.lstrip("0") or digits


def _squash(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


class GroundingCheck(Check):
    name = "grounding"

    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        conversation = context.conversation
        if not conversation.transcript.messages:
            return None
        tool = context.toolset.find(call)
        evidence = Evidence(conversation, before)
        doubtful = identifiers(call, tool, evidence.quickly_finds)
        missing = next((each for each in doubtful if not evidence.supports(each)), None)
        if missing is None or not conversation.complete or evidence.invites_invention:
            return None
        problem = f"The value of `{missing.argument}` appears nowhere in the conversation"
        return self.revise(
            feedback(problem, _ADVICE, lookups_of(missing.argument, context.toolset))
        )
