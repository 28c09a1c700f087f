"""Tells the retry of a rejected call from a new call to the same tool.

A retry is about the same thing, its target, or else it changes what the feedback named.
"""

import itertools
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call, calls_in, canonical_name, leaves
from reviewer_proxy.core.record import Review
from reviewer_proxy.core.verdict import APPROVAL
from reviewer_proxy.reviewers.identifiers import looks_like_a_read, words

#: The last words of the names of arguments that say which thing a call is about.
_IDENTIFYING = frozenset(
    words("id uuid guid identifier sku ref reference slug name username path file filename url uri")
    + words("email to recipient order account invoice ticket issue customer user booking payment")
    + words("reservation subscription charge repo repository branch table bucket key secret host")
)
#: Those that an agent or its client makes afresh for each try.
_PER_TRY = frozenset(words("idempotency request correlation trace span nonce api"))
_MOST_CALLS, _MOST_VALUES, _LONGEST_VALUE = 8, 40, 200


class Outline(NamedTuple):
    """As much of a call as it takes to know its retry."""

    tool: str
    method: str
    #: By argument, as text.
    values: dict[str, str]
    #: The arguments that name its target.
    target: tuple[str, ...]

    @classmethod
    def of(cls, call: Call) -> "Outline":
        values, texts = dict[str, str](), []
        for name, value, _ in itertools.islice(leaves(call.arguments), _MOST_VALUES):
            values[name] = f"{values.get(name, '')} {str(value)[:_LONGEST_VALUE]}".strip()
            texts += [name] if type(value) is str and not _is_number(value) else []
        identifiers, about = list(filter(_is_identifier, values)), set(words(call.name))
        # `cancel_order` is about its order, whichever card the money goes back to.
        named = [name for name in identifiers if about.intersection(words(name))]
        target = named or identifiers or [each for each in texts if not _is_per_try(each)][:1]
        return cls(canonical_name(call.name), call.method, values, tuple(sorted(target)))

    @property
    def key(self) -> tuple[str, ...]:
        return self.tool, *(_squashed(self.values[name]) for name in self.target)

    def changed_in(self, later: "Outline", names: Iterable[str]) -> list[str]:
        shared = (name for name in names if name in later.values)
        return [name for name in shared if not _is_alike(self.values[name], later.values[name])]


class Turn(msgspec.Struct):
    """A turn whose drafts so far were all rejected."""

    id: str
    backend: str
    rounds: int
    #: The fingerprint of its first draft.
    first: tuple[bytes, ...]
    #: The calls that were rejected last, what the agent was told of them, and when.
    rejected: list[Outline]
    feedback: str
    rejected_at: float
    is_open: bool = True

    @classmethod
    def after(cls, review: Review, earlier: "Turn | None") -> "Turn | None":
        """None unless the review sends its agent away with feedback."""
        verdict = review.verdict
        is_rejection = verdict and verdict.rejects and verdict.reviewer != APPROVAL
        if not (verdict and is_rejection) or review.door == "model" or review.duplicate_of:
            return None
        first = earlier.first if earlier else review.drafts[0].fingerprint
        last = outlines(review), verdict.feedback, review.decided_at
        return cls(review.turn, review.backend, review.round, first, *last)

    def is_retried_by(self, calls: list[Outline], *, by_its_agent: bool = True) -> bool:
        """Unless the calls are known to be `by_its_agent`, a new target needs more to go by."""
        pairs = itertools.product(self.rejected, calls)
        return any(self._is_retry(old, new, by_its_agent) for old, new in pairs)

    def is_unchanged_in(self, review: Review) -> bool:
        return review.choice is not None and review.drafts[review.choice].fingerprint == self.first

    def _is_retry(self, old: Outline, new: Outline, by_its_agent: bool) -> bool:
        changed = old.changed_in(new, old.target)
        if old.tool != new.tool:
            # Feedback also names tools to look things up with, and such a look-up is no retry.
            is_like = len({looks_like_a_read(each.tool, each.method) for each in (old, new)}) == 1
            is_same_thing = not changed and new.values.keys() >= set(old.target)
            return is_like and is_same_thing and _mentions(self.feedback, new.tool, quoted=True)
        if old.target and new.target and set(old.target).isdisjoint(new.values):
            # The argument was renamed, as a schema check may ask, so its value must tell.
            return not set(old.key[1:]).isdisjoint(new.key[1:])
        if not changed:
            return True
        others = old.values.keys() - changed
        is_otherwise_same = bool(others) and not old.changed_in(new, others)
        return (by_its_agent or is_otherwise_same) and all(
            self._names(name, new.values[name]) for name in changed
        )

    def _names(self, name: str, new_value: str) -> bool:
        """A message that the order was refunded already does not ask for another `order`."""
        parts = words(name)
        said = " ".join(word for each in self.feedback.split() for word in words(each))
        phrase = " ".join(parts[:-1] if len(parts) > 2 else parts)
        is_distinct = len(parts) > 1 or not _is_identifier(name)
        return (
            _mentions(self.feedback, name, quoted=not is_distinct)
            or (is_distinct and bool(phrase) and _mentions(said, phrase))
            or (len(new_value) > 2 and _mentions(self.feedback, new_value))
        )


def outlines(review: Review) -> list[Outline]:
    return list(map(Outline.of, calls_in(review.drafts)[:_MOST_CALLS]))


@lru_cache(maxsize=1024)
def _is_identifier(name: str) -> bool:
    parts = words(name) or ("",)
    last = parts[-2:] if parts[-1] in ("number", "no") else parts[-1:]
    return not (_IDENTIFYING.isdisjoint(last) or _is_per_try(name))


def _is_per_try(name: str) -> bool:
    return not _PER_TRY.isdisjoint(words(name))


def _is_number(text: str) -> bool:
    """A query or a form gives an amount as text."""
    return text.replace(".", "", 1).isdecimal()


def _is_alike(old: str, new: str) -> bool:
    """`#W123` is `w123`, and a sentence or a command that keeps most of its words is the same."""
    before, after = set(old.split()), set(new.split())
    is_reworded = len(before) > 2 and 2 * len(before & after) > max(len(before), len(after))
    return _squashed(old) == _squashed(new) or is_reworded


def _squashed(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _mentions(text: str, term: str, *, quoted: bool = False) -> bool:
    """With `quoted`, a plain word counts only in quotation marks."""
    before, after = ("[`'\"]", "[`'\"]") if quoted and term.isalpha() else (r"(?<!\w)", r"(?!\w)")
    return re.search(before + re.escape(term) + after, text, re.IGNORECASE) is not None
