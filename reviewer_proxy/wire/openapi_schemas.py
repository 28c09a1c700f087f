"""Turns the schemas of an OpenAPI document into self-contained JSON Schema."""

from typing import Any

from reviewer_proxy.domain.schema import COMBINATORS, Schema, resolve

_HOLD_ONE = {"items", "not", "additionalProperties", "contains", "if", "then", "else"}
_HOLD_ONE |= {"propertyNames", "unevaluatedItems", "unevaluatedProperties"}
_HOLD_LIST = {*COMBINATORS, "prefixItems"}
_HOLD_MAP = {"properties", "patternProperties", "dependentSchemas", "$defs"}


def standalone(node: Any, document: dict[str, Any], *, of_result: bool = False) -> Schema:
    """The schema, with all that it refers to gathered under `$defs`."""
    absent = "writeOnly" if of_result else "readOnly"
    names: dict[str, str] = {}
    waiting: list[str] = []

    def convert(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        out = {keyword: convert_keyword(keyword, value) for keyword, value in node.items()}
        if resolve(document, reference := node.get("$ref")) is not None:
            if reference not in names:
                names[str(reference)] = f"s{len(names)}"
                waiting.append(str(reference))
            out["$ref"] = f"#/$defs/{names[str(reference)]}"
        if isinstance(node.get("required"), list):
            view = Schema(node, document)
            out["required"] = [n for n in node["required"] if not view.field(n).get(absent)]
        if of_result and "oneOf" in out and "anyOf" not in out:
            out["anyOf"] = out.pop("oneOf")  # Branches told apart by a discriminator overlap.
        return _without_draft4_forms(out)

    def convert_keyword(keyword: str, value: Any) -> Any:
        if keyword in _HOLD_LIST and isinstance(value, list):
            return [convert(item) for item in value]
        if keyword in _HOLD_MAP and isinstance(value, dict):
            return {name: convert(item) for name, item in value.items()}
        return convert(value) if keyword in _HOLD_ONE else value

    root = convert(node)
    while waiting:
        reference = waiting.pop()
        root.setdefault("$defs", {})[names[reference]] = convert(resolve(document, reference))
    return Schema(root)


def _without_draft4_forms(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite what OpenAPI 3.0 spells in its own way."""
    schema.pop("$id", None)  # It would change what `#/$defs` means.
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if schema.pop("nullable", False) is True:
        return {"anyOf": [schema, {"type": "null"}]}
    return schema
