"""The operations as HTTP routes, beside `/metrics` and the OpenAPI document."""

import contextlib
import functools
import io
import time
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from typing import IO, Any, TypeVar

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reviewer_proxy.admin.auth import AdminAuth
from reviewer_proxy.admin.operations import GIVEN, OPERATIONS, AdminOperation
from reviewer_proxy.admin.shapes import Json
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.store import approvals
from reviewer_proxy.store.reports import read_reports
from reviewer_proxy.telemetry.metrics import WINDOWS, Gauges, Metrics
from reviewer_proxy.web.requests import read_json
from reviewer_proxy.web.responses import json_response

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
_T = TypeVar("_T")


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


def _describe(operation: AdminOperation, components: Json) -> Json:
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


async def scrape(admin_auth: AdminAuth, metrics: Metrics, request: web.Request) -> web.Response:
    operator, engines = admin_auth.admit(request), admin_auth.engines
    is_alone = len(engines) == 1
    # It shows every tenant's metrics.
    if not (operator.may("scrape") or (operator.role == "admin" and is_alone)):
        raise web.HTTPForbidden(text="Make a key for this: reviewer-proxy key NAME --role metrics")
    gauges, tokens = Gauges(), admin_auth.config.limits.reviewer_tokens_per_day
    for tenant, engine in engines.items():
        store, is_up = engine.store, False
        whose = {} if is_alone else {"tenant": tenant}
        # The counters matter most just when the store is down, so nothing waits for it.
        with contextlib.suppress(Unavailable):
            if not store.is_failing:
                gauges.put("held_calls", len(await store.ask(approvals.waiting)), **whose)
                gauges.put_reports(await store.transact(read_reports), **whose)
                for window, seconds in WINDOWS.items():
                    recent = await store.transact(read_reports, time.time() - seconds)
                    gauges.put_reports(recent, window, **whose)
                is_up = not store.is_failing
        gauges.put("store_up", is_up, **whose)
        gauges.put("token_budget_used_ratio", engine.budget.spent / tokens, **whose)
    body = generate_latest(metrics.registry) + generate_latest(gauges)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


class AdminApi(msgspec.Struct, frozen=True):
    admin_auth: AdminAuth
    metrics: Metrics

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/metrics", partial(scrape, self.admin_auth, self.metrics)),
            web.get("/openapi.json", self._document),
            *(
                # A user's name may hold a slash.
                web.route(e.method, e.path.replace("{user}", "{user:.+}"), partial(self._run, e))
                for e in OPERATIONS
            ),
        ]

    async def _document(self, request: web.Request) -> web.Response:
        self.admin_auth.guard(request)
        return json_response(document())

    async def _run(self, operation: AdminOperation, request: web.Request) -> web.StreamResponse:
        operator, types = self.admin_auth.admit(request), operation.types
        operator.need(operation.power)
        arguments = {
            name: from_text(text, types[name]) for name, text in request.match_info.items()
        }
        if GIVEN in types and request.method == "GET":
            arguments[GIVEN] = from_fields(request.query, types[GIVEN])
        elif GIVEN in types:
            arguments[GIVEN] = await read_json(request, types[GIVEN], if_empty=b"{}")
        answer = await operation.run(self.admin_auth.service(operator), **arguments)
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
