"""What the agent had to go on: the request, and the words and numbers of the conversation."""

import calendar
import re
from functools import cached_property

from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.words import stem
from reviewer_proxy.reviewers.scorer.encoder import Encoded, Encoder

_LONGEST_TEXT = 40_000
_MOST_SENTENCES = 8
_MOST_MESSAGES = 2
_WORD = re.compile(r"[^\W\d_]+|\d+")
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3}){1,6}(?:\.\d+)?|\d{0,20}\.?\d{1,20}(?:e-?\d{1,2})?")
_SENTENCE_END = re.compile(r"(?<=[.?!;])\s+|\n+|,? (?:and )?(?:also|then)\b")
_QUOTED = re.compile(r"(?<!\w)['\"`\u2018\u201c]([^'\"`\u2019\u201d\n]{2,60})['\"`\u2019\u201d]")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][\w-]+")
_COUNTED = "zero one two three four five six seven eight nine ten eleven twelve"
_ORDINAL = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth"
_SPELT = {word: n for text in (_COUNTED, _ORDINAL) for n, word in enumerate(text.split())}
_SPELT |= {"single": 1, "once": 1, "couple": 2, "twice": 2, "pair": 2, "dozen": 12, "twenty": 20}
_SPELT |= {"annually": 1, "quarterly": 4, "monthly": 12, "week": 7, "hundred": 100, "noon": 12}
_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
}


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def numbers_of(text: str) -> set[float]:
    return {float(found.replace(",", "")) for found in _NUMBER.findall(text)}


class UserInput:
    def __init__(self, conversation: Conversation, encode: Encoder) -> None:
        messages = conversation.transcript.messages
        self._encode = encode
        asked = [message.text for message in messages if message.role == "user"]
        #: The user's latest words. The very last may be no more than "yes".
        self.request = "\n".join(reversed(asked[-_MOST_MESSAGES:]))[:_LONGEST_TEXT]
        results = [step.outcome.text or "" for step in conversation.observed or ()]
        self.text = "\n".join([*(message.text for message in messages), *results])[-_LONGEST_TEXT:]

    @cached_property
    def encoded(self) -> Encoded:
        return Encoded.joined(self.sentences)

    @cached_property
    def sentences(self) -> list[Encoded]:
        parts = [part for part in _SENTENCE_END.split(self.request) if len(part.split()) > 1]
        return list(map(self._encode, parts[-_MOST_SENTENCES:] if parts[1:] else [self.request]))

    @cached_property
    def folded(self) -> str:
        """Words between single spaces, so that a phrase is found whatever its punctuation."""
        return f" {' '.join(self._words)} "

    @cached_property
    def stems(self) -> set[str]:
        return set(map(stem, set(self._words)))

    @cached_property
    def numbers(self) -> set[float]:
        named = _SPELT | _MONTHS
        words = set(self._words)
        spelt = {named[word] for word in words & named.keys()}
        runs = {int(word[:20]) for word in words if word.isdecimal()}
        return numbers_of(self.text).union(spelt, runs)

    @cached_property
    def details(self) -> dict[str, list[str]]:
        """The parts of the request that a call would be expected to carry, by kind."""
        return {
            "numbers": _NUMBER.findall(self.request)[:40],
            "quotes": _QUOTED.findall(self.request)[:40],
            "names": _NAME.findall(self.request)[:40],
        }

    def has(self, phrase: str) -> bool:
        words = words_of(phrase)
        return bool(words) and f" {' '.join(words)} " in self.folded

    def share(self, phrase: str) -> float:
        """How many of the phrase's words were said, in any form or order."""
        words = words_of(phrase)
        return sum(stem(word) in self.stems for word in words) / len(words) if words else 0.0

    @cached_property
    def _words(self) -> list[str]:
        return words_of(self.text)
