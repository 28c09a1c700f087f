"""The operations as HTTP routes, beside `/metrics` and the OpenAPI document."""

import io
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from reviewer_proxy.admin.openapi import document
from reviewer_proxy.admin.operations import GIVEN, OPERATIONS, Operation
from reviewer_proxy.admin.reception import Reception
from reviewer_proxy.admin.scrape import scrape
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.doors.requests import read_json
from reviewer_proxy.doors.responses import json_response
from reviewer_proxy.telemetry.metrics import Metrics

_T = TypeVar("_T")


class AdminApi(msgspec.Struct, frozen=True):
    reception: Reception
    metrics: Metrics

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/metrics", partial(scrape, self.reception, self.metrics)),
            web.get("/openapi.json", self._document),
            *(
                # A user's name may hold a slash.
                web.route(e.method, e.path.replace("{user}", "{user:.+}"), partial(self._run, e))
                for e in OPERATIONS
            ),
        ]

    async def _document(self, request: web.Request) -> web.Response:
        self.reception.guard(request)
        return json_response(document())

    async def _run(self, operation: Operation, request: web.Request) -> web.StreamResponse:
        operator, types = self.reception.admit(request), operation.types
        operator.need(operation.power)
        arguments = {
            name: from_text(text, types[name]) for name, text in request.match_info.items()
        }
        if GIVEN in types and request.method == "GET":
            arguments[GIVEN] = from_fields(request.query, types[GIVEN])
        elif GIVEN in types:
            arguments[GIVEN] = await read_json(request, types[GIVEN], if_empty=b"{}")
        answer = await operation.run(self.reception.office(operator), **arguments)
        if isinstance(answer, io.IOBase):
            return download(answer, request.match_info["dataset"])
        return json_response(answer)


def from_fields(fields: Mapping[str, Any], shape: type[_T]) -> _T:
    """For a query or a form, in which an empty field stands for none."""
    return from_text({name: value for name, value in fields.items() if value != ""}, shape)


def from_text(value: Any, shape: type[_T]) -> _T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise BadInput(str(error)) from None


def download(file: Any, name: str) -> web.Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.jsonl"'}
    return web.Response(body=file, headers=headers, content_type="application/jsonl")
