"""Features of a candidate, from how it compares with the others of its turn."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.reviewers.scorer.user_input import words_of
from reviewer_proxy.reviewers.scorer.weights import Features

#: That a tool is called or, with two more items, that one of its arguments has a value.
_Claim = tuple[str, ...]


class RatedDraft(NamedTuple):
    draft: Draft
    #: Taken alone: the risk of the whole, and that its tools are not the ones.
    risk: float = 0.0
    tool_risk: float = 0.0


def agreement_features(
    candidates: Sequence[RatedDraft], rejected: int, toolset: ToolSet, best_fit: float
) -> list[tuple[str, Features]]:
    """A kind and features for each. Twins each appear; `rejected` more fell to the checks."""
    total = len(candidates) + rejected
    claims = [frozenset(_claims(each.draft, toolset)) for each in candidates]
    callers = [each for each in candidates if each.draft.calls]
    texts = [each.draft.content or "" for each in candidates if not each.draft.calls]
    votes = Counter(filter(None, claims))
    support = Counter(claim for each in claims for claim in each)
    given = Counter(claim[:2] for each in claims for claim in each)
    sizes = Counter(len(each.draft.calls) for each in callers)
    shared = {
        "texts": len(texts) / total,
        "any text": bool(texts),
        "texts that ask": sum("?" in text for text in texts) / total,
        "rejected": rejected / total,
        "variety": len(votes) / total,
        "best fit": best_fit,
        "least risk": _odds(min((each.risk for each in callers), default=1)),
        "least tool risk": _odds(min((each.tool_risk for each in callers), default=1)),
    }

    def features(candidate: RatedDraft, mine: frozenset[_Claim]) -> tuple[str, Features]:
        if not mine:
            most = max(votes.values(), default=0)
            return "text", shared | {"no calls": not callers, "most votes": most / total}
        size, named = len(candidate.draft.calls), {claim[:2] for claim in mine}
        shares = [support[claim] / len(callers) for claim in mine]
        left_out = max((n for what, n in given.items() if what not in named), default=0)
        return "calls", shared | {
            "risk": _odds(candidate.risk),
            "tool risk": _odds(candidate.tool_risk),
            "share of votes": votes[mine] / total,
            "votes": math.log(votes[mine]),
            "least agreed": min(shares),
            "mean agreed": sum(shares) / len(shares),
            "left out": min(1, left_out / len(callers)),
            "fewer calls": size < max(sizes),
            "more calls": size > min(sizes),
            "as many calls": sizes[size] / len(callers),
        }

    return list(map(features, candidates, claims))


def _claims(draft: Draft, toolset: ToolSet) -> Iterator[_Claim]:
    """Stating a default, or spelling a value otherwise, makes no new claim."""
    for call in draft.calls:
        yield (call.name,)
        tool = toolset.find(call)
        for name, value in call.arguments.items():
            schema = tool.argument(name) if tool else None
            if schema is None or value != schema.get("default"):
                text = msgspec.json.encode(value, order="sorted").decode().removesuffix(".0")
                yield call.name, name, "".join(words_of(text))


def _odds(risk: float) -> float:
    return math.log((risk + 0.01) / (1.01 - risk))
