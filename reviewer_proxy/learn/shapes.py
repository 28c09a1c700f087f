"""Finds the JSON Schema that two separate sets of results both keep to."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.learn.privacy import is_plain_label
from reviewer_proxy.protocols.llm.exchange import Json
from reviewer_proxy.receipts.contracts import is_identifier

#: How many groups, such as customers, each half needs: to say what type a value has, that it
#: is never missing, empty or negative, and what options, form or size it keeps to.
_FEWEST_GROUPS, _FEWEST_FOR_NEVER, _FEWEST_FOR_VALUES = 2, 3, 6
_MOST_OPTIONS, _MOST_FORMS, _MOST_FIELDS, _DEEPEST = 10, 4, 200, 8
_HEADROOM, _FAR = 10, 10_000
_STRAY_SHARE = 0.02
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
#: Text that a program left in place of a value: a blank, a template, markup, or a wrong encoding.
_JUNK_TEXT = (
    r"^\s*(n/?a|null|nil|nan|undefined|tbd|todo|-+|\*+)\s*$|\?\?|\[object |\[redacted"
    r"|\{\{|\$\{|\{\w*\}|%[sd]\b|%\(|<%|</?[a-z]+>|<html|&(amp|quot|#\d+);"
    r"|[\x00-\x08\ufffd\ufeff]|[\u00c2\u00c3\u00e2][\u0080-\u00bf\u20ac]"
)
_ERROR_WORDS = r"\b(error|exception|failed|unable to|timed out|unavailable|denied|traceback)\b"
_TROUBLE_FIELD = "(?i)error|warning|exception|fail|partial|degraded|stale|truncat|incomplete"
_NOTHING: list[Any] = [None, False, 0, "", [], {}]
_LONGEST_LABEL, _LONGEST_COMPARED = 60, 50
_TOKEN = re.compile(r"[^\W_]+|.", re.DOTALL)


class Seen(NamedTuple):
    value: Any
    group: str


Halves = Sequence[Sequence[Seen]]


def result_schema(halves: Halves) -> Json:
    """A rare result of another type is itself taken for a fault that nobody noticed."""
    counts = Counter(_type(each.value) for half in halves for each in half)
    usual = {name for name, count in counts.items() if count > _STRAY_SHARE * counts.total()}
    return _schema(_of_types(halves, usual), 0)


def _schema(halves: Halves, depth: int) -> Json:
    if depth > _DEEPEST or not _has_evidence(halves):
        return {}
    schema: Json = {}
    if (types := _agreed(halves, _type)) and types != {"null"}:
        schema["type"] = sorted(types)
    miners = {"object": _object, "array": _array, "string": _string, "number": _number}
    for name, mine in miners.items():
        if _has_evidence(typed := _of_types(halves, {name})):
            schema |= mine(typed, depth + 1)
    return schema


def _object(halves: Halves, depth: int) -> Json:
    keys = Counter(key for value in _values(halves) for key in value if not is_identifier(key))
    fields = {key: _inside(halves, key) for key, _ in keys.most_common(_MOST_FIELDS)}
    properties = {key: found for key, each in fields.items() if (found := _schema(each, depth))}
    schema: Json = {"properties": properties} if properties else {}
    required = [key for key in fields if keys[key] == sum(map(len, halves))]
    if required and _has_evidence(halves, _FEWEST_FOR_NEVER):
        schema["required"] = required
    elif _always(halves, bool):
        schema["minProperties"] = 1
    members = _inside(halves)
    # For the keys of a map, or else for fields too rare to have been learned one by one.
    if others := _sound_text(_of_types(members, {"string"})) if keys else _schema(members, depth):
        schema["additionalProperties"] = others
    if depth == 1 and not any(re.search(_TROUBLE_FIELD, key) for key in keys):
        schema["patternProperties"] = {_TROUBLE_FIELD: {"not": {"not": {"enum": _NOTHING}}}}
    return schema


def _array(halves: Halves, depth: int) -> Json:
    schema: Json = {"items": items} if (items := _schema(_inside(halves), depth)) else {}
    if _always(halves, bool):
        schema["minItems"] = 1
    several = _where(halves, lambda value: len(value) > 1)
    if _always(several, lambda value: len(set(map(msgspec.json.encode, value))) == len(value)):
        # Comparing the items of a long list would cost more than all the other checks together.
        schema |= {"if": {"maxItems": _LONGEST_COMPARED}, "then": {"uniqueItems": True}}
    return schema


def _string(halves: Halves, depth: int) -> Json:
    options = _agreed(halves, str)
    # A value that few groups have may be somebody's own, and must not be kept.
    if (
        options
        and len(options) <= _MOST_OPTIONS
        and _are_common(halves)
        and all(map(is_plain_label, options))
    ):
        return {"if": {"type": "string"}, "then": {"enum": sorted(options)}}
    schema: Json = {"minLength": 1} if _always(halves, bool) else {}
    if _has_evidence(halves, _FEWEST_FOR_VALUES) and _always(halves, _is_structured):
        for form in (_exact_form, _loose_form):
            if (forms := _agreed(halves, form)) and len(forms) <= _MOST_FORMS:
                return schema | {"pattern": f"^(?:{'|'.join(sorted(forms))})$"}
    return schema | _sound_text(halves)


def _sound_text(halves: Halves) -> Json:
    """Prose may hold anything, so this is only for short labels."""
    if not _has_evidence(halves) or max(map(len, _values(halves))) > _LONGEST_LABEL:
        return {}
    texts = set(_values(halves))
    never = [p for p in (_JUNK_TEXT, _ERROR_WORDS) if not any(re.search(p, t, re.I) for t in texts)]
    return {"not": {"type": "string", "pattern": f"(?i){'|'.join(never)}"}} if never else {}


def _number(halves: Halves, depth: int) -> Json:
    schema: Json = {}
    if _always(halves, lambda value: value >= 0):
        schema["minimum"] = 0
    if _always(halves, lambda value: value > 3):
        schema["not"] = {"const": 0}
    least, most = sorted(max(each.value for each in half) for half in halves)
    if _has_evidence(halves, _FEWEST_FOR_NEVER):
        far = _FAR * max(_HEADROOM, *map(abs, _values(halves)))
        schema = {"minimum": -_rounded(far), "maximum": _rounded(far)} | schema
    # Where two halves peak alike there is a natural scale, and well past it lies a wrong unit.
    if 0 < most <= 2 * least and _has_evidence(halves, _FEWEST_FOR_VALUES):
        schema["maximum"] = _rounded(_HEADROOM * max(most, _HEADROOM))
    return schema


def _rounded(number: float) -> float:
    return float(f"{min(number, 1e300):.1g}")


def _agreed(halves: Halves, trait: Callable[[Any], Hashable]) -> set[Any] | None:
    """The traits that one half shows, if the other shows just the same."""
    one, other = ({trait(each.value) for each in half} for half in halves)
    return one if one == other else None


def _always(halves: Halves, holds: Callable[[Any], object]) -> bool:
    return _has_evidence(halves, _FEWEST_FOR_NEVER) and all(map(holds, _values(halves)))


def _has_evidence(halves: Halves, fewest: int = _FEWEST_GROUPS) -> bool:
    return all(len({each.group for each in half}) >= fewest for half in halves)


def _are_common(halves: Halves) -> bool:
    groups = Counter(value for value, _ in {each for half in halves for each in half})
    return _has_evidence(halves, _FEWEST_FOR_VALUES) and min(groups.values()) >= _FEWEST_FOR_NEVER


def _values(halves: Halves) -> Iterator[Any]:
    return (each.value for half in halves for each in half)


def _where(halves: Halves, holds: Callable[[Any], object]) -> Halves:
    return [[each for each in half if holds(each.value)] for half in halves]


def _of_types(halves: Halves, names: set[str]) -> Halves:
    return _where(halves, lambda value: _type(value) in names)


def _inside(halves: Halves, key: str | None = None) -> Halves:
    """One field of each object or, with no key, all the members of each list or map."""

    def members(value: Any) -> Any:
        if key is not None:
            return [value[key]] if key in value else []
        return value.values() if isinstance(value, dict) else value

    return [[Seen(m, each.group) for each in half for m in members(each.value)] for half in halves]


def _type(value: Any) -> str:
    return _TYPES.get(type(value), "number")


def _is_structured(text: str) -> bool:
    """A code, a date or an address has a form. A name or a sentence may have any."""
    return len(text) <= 200 and bool(re.search(r"[\d@]|^[A-Z]+$", text))


def _exact_form(text: str) -> str:
    """For `#W0042`, the pattern for `#` and five capitals or digits."""

    def form(token: str) -> str:
        if token.isdigit():
            return rf"\d{{{len(token)}}}"
        return (
            f"[A-Z0-9]{{{len(token)}}}" if re.fullmatch("[A-Z0-9]+", token) else _loose_form(token)
        )

    return "".join(map(form, _TOKEN.findall(text)))


def _loose_form(text: str) -> str:
    tokens = _TOKEN.findall(text)
    return "".join(r"[^\W_]+" if each.isalnum() else _literal(each) for each in tokens)


def _literal(character: str) -> str:
    """Engines escape characters past U+FFFF in different ways, and none of those needs it."""
    return rf"\u{ord(character):04x}" if ord(character) <= 0xFFFF else character
