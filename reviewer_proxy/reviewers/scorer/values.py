"""Features of an argument's value, and of an argument that was left out."""

import math
import re
from functools import cached_property, lru_cache
from typing import Any

from reviewer_proxy.core.schema import Schema
from reviewer_proxy.reviewers.scorer.encoder import Encoder, spoken
from reviewer_proxy.reviewers.scorer.user_input import UserInput, words_of
from reviewer_proxy.reviewers.scorer.weights import Features

_LONGEST = 1000
_MOST_OPTIONS = 30
_QUOTED = re.compile(r"(?<!\w)['\"]([^'\"]{1,60})['\"](?!\w)")
_UNQUOTED = re.compile(
    r"(?:e\.g\.?|such as|example:?|like),? ([A-Z\d][^;()']{1,40}?)(?:\.?$|\)| or )"
)
_DATE_PATTERN = re.compile(r"\b(?:YYYY|MM|DD|HH)(?:[-/.: T]+(?:YYYY|MM|DD|HH|SS))+", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")
_TIME = re.compile(r"\d{1,2}:\d\d")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_STAND_IN = re.compile(r"your|example|unknown|placeholder|^n/?a$|^none$|^null$|^my |[<\[{]", re.I)
_RELATIVE = re.compile(r" (today|tomorrow|tonight|yesterday|now|next|this|last|upcoming|past) ")
_ISO_LETTERS = re.compile(r"(?<=\d)[TZ](?![A-Za-z])")
_SCALES = (100, 1e3, 1e6, 1e9, 60, 3600)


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


#: Toolsets are cached, so the same schemas come by again and again.
documented = lru_cache(maxsize=4096)(Documented)


def shape(text: str) -> str:
    """The form of a text: "Austin, TX" gives "w,A", and "2024-01-05" gives "0000-00-00"."""
    text = re.sub(r"(?<=\d)[TZ]", " ", text)
    marked = re.sub(r"[^\W\d_]+", lambda word: "A" if word[0].isupper() else "w", text[:60])
    marked = marked.replace("A", "w") if marked.count("A") + marked.count("w") == 1 else marked
    return re.sub(r"\d", "0", re.sub(r"w(?:[ .'-]*w)+", "w", marked).replace(" ", ""))


def value_features(value: Any, about: Documented, said: UserInput, encode: Encoder) -> Features:
    text = str(value)[:300]
    text = _ISO_LETTERS.sub(" ", text).strip()
    is_default = value == about.default or text.casefold() == str(about.default).casefold()
    features: Features = {
        "required": about.required,
        "has default": about.default is not None,
        "is default": is_default,
        "is empty": value in (None, "", [], {}),
        "in a list": "array" in about.schema.types,
        "said": said.has(text),
        "share said": said.share(text),
        "in description": f" {' '.join(words_of(text))} " in f" {' '.join(words_of(about.text))} ",
    }
    features |= _topic(about, said, encode)
    if isinstance(value, bool):
        features |= {"boolean": 1, "true": value}
    elif isinstance(value, int | float):
        features |= _number(value, about, said)
    elif isinstance(value, str) and value in about.options:
        features |= _option(value, about, said, encode)
    elif isinstance(value, str) and text and not is_default:
        features |= _text(text, about, said) | _form(text, about)
    # Products that small data would not teach.
    given = (
        features["said"] or features.get("number said", 0) or features.get("numbers said", 0) == 1
    )
    features["unsupported"] = not (given or is_default or isinstance(value, bool))
    features["unsupported and required"] = features["unsupported"] and about.required
    features["unsupported share"] = features["unsupported"] * (1 - features["share said"])
    features["copied"] = (
        features["unsupported"] and features["in description"] and not about.options
    )
    return features


def omission_features(about: Documented, said: UserInput, encode: Encoder) -> Features:
    others = [str(each) for each in about.options or about.examples if each != about.default]
    types = about.schema.types
    return _topic(about, said, encode) | {
        "has default": about.default is not None or about.mentions("default"),
        "boolean": "boolean" in types,
        "number": bool(types & {"integer", "number"}),
        "option": bool(about.options),
        "other option said": any(map(said.has, others)),
        "other option share": max(map(said.share, others), default=0),
        "default said": said.has(str(about.default)),
        "date": about.mentions("date|time"),
    }


def _topic(about: Documented, said: UserInput, encode: Encoder) -> Features:
    """Whether the user touched on what the argument is about."""
    described = encode(about.text)
    matches = described.matches(said.encoded)
    return {
        "name said": said.share(about.name),
        "name near": float(matches[: about.name.count(" ") + 1].mean()),
        "topic near": described.nearness(said.encoded),
        "topic words near": float(matches.mean()),
        "topic best word": float(matches.max()),
    }


def _number(value: float, about: Documented, said: UserInput) -> Features:
    size = float(min(abs(value), 1e300))

    def said_as(*factors: float) -> bool:
        return any(round(size * factor, 9) in said.numbers for factor in factors)

    is_percentage = f"{size:g}%" in said.text.replace(" percent", "%")
    return {
        "number": 1,
        "number said": size in said.numbers,
        "said larger": said_as(*_SCALES),
        "said smaller": said_as(*(1 / scale for scale in _SCALES)),
        "percentage kept": is_percentage,
        "percentage wanted": about.mentions("percent|%"),
        "percentage unwanted": is_percentage and not about.mentions("percent|%"),
        "zero": size == 0,
        "one": size == 1,
        "magnitude": math.log10(1 + min(size, 1e9)) / 4,
        "no number said": not said.numbers,
    }


def _option(value: str, about: Documented, said: UserInput, encode: Encoder) -> Features:
    others = [spoken(str(each)) for each in about.options if each != value]
    near = float(encode(spoken(value)).matches(said.encoded).mean())
    rivals = [float(encode(other).matches(said.encoded).mean()) for other in others]
    return {
        "option": 1,
        "value near": near,
        "option lead": near - max(rivals, default=0),
        "other option said": any(map(said.has, others)),
        "only other option said": any(map(said.has, others)) and not said.has(value),
    }


def _text(text: str, about: Documented, said: UserInput) -> Features:
    words = words_of(text)
    head, comma, tail = text.partition(",")
    numbers = {float(word[:20]) for word in words if word.isdecimal()}
    year = _YEAR.search(text)
    new_year = bool(year and not _is_year_given(int(year[0]), said))
    after = said.text.partition(text)[2]
    features: Features = {
        "text": 1,
        "said exactly": text in said.text,
        "said in quotes": text in said.details["quotes"],
        "part of a quote": any(text in each != text for each in said.details["quotes"]),
        "said with more": bool(re.match(r",? [A-Z]", after)),
        "head said": said.has(head),
        "comma": bool(comma),
        "tail added": bool(comma) and not said.has(tail),
        "words not said": math.log1p(len(words) * (1 - said.share(text))),
        "names argument": bool(set(words) & set(about.name.split())),
        "stand-in": bool(_STAND_IN.search(text)),
        "article": text.casefold().startswith(("the ", "a ", "an ")),
        "possessive": "'s" in text,
        "backslash": "\\" in text,
        "not ascii": not text.isascii(),
        "link": "://" in text,
        "date": bool(_DATE.search(text)),
        "time": bool(_TIME.search(text)),
        "year not said": new_year,
        "year from nowhere": bool(new_year and year and year[0] not in about.description),
        "day from nowhere": bool(_DATE.search(text) and len(numbers & said.numbers) < 2),
        "relative date": bool(_DATE.search(text) and _RELATIVE.search(said.folded)),
        "digits": bool(numbers),
    }
    if text in said.text:
        features |= dict.fromkeys(("stand-in", "link", "tail added"), 0)
    if numbers:
        known = [
            n for n in numbers if n == 0 or {n, n - 12} & said.numbers or _is_year_given(n, said)
        ]
        features["numbers said"] = len(known) / len(numbers)
        features["numbers not said"] = 1 - features["numbers said"]
    return features


def _is_year_given(year: float, said: UserInput) -> bool:
    near = {year - 1} if said.has("next year") else {year + 1} if said.has("last year") else set()
    return year > 1900 and bool({year, year % 100, *near} & said.numbers)


def _form(text: str, about: Documented) -> Features:
    """How the value's form compares with the documentation's examples."""
    form, forms = shape(text), [shape(each) for each in about.examples]
    if not forms:
        return {"comma unasked": "," in text and not about.mentions("comma|state|address|country")}
    commas = {each.count(",") for each in forms}
    samples = [
        shape(each) for each in about.examples if not about.mentions(f"of '{re.escape(each)}")
    ]
    return {
        "has examples": 1,
        "form differs": not any(form.startswith(each) for each in forms),
        "form differs from samples": bool(samples) and form not in samples,
        "fewer parts": form.count(",") < min(commas),
        "more parts": form.count(",") > max(commas),
        "last part differs": "," in form and form[-1] not in {each[-1:] for each in samples},
        "digits differ": ("0" in form) not in {"0" in each for each in forms},
        "date form differs": bool(_DATE.search(text)) and not any(map(form.startswith, forms)),
    }
