"""Finds the tools by which an agent can look something up."""

from collections.abc import Set

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.catalogue import Catalogue, Tool
from reviewer_proxy.review.identifiers import LOOKING, subject, words

_MOST_TOOLS = 3
_NOUNS_TOO = {"list", "query", "view", "check", "show"}
_READING = LOOKING | _NOUNS_TOO | {"read", "grep", "glob", "describe", "calculate", "think"}
_VAGUE = LOOKING | {"by", "to", "for", "of", "all", "id", "detail", "info", "api"}


def lookups_of(argument: str, catalogue: Catalogue) -> list[str]:
    """Tools that read about an identifier's subject without needing the identifier."""
    others = [tool for tool in catalogue.tools.values() if not tool.argument(argument)]
    return _reads_about(subject(argument), others)


def related_reads(call: Call, catalogue: Catalogue) -> list[str]:
    """Other tools that read about what this call is about."""
    about = set(words(call.name)).union(*map(subject, call.arguments)) - _VAGUE
    return _reads_about(
        about, [tool for tool in catalogue.tools.values() if tool.name != call.name]
    )


def looks_like_a_read(name: str, method: str) -> bool:
    """By its method or its verb, which may follow a prefix, for where no setting says."""
    first, second, *_ = (*words(name.rpartition("__")[2]), "", "")
    return method in ("GET", "HEAD") or first in _READING or second in _READING - _NOUNS_TOO


def _reads_about(about: Set[str], tools: list[Tool]) -> list[str]:
    scores = {
        tool.name: 2 * len(about & set(words(tool.name)))
        + sum(word in tool.description.lower() for word in about)
        for tool in tools
        if tool.reads or LOOKING.intersection(words(tool.name))
    }
    return sorted(filter(scores.get, scores), key=lambda tool: -scores[tool])[:_MOST_TOOLS]
