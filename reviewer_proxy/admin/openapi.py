"""The admin API's OpenAPI document, made from the operations' own types."""

import functools
from importlib.metadata import version
from typing import IO, Any

import msgspec

from reviewer_proxy.admin.operations import GIVEN, OPERATIONS, Operation
from reviewer_proxy.admin.shapes import Json

_REFERENCE = "#/components/schemas/{name}"
_WHO = {
    "annotate": "For annotators and admins.",
    "inspect": "For admins, or for anyone while the config has no keys.",
    "decide": "For admins, and always with a key.",
}
_PROBLEM = {
    "description": "`detail` says what is wrong.",
    "content": {"application/problem+json": {"schema": {"type": "object"}}},
}


@functools.cache
def document() -> Json:
    paths: dict[str, Json] = {}
    components: Json = {}
    for each in OPERATIONS:
        paths.setdefault(each.path, {})[each.method.lower()] = _describe(each, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "reviewer-proxy admin API", "version": version("reviewer-proxy")},
        "paths": paths,
        "security": [{"key": []}, {}],
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, components: Json) -> Json:
    def schema(shape: Any) -> Json:
        [found], used = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
        components.update(used)
        return found

    types = operation.types
    answer, given = types.pop("return"), types.pop(GIVEN, None)
    content = {"application/jsonl": {}} if answer == IO[bytes] else _json(schema(answer))
    described: Json = {
        "operationId": operation.run.__name__,
        "summary": operation.description,
        "description": _WHO[operation.power],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": schema(shape)}
            for name, shape in types.items()
        ],
        "responses": {"200": {"description": "Done.", "content": content}, "default": _PROBLEM},
    }
    if given and operation.method == "GET":
        fields = msgspec.structs.fields(given)
        described["parameters"] += [
            {"name": field.name, "in": "query", "schema": schema(field.type)} for field in fields
        ]
    elif given:
        described["requestBody"] = {"content": _json(schema(given))}
    return described


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
