"""What a tool's documentation says of one argument."""

import re
from functools import cached_property, lru_cache
from typing import Any

from reviewer_proxy.domain.schema import Schema
from reviewer_proxy.review.scorer.encoder import spoken

_LONGEST = 1000
_MOST_OPTIONS = 30
_QUOTED = re.compile(r"(?<!\w)['\"]([^'\"]{1,60})['\"](?!\w)")
_UNQUOTED = re.compile(
    r"(?:e\.g\.?|such as|example:?|like),? ([A-Z\d][^;()']{1,40}?)(?:\.?$|\)| or )"
)
_DATE_PATTERN = re.compile(r"\b(?:YYYY|MM|DD|HH)(?:[-/.: T]+(?:YYYY|MM|DD|HH|SS))+", re.IGNORECASE)


class Documented:
    def __init__(self, name: str, schema: Schema, parent: Schema) -> None:
        self.name = spoken(name)
        self.schema = schema
        self.description = str(schema.get("description") or "")[:_LONGEST]
        self.default = schema.get("default")
        self.required = name in parent.required

    @property
    def text(self) -> str:
        return f"{self.name}: {self.description}"

    @cached_property
    def options(self) -> list[Any]:
        listed = self.schema.get("enum") or self.schema.items.get("enum")
        return listed[:_MOST_OPTIONS] if isinstance(listed, list) else []

    @cached_property
    def examples(self) -> list[str]:
        """Quoted samples and patterns, as in "'City, State', such as 'Austin, TX'"."""
        found = _QUOTED.findall(self.description) or _UNQUOTED.findall(self.description)
        dates = [re.sub("[ymdhs]", "0", d, flags=re.I) for d in _DATE_PATTERN.findall(self.text)]
        return [each for each in found if not _DATE_PATTERN.search(each)][:_MOST_OPTIONS] + dates

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))


#: Catalogues are cached, so the same schemas come by again and again.
documented = lru_cache(maxsize=4096)(Documented)


def shape(text: str) -> str:
    """The form of a text: "Austin, TX" gives "w,A", and "2024-01-05" gives "0000-00-00"."""
    text = re.sub(r"(?<=\d)[TZ]", " ", text)
    marked = re.sub(r"[^\W\d_]+", lambda word: "A" if word[0].isupper() else "w", text[:60])
    marked = marked.replace("A", "w") if marked.count("A") + marked.count("w") == 1 else marked
    return re.sub(r"\d", "0", re.sub(r"w(?:[ .'-]*w)+", "w", marked).replace(" ", ""))
