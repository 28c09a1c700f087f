"""A view of a JSON Schema that sees through references and combinators."""

from collections import ChainMap
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import msgspec

COMBINATORS = ("allOf", "anyOf", "oneOf")


class Schema:
    """Answers questions about a schema, even a broken one, without raising."""

    def __init__(self, node: Any = True, root: Any = None) -> None:
        self.node = node
        self._root = node if root is None else root

    @staticmethod
    def joined(first: "Schema", *others: "Schema") -> "Schema":
        """An object with the properties of all. Where two have the same, the earlier stands."""
        if not others:
            return first
        whole = Schema({"required": [name for each in (first, *others) for name in each.required]})
        whole.properties = dict(ChainMap(*(each.properties for each in (first, *others))))
        return whole

    @cached_property
    def text(self) -> bytes:
        return msgspec.json.encode(self.node)

    def get(self, keyword: str) -> Any:
        return next(self._values(keyword), None)

    @cached_property
    def types(self) -> frozenset[str]:
        listed = (kind if isinstance(kind, list) else [kind] for kind in self._values("type"))
        return frozenset(str(kind) for kinds in listed for kind in kinds)

    @cached_property
    def properties(self) -> dict[str, "Schema"]:
        declared = (each for each in self._values("properties") if isinstance(each, dict))
        return {name: Schema(node, self._root) for each in declared for name, node in each.items()}

    @cached_property
    def required(self) -> list[Any]:
        return [
            name for each in self._values("required") if isinstance(each, list) for name in each
        ]

    @cached_property
    def items(self) -> "Schema":
        items = self.get("items")
        return Schema(items, self._root) if items else ANY

    @cached_property
    def members(self) -> "Schema":
        """Of a list's items, or of a map's values."""
        members = self.get("items") or self.get("additionalProperties")
        return Schema(members, self._root) if members else ANY

    def field(self, name: str) -> "Schema":
        return self.properties.get(name, ANY)

    def _values(self, keyword: str) -> Iterator[Any]:
        return (branch[keyword] for branch in self._branches if keyword in branch)

    @cached_property
    def _branches(self) -> list[dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        waiting = [self.node]
        while waiting:
            node = waiting.pop(0)
            if not isinstance(node, dict) or id(node) in found:
                continue
            found[id(node)] = node
            waiting.append(resolve(self._root, node.get("$ref")))
            for keyword in COMBINATORS:
                if isinstance(node.get(keyword), list):
                    waiting += node[keyword]
        return list(found.values())


ANY = Schema()


def resolve(root: Any, reference: Any) -> Any:
    """What a `#/...` reference points at, or None."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    try:
        for token in unquote(reference).split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return root
