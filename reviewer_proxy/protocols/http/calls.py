"""Reads the call that an HTTP request makes, and writes a named call as such a request."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, urlencode

import msgspec
from multidict import CIMultiDict, MultiMapping

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.calls import EVERY_ARGUMENT, WHOLE_BODY, Body, Call
from reviewer_proxy.core.errors import BadInput, TooLarge
from reviewer_proxy.core.schema import ANY
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.protocols.http import bodies, paths, styles
from reviewer_proxy.protocols.http.openapi import Api, Operation

# Frameworks obey these, and would run another method or path than the one reviewed.
_OVERRIDES = {"x-http-method-override", "x-http-method", "x-method-override"}
_OVERRIDES |= {"x-original-url", "x-rewrite-url"}
_AFTER_SEMICOLON = re.compile(r";([^;&=]+)=")
_UNDECLARED = styles.Parameter(ANY)


class HttpRequest(msgspec.Struct, frozen=True):
    """A request as it goes to the backend. Path and query are still percent-encoded."""

    method: str
    path: str
    query: str
    headers: MultiMapping[str]
    body: bytes


class _Arguments:
    """Gathers path, query and body into one object, noting what a backend may read otherwise."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.unclear: set[str] = set()

    def add(self, values: dict[str, Any]) -> None:
        for name in self.values.keys() & values.keys():
            if str(self.values[name]) != str(values[name]):
                raise BadInput(f"the argument `{name}` is given twice, with different values")
        self.values = values | self.values

    def fields(
        self, pairs: styles.Pairs, parameters: Mapping[str, styles.Parameter]
    ) -> dict[str, Any]:
        values, repeated = styles.read_fields(pairs, parameters)
        self.unclear |= repeated
        return values

    def doubt_semicolons(self, encoded: str) -> None:
        """Older servers split fields at `;` as well as at `&`."""
        if ";" in encoded:
            self.unclear.update(map(unquote_plus, _AFTER_SEMICOLON.findall(encoded)))

    def doubt_compressed(self, form: bytes) -> None:
        """Many servers ignore Content-Encoding, and look for fields in the bytes as they are."""
        if b"content-disposition" in form.lower():
            raise BadInput("the form has parts before it is decompressed; send it uncompressed")
        self.doubt_semicolons(form.decode("latin-1").replace("&", ";"))


def read_call(request: HttpRequest, api: Api | None, toolset: ToolSet, limit: int) -> Call:
    """A request that cannot be read gives a call with a fault, which review rejects.

    Raises where the request must not be forwarded in any mode.
    """
    paths.refuse_escape(request.path)
    name = ""
    try:
        if api is None:
            name = paths.tool_name(request.path)
            return _undeclared_call(name, request, toolset, limit)
        operation, in_path = api.find(request.method, paths.segments(request.path))
        name = operation.tool.name
        return _declared_call(operation, in_path, request, api, limit)
    except TooLarge:
        raise
    except BadInput as error:
        if name:
            return Call.unreadable(name, str(error), request.method)
        return Call.unreadable("/" + unquote(request.path).lstrip("/"), str(error), request.method)


def is_identified(call: Call) -> bool:
    """False where the path itself could not be read, so that it could be any tool's."""
    return not (call.fault and call.name.startswith("/"))


def _undeclared_call(name: str, request: HttpRequest, toolset: ToolSet, limit: int) -> Call:
    tool = toolset.tools.get(name)
    parameters = styles.form_parameters(tool.parameters) if tool else {}
    arguments = _Arguments()
    _add_query(arguments, request, parameters)
    if body := _read_body(arguments, request, parameters, limit):
        arguments.add(_named(body.value))
    return _finish(name, request, arguments)


def _declared_call(
    operation: Operation, in_path: dict[str, str], request: HttpRequest, api: Api, limit: int
) -> Call:
    arguments = _Arguments()
    arguments.add({n: styles.read_value(text, operation.in_path[n]) for n, text in in_path.items()})
    _add_query(arguments, request, operation.in_query)
    parameters = operation.in_path.keys() | operation.in_query.keys()
    arguments.unclear |= arguments.values.keys() - parameters

    checked = None
    if body := _read_body(arguments, request, operation.in_form, limit):
        checked = _add_declared_body(arguments, body, operation)
    elif operation.needs_body:
        raise BadInput("the operation needs a request body")
    secrets = api.secret_parameters.intersection(arguments.values)
    return _finish(operation.tool.name, request, arguments, secrets=secrets, body=checked)


def _add_declared_body(arguments: _Arguments, body: Body, operation: Operation) -> Body | None:
    """Returns the body as the schema check is to see it, where it has a schema."""
    media_type = _declared_media_type(operation, body.media_type)
    schemas = operation.tool.bodies
    values = _named(body.value)
    fields = schemas[media_type].properties if media_type else {}
    if not schemas:
        arguments.unclear |= values.keys()
    elif not isinstance(body.value, dict) and not any(s.properties for s in schemas.values()):
        arguments.unclear.discard(EVERY_ARGUMENT)  # It is declared to hold no named arguments.

    for name in values.keys() & (operation.in_path.keys() | operation.in_query.keys()):
        if name not in arguments.values:
            arguments.unclear.add(name)
        elif name in fields and str(arguments.values[name]) != str(values[name]):
            # PUT /users/{name} may carry a new name. The model sees both; no rule trusts either.
            arguments.unclear.add(name)
            values = {f"body.{n}" if n == name else n: value for n, value in values.items()}
    arguments.add(values)
    structured = bodies.is_json(body.media_type) or isinstance(body.value, dict)
    return Body(media_type, body.value) if media_type and structured else None


def _add_query(
    arguments: _Arguments, request: HttpRequest, parameters: Mapping[str, styles.Parameter]
) -> None:
    if request.query:
        arguments.doubt_semicolons(request.query)
        arguments.add(arguments.fields(bodies.read_query(request.query), parameters))


def _read_body(
    arguments: _Arguments,
    request: HttpRequest,
    parameters: Mapping[str, styles.Parameter],
    limit: int,
) -> Body | None:
    if not request.body:
        return None
    data = bodies.decompress(request.body, _only(request, "Content-Encoding"), limit)
    content_type = _only(request, "Content-Type")
    if data is not request.body and (not content_type or "form" in content_type.lower()):
        arguments.doubt_compressed(request.body)
    parsed = bodies.read_body(data, content_type)
    if parsed.fields is not None:
        if parsed.media_type == bodies.FORM:
            arguments.doubt_semicolons(data.decode())
        return Body(parsed.media_type, arguments.fields(parsed.fields, parameters))
    arguments.unclear.update(parsed.unclear)
    return Body(parsed.media_type, parsed.value)


def _named(body: Any) -> dict[str, Any]:
    return body if isinstance(body, dict) else {WHOLE_BODY: body}


def _only(request: HttpRequest, header: str) -> str:
    first, *others = request.headers.getall(header, [""])
    if others or "," in first.partition(";")[0]:
        raise BadInput(f"the {header} header has more than one value")
    if not first.isascii():  # Bytes that are not UTF-8 are dropped on the way to the backend.
        raise BadInput(f"the {header} header must be ASCII")
    return first


def _declared_media_type(operation: Operation, media_type: str) -> str | None:
    declared = operation.tool.bodies
    if not declared:
        return None
    for option in (media_type, media_type.partition("/")[0] + "/*", "*/*"):
        if option in declared:
            return option
    if bodies.is_json(media_type) and (alike := next(filter(bodies.is_json, declared), None)):
        return alike
    if not any(bodies.is_json(option) or "form" in option for option in declared):
        return None  # An upload, whatever its bytes look like.
    raise BadInput(f"the body's Content-Type must be {' or '.join(declared)}")


def _finish(name: str, request: HttpRequest, arguments: _Arguments, **more: Any) -> Call:
    variant = _variant(tuple(request.headers))
    if variant is None or "_method" in arguments.values or "_method" in arguments.unclear:
        raise BadInput("a header or `_method` field overrides the method or path; send it plainly")
    more |= {"unclear": frozenset(arguments.unclear), "variant": variant}
    return Call.of(name, arguments.values, method=request.method, **more)


@lru_cache(maxsize=256)
def _variant(headers: tuple[str, ...]) -> str | None:
    """None if one of them overrides the method or the path."""
    names = {name.lower().replace("_", "-") for name in headers}
    return " ".join(sorted(names)) if _OVERRIDES.isdisjoint(names) else None


def prepare(
    call: Call, api: Api | None, headers: MultiMapping[str], limit: int
) -> tuple[Call, HttpRequest | None]:
    """The request, and the call read back from it: that, and not the original, is reviewed."""
    operation = api.operations.get(call.name) if api else None
    try:
        if call.fault:
            return call, None
        if api and operation is None:
            raise BadInput("the backend has no tool of that name")
        request = _write(call, operation, headers)
        written = _read_back(call, request, api, limit)
        if api and written.name != call.name and not written.fault:
            raise BadInput("with these arguments, its path is another tool's")
        return written, request
    except BadInput as error:
        return Call.unreadable(call.name, str(error)), None


def _read_back(call: Call, request: HttpRequest, api: Api | None, limit: int) -> Call:
    if request.body is not call.exact or "_method" in call.arguments:
        return read_call(request, api, NO_TOOLSET, limit)
    # The body is the arguments' own JSON and nothing else holds any, so it needs no second parse.
    frame = read_call(msgspec.structs.replace(request, body=b"{}"), api, NO_TOOLSET, limit)
    body = frame.body and Body(frame.body.media_type, call.arguments)
    return msgspec.structs.replace(frame, arguments=call.arguments, exact=call.exact, body=body)


def _json(call: Call, value: Any) -> bytes:
    return call.exact if value is call.arguments else strict_json.dumps(value)


def _write(call: Call, operation: Operation | None, headers: MultiMapping[str]) -> HttpRequest:
    if operation is None:
        body = _json(call, call.arguments)
        path = "/" + quote(call.name.removeprefix("/"))
        return HttpRequest("POST", path, "", _for_body(headers, bodies.JSON), body)

    arguments = call.arguments
    if missing := [name for name in operation.in_path if arguments.get(name) in (None, "")]:
        raise BadInput(f"the argument `{missing[0]}` is required")
    in_path = {
        name: quote(styles.write_value(arguments[name], parameter), safe=",=@:")
        for name, parameter in operation.in_path.items()
    }
    schemas = operation.tool.bodies.values()
    in_query = {
        name: value
        for name, value in arguments.items()
        if name in operation.in_query or not (schemas or name in in_path)
    }
    in_body = {
        name: value
        for name, value in arguments.items()
        if not (name in in_path or name in in_query)
        or (name in in_path and any(name in schema.properties for schema in schemas))
    }
    has_parameters = operation.in_path or operation.in_query or in_query
    media_type, body = _body(call, operation, in_body if has_parameters else arguments)
    query = _fields(in_query, operation.in_query)
    path = operation.fill(in_path)
    return HttpRequest(operation.tool.method, path, query, _for_body(headers, media_type), body)


def _body(call: Call, operation: Operation, values: dict[str, Any]) -> tuple[str, bytes]:
    declared = operation.tool.bodies
    if not values and not operation.needs_body:
        return "", b""
    if media_type := next((m for m in declared if bodies.is_json(m) or m == "*/*"), None):
        types = declared[media_type].types
        whole = values.keys() == {WHOLE_BODY} and types and "object" not in types
        body = _json(call, values[WHOLE_BODY] if whole else values)
        return bodies.JSON if "*" in media_type else media_type, body
    if bodies.FORM in declared:
        return bodies.FORM, _fields(values, operation.in_form).encode()
    raise BadInput("this operation takes neither JSON nor a form; send it to the tool proxy")


def _fields(values: dict[str, Any], parameters: dict[str, styles.Parameter]) -> str:
    pairs = [
        pair
        for name, value in values.items()
        for pair in styles.write_fields(name, value, parameters.get(name, _UNDECLARED))
    ]
    return urlencode(pairs, quote_via=quote, safe=",")


def _for_body(headers: MultiMapping[str], media_type: str) -> CIMultiDict[str]:
    """The caller's headers, credentials included, less those about the caller's own body."""
    kept = CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if not name.lower().startswith(("content-", "accept-encoding"))
    )
    if media_type:
        kept["Content-Type"] = media_type
    return kept
