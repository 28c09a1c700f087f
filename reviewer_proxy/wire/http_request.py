"""Writes a named call as the HTTP request that makes it, for `POST /v1/execute`."""

from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from multidict import CIMultiDict, MultiMapping

from reviewer_proxy.domain import strict_json
from reviewer_proxy.domain.calls import WHOLE_BODY, Body, Call
from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.schema import ANY
from reviewer_proxy.wire import bodies, styles
from reviewer_proxy.wire.http_call import HttpRequest, read_call
from reviewer_proxy.wire.openapi import Api, Operation

_UNDECLARED = styles.Parameter(ANY)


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
        return read_call(request, api, NO_CATALOGUE, limit)
    # The body is the arguments' own JSON and nothing else holds any, so it needs no second parse.
    frame = read_call(msgspec.structs.replace(request, body=b"{}"), api, NO_CATALOGUE, limit)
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
    raise BadInput("this operation takes neither JSON nor a form; send it to the tool door")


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
