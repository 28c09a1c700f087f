"""An OpenAPI 3.0 or 3.1 document as operations, and the lookup of a request's operation."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

import jiter
import msgspec

from reviewer_proxy.core.calls import canonical_name
from reviewer_proxy.core.errors import BadInput, SetupError
from reviewer_proxy.core.schema import COMBINATORS, Schema, resolve
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.protocols.http.styles import Parameter

_HOLD_ONE = {"items", "not", "additionalProperties", "contains", "if", "then", "else"}
_HOLD_ONE |= {"propertyNames", "unevaluatedItems", "unevaluatedProperties"}
_HOLD_LIST = {*COMBINATORS, "prefixItems"}
_HOLD_MAP = {"properties", "patternProperties", "dependentSchemas", "$defs"}
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_JSON = re.compile(r"[^/]+/([^;]+\+)?json\s*(;|$)", re.IGNORECASE)
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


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


class Operation(msgspec.Struct, frozen=True, dict=True):
    tool: Tool
    path: str
    in_path: dict[str, Parameter]
    in_query: dict[str, Parameter]
    #: How the body's properties are written when it is a form.
    in_form: dict[str, Parameter]
    needs_body: bool

    def fill(self, values: dict[str, str]) -> str:
        return PLACEHOLDER.sub(lambda found: values[found[1]], self.path)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        patterns = []
        for segment in self.path.split("/"):
            literals = PLACEHOLDER.split(segment)[::2]
            # Several parameters in one segment backtrack, so such a segment must be short.
            bound = "(?![^/]{128})" if len(literals) > 2 else ""
            patterns.append(bound + "([^/]+)".join(map(re.escape, literals)))
        return re.compile("/".join(patterns), re.IGNORECASE)

    def outranks(self, other: "Operation") -> bool:
        """Whether it is at least as concrete in every segment, so that routers agree on it."""
        return all(a[0] <= b[0] for a, b in zip(self.vagueness, other.vagueness, strict=True))

    @cached_property
    def vagueness(self) -> list[tuple[bool, int]]:
        """Sorts concrete paths before templated ones, as OpenAPI requires."""
        parts = self.path.split("/")
        return [("{" in part, -len(PLACEHOLDER.sub("", part))) for part in parts]


class Api:
    def __init__(self, operations: list[Operation], secret_parameters: frozenset[str]) -> None:
        self.operations = {each.tool.name: each for each in operations}
        self.toolset = ToolSet(
            {each.tool.name: each.tool for each in operations}, closed=True, configured=True
        )
        self.secret_parameters = secret_parameters
        self._routes: dict[tuple[str, int], list[Operation]] = {}
        for each in sorted(operations, key=lambda each: each.vagueness):
            self._routes.setdefault((each.tool.method, each.path.count("/")), []).append(each)

    def find(self, method: str, segments: list[str]) -> tuple[Operation, dict[str, str]]:
        """The operation, and the text of its path parameters."""
        path = "/" + "/".join(segments)
        loosely = "/" + canonical_name("/".join(segment.strip() for segment in segments))
        routes = self._routes.get((method, len(segments)), ())
        for operation in routes:
            if found := operation.pattern.fullmatch(path):
                values = dict(zip(PLACEHOLDER.findall(operation.path), found.groups(), strict=True))
                others = (o for o in routes if o is not operation and o.pattern.fullmatch(path))
                if not all(map(operation.outranks, others)):
                    raise BadInput("the path fits two operations, and routers differ on which wins")
                if path == operation.fill(values):
                    return operation, values
            if found or operation.pattern.fullmatch(loosely):
                # A lenient router would run this operation, and a strict one some other.
                raise BadInput(f"the path must be written {operation.path}, exactly")
        raise BadInput("the backend's OpenAPI document declares no such method and path")


def read_api(text: str, origin: str) -> Api:
    document = _parse(text, origin)
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3."):
        raise SetupError(f"{origin}: not an OpenAPI 3.0 or 3.1 document")
    operations = []
    place = "paths"
    try:
        for path, item in (document.get("paths") or {}).items():
            place = path
            if path.startswith("/"):
                item = _follow(item, document)
                operations += [_operation(path, m, item, document) for m in _METHODS if m in item]
        place = "securitySchemes"
        schemes = ((document.get("components") or {}).get("securitySchemes") or {}).values()
        secrets = frozenset(each["name"] for each in schemes if each.get("in") == "query")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SetupError(f"{origin}: cannot read {place}: {detail}") from None
    for name, count in Counter(each.tool.name for each in operations).items():
        if count > 1:
            raise SetupError(f"{origin}: {count} operations are called {name}; give each its own")
    return Api(operations, secrets)


def _parse(text: str, origin: str) -> Any:
    if not text.lstrip().startswith("{"):
        # YAML 1.2, as OpenAPI asks: under 1.1, `enum: [on, off]` would hold booleans.
        from ruamel.yaml import YAML

        try:
            return msgspec.to_builtins(YAML(typ="safe", pure=True).load(text), str_keys=True)
        except Exception as error:  # A bad date, tag or alias raises whatever Python does for it.
            if not origin.lower().endswith(".json"):
                raise SetupError(f"{origin}: not valid YAML: {error}") from None
    try:
        return jiter.from_json(text.encode(), allow_inf_nan=False)  # Its errors name the line.
    except ValueError as error:
        raise SetupError(f"{origin}: not valid JSON: {error}") from None


def _operation(path: str, method: str, item: dict[str, Any], document: Any) -> Operation:
    spec = item[method] or {}
    listed = (item.get("parameters") or []) + (spec.get("parameters") or [])
    declared: dict[tuple[str, str], Any] = {
        ("path", name): {"required": True} for name in PLACEHOLDER.findall(path)
    }
    for each in (_follow(each, document) for each in listed):
        if each["in"] in ("path", "query"):
            declared[each["in"], each["name"]] = each
    parameters = standalone(
        {
            "type": "object",
            "properties": {name: _described(each) for (_, name), each in declared.items()},
            "required": sorted({n for (_, n), each in declared.items() if each.get("required")}),
        },
        document,
    )
    styled: dict[str, dict[str, Parameter]] = {"path": {}, "query": {}}
    for (where, name), each in declared.items():
        default = "json" if "content" in each else "simple" if where == "path" else "form"
        styled[where][name] = _parameter(parameters.field(name), each, default)

    body = _follow(spec.get("requestBody") or {}, document)
    bodies = {}
    in_form = {}
    for written, media in (body.get("content") or {}).items():
        media_type = written.partition(";")[0].strip().lower()
        bodies[media_type] = schema = standalone((media or {}).get("schema", True), document)
        if "form" in media_type:
            encoding = (media or {}).get("encoding") or {}
            for name, field in schema.properties.items():
                in_form[name] = _parameter(field, encoding.get(name, {}), "form")

    name = spec.get("operationId") or "_".join([method, *re.findall(r"[^\W_]+", path)])
    description = "\n".join(str(spec[key]) for key in ("summary", "description") if spec.get(key))
    reads, results = method in ("get", "head"), _results(spec.get("responses") or {}, document)
    tool = Tool(str(name), description, parameters, method.upper(), bodies, reads, results)
    needs_body = bool(body.get("required"))
    return Operation(tool, path, styled["path"], styled["query"], in_form, needs_body)


def _results(responses: dict[str, Any], document: Any) -> dict[str, Schema]:
    """`default` is left out, since it nearly always describes errors."""
    results = {}
    for status in (key for key in responses if key.startswith("2")):
        try:
            content = _follow(responses[status] or {}, document).get("content") or {}
        except ValueError:
            continue  # Review needs no result's schema, so one in another file stops nothing.
        schemas = [
            (each or {}).get("schema") for media, each in content.items() if _JSON.match(media)
        ]
        if schemas and all(isinstance(schema, dict) for schema in schemas):
            if len(schemas) < len(content):  # It may answer in another media type.
                schemas.append({"type": ["string", "number", "boolean"]})
            whole = {"anyOf": schemas} if schemas[1:] else schemas[0]
            results[status.upper()] = standalone(whole, document, of_result=True)
    return results


def _described(parameter: dict[str, Any]) -> Any:
    media = next(iter(parameter.get("content", {}).values()), parameter)
    schema = media.get("schema", {})
    if isinstance(schema, dict) and "description" in parameter:
        return schema | {"description": parameter["description"]}
    return schema


def _parameter(schema: Schema, spec: dict[str, Any], default_style: str) -> Parameter:
    style = spec.get("style", default_style)
    if not isinstance(style, str):
        raise ValueError("a parameter's style must be a string")
    return Parameter(schema, style, spec.get("explode", style == "form"))


def _follow(node: Any, document: Any) -> Any:
    seen = set()
    while "$ref" in node:
        reference = node["$ref"]
        node = resolve(document, reference)
        if node is None or reference in seen:
            raise ValueError(f"$ref {reference} leads nowhere in this document")
        seen.add(reference)
    return node
