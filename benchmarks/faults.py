"""Faults to inject into a result. Each takes the result's value and gives the text to return,
or None where it does not apply."""

import copy
import json


def places(value, fits):
    """Each container and key at which there is a value that fits."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        if fits(value[key]):
            yield value, key
        yield from places(value[key], fits)


def changing(fits, change):
    """A fault that changes one such value, anywhere in the result."""

    def fault(value, draw, others):
        root = [copy.deepcopy(value)]
        if not (found := list(places(root, fits))):
            return None
        container, key = draw.choice(found)
        container[key] = change(container[key])
        return as_text(root[0])

    return fault


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def is_number(value):
    return type(value) in (int, float) and value > 0


def is_scalar(value):
    return isinstance(value, str | int | float)


def missing_field(value, draw, others):
    value = copy.deepcopy(value)
    fields = [(c, k) for c, k in places(value, lambda _: True) if isinstance(c, dict)]
    if not fields:
        return None
    container, key = draw.choice(fields)
    del container[key]
    return json.dumps(value)


def another_calls_result(value, draw, others):
    different = [each for each in others if each != value]
    return as_text(draw.choice(different)) if different else None


def cut_short(value, draw, others):
    text = as_text(value)
    return text[: draw.randrange(1, len(text))] if isinstance(value, dict | list) else None


PAGE = "<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>"
KNOWN = {
    "error message": lambda *_: "Error: upstream connection reset",
    "error object": lambda *_: '{"error": {"code": 500, "message": "internal"}}',
    "error page": lambda *_: PAGE,
    "empty result": lambda value, *_: as_text(type(value)()) if not is_number(value) else "",
    "cut short": cut_short,
    "missing field": missing_field,
    "null value": changing(is_scalar, lambda _: None),
    "negative number": changing(is_number, lambda number: -number),
    "number as text": changing(is_number, lambda number: f"${number}"),
    "another call's result": another_calls_result,
}
