"""Keeps what users and tools said out of anything that a whole deployment will read.

It is built from the traces that a model was shown, since only those can leak through it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from spellchecker import SpellChecker

from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.evaluate.cases import Trace

#: Ranks in a list of English words by frequency. A capital makes a rarer word a name.
_COMMON, _EVERYDAY = 15_000, 2000
#: How many words in a row make a quotation, of a tool and of a user.
_TOOLS_PHRASE, _USERS_PHRASE = 3, 6
_WORD = re.compile(r"[^\W_]+")
_CAPITALISED = re.compile(r"(?<=[\w,] )[A-Z][a-z]+")
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.\w|\w+://[^\s`)]*\w|\bwww\.\w+|\b\d+(?:[.:-]\d+){2,}")

_Phrase = tuple[str, ...]


class PrivacyFilter:
    def __init__(self, traces: Sequence[Trace], operators_text: str = "") -> None:
        public, private = _documentation(traces)
        self._public = "\n".join([operators_text, *public]).casefold()
        self._public_words = set(_words(self._public))
        self._public_run = f" {' '.join(_words(self._public))} "
        said = [*_said(traces, "user"), *private]
        returned, passed = list(_returned(traces)), list(_passed(traces))
        everything = [*said, *returned, *passed, *_said(traces, "assistant")]
        spellings = {word for text in everything for word in _WORD.findall(text)}
        self._private_words = {word.casefold() for word in spellings}
        # A name has a capital in mid-sentence, or as a value, or wherever it occurs.
        names = {word for text in said for word in _CAPITALISED.findall(text)}
        names |= {w for text in (*returned, *passed) for w in _WORD.findall(_unlabelled(text))}
        names |= {w for text in said for w in _WORD.findall(text) if w.lower() not in spellings}
        self._names = {word.casefold() for word in names if word.istitle()}
        self._quotations = {p for text in returned for p in _phrases(text, _TOOLS_PHRASE)}
        self._quotations |= {p for text in (*said, *passed) for p in _phrases(text, _USERS_PHRASE)}

    def passes(self, text: str) -> bool:
        if any(found.casefold() not in self._public for found in _ADDRESS.findall(text)):
            return False
        used_as_names = {word.casefold() for word in _CAPITALISED.findall(text)}
        if not all(self._is_harmless(word, word in used_as_names) for word in _words(text)):
            return False
        phrases = {*_phrases(text, _TOOLS_PHRASE), *_phrases(text, _USERS_PHRASE)}
        return all(f" {' '.join(each)} " in self._public_run for each in phrases & self._quotations)

    def scrub(self, text: str) -> str:
        """Less each line that does not pass. A quotation may run over lines, and then all goes."""
        kept = "\n".join(line for line in text.splitlines() if self.passes(line)).strip()
        return kept if self.passes(kept.replace("\n", "\n. ")) else ""

    def _is_harmless(self, word: str, is_capitalised: bool) -> bool:
        if not self._public_words.isdisjoint([word, word.removesuffix("s")]):
            return True
        if not (word.isalpha() and word.isascii()):
            return word.isdigit() and len(word) <= 2
        if word not in self._private_words:
            return True
        rank = min(_ranks().get(each, _COMMON) for each in (word, word.removesuffix("s")))
        return not is_capitalised and rank < (_EVERYDAY if word in self._names else _COMMON)


def is_plain_label(text: str) -> bool:
    """Whether a value is a word or two such as a program gives a state, and so nobody's own."""
    words = _WORD.findall(text)
    is_code = text.isupper() and text.isalpha() and len(text) <= 3
    return is_code or (
        len(words) <= 3 and all(w.lower() in _ranks() and not w.istitle() for w in words)
    )


def _unlabelled(text: str) -> str:
    """Less the likes of "Error: Order", whose capitals make no names."""
    return re.sub(r"^\w+: \w+", "", text)


def _documentation(traces: Sequence[Trace]) -> tuple[list[str], list[str]]:
    """The lines of policies and tools that several owners share, and those that only one has."""
    owners: dict[str, set[str]] = defaultdict(set)
    for trace in traces:
        texts = trace.texts("system", "developer")
        for tool in trace.toolset.tools.values():
            schemas = (tool.parameters, *tool.bodies.values())
            texts += [tool.name, tool.description, *(each.text.decode() for each in schemas)]
        texts += [step.call.name for step in trace.steps if step.outcome.state == "ok"]
        for line in (line for text in texts for line in text.splitlines()):
            owners[line].add(trace.owner)
    shared = [line for line, theirs in owners.items() if len(theirs) > 1]
    return shared, [line for line, theirs in owners.items() if len(theirs) == 1]


def _said(traces: Sequence[Trace], role: str) -> Iterator[str]:
    for trace in traces:
        yield from trace.texts(role)
        if role == "user":
            yield from (trace.feedback, trace.owner)
            continue
        for each in trace.drafts:
            yield from (each.error, each.overruled, each.draft.content or "")


def _returned(traces: Sequence[Trace]) -> Iterator[str]:
    """Each key and value of the results."""
    for trace in traces:
        yield from _texts([Outcome("ok", text=text).value for text in trace.texts("tool")])
        yield from _texts([step.outcome.value for step in trace.steps])


def _passed(traces: Sequence[Trace]) -> Iterator[str]:
    for trace in traces:
        drafted = (call for each in trace.drafts for call in each.draft.calls)
        yield from _texts([call.arguments for call in (*drafted, *(s.call for s in trace.steps))])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        # A field's name, as one word, is no quotation when a lesson speaks of that field.
        yield from (word for key in value for word in (_words(key) if len(key) < 24 else [key]))
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None:
        yield str(value)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _phrases(text: str, length: int) -> Iterator[_Phrase]:
    words = _words(text)
    return zip(*(words[start:] for start in range(length)), strict=False)


@cache
def _ranks() -> dict[str, int]:
    frequent = Counter(SpellChecker().word_frequency.dictionary).most_common(_COMMON)
    return {word: rank for rank, (word, _) in enumerate(frequent)}
