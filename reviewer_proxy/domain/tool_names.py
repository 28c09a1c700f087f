"""When two spellings name the same tool, and which tools a glob covers."""

import unicodedata
from fnmatch import fnmatchcase
from functools import lru_cache

_FORMATS = ("json", "xml", "html", "js", "txt")


@lru_cache(maxsize=1024)
def canonical_name(name: str) -> str:
    """A tool's name, less the differences that common routers ignore."""
    folded = _fold(name).rstrip(". ")
    stem, _, suffix = folded.rpartition(".")
    return stem if stem and suffix in _FORMATS else folded


@lru_cache(maxsize=4096)
def matches(name: str, glob: str, *, any_format: bool = True) -> bool:
    """With `any_format`, the glob `refund.json` covers `refund` and `refund.xml` too."""
    written, shortened = _fold(glob), canonical_name(glob)
    # After a wildcard the ending is all that narrows the glob: `*.html` must not become `*`.
    if any_format and not shortened.endswith(("*", "?", "]")):
        written = shortened
    return fnmatchcase(_fold(name), written) or fnmatchcase(canonical_name(name), written)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()
