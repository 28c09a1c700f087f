"""What every view uses: templates, forms and redirects."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

import jinja2
from aiohttp import web
from multidict import MultiDict

from reviewer_proxy.admin.api import from_fields
from reviewer_proxy.admin.console.formats import FILTERS
from reviewer_proxy.admin.queries.judgements import last_decision
from reviewer_proxy.admin.service import AdminService
from reviewer_proxy.web.requests import read_bytes

_T = TypeVar("_T")

ROOT = "/console"
_OWN_PAGE = re.compile(rf"{ROOT}([/?#][!-~]*)?")
_DECIDED = "reviewer_proxy_decided"
_LARGEST_FORM = 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Page(NamedTuple):
    request: web.Request
    service: AdminService

    def part(self, name: str) -> str:
        return self.request.match_info[name]

    def query(self, shape: type[_T]) -> _T:
        return from_fields(self.request.query, shape)

    async def form(self, shape: type[_T]) -> _T:
        return from_fields(await read_form(self.request), shape)

    def back(self, *, decided: bool = False) -> web.Response:
        """To where the form said that it was."""
        return redirect(self.request.query.get("back", ROOT), decided=decided)

    async def show(self, template: str, status: int = 200, **values: Any) -> web.Response:
        operator, request = self.service.operator, self.request

        def link(**changes: str | None) -> str:
            query = {name: value for name, value in {**request.query, **changes}.items() if value}
            return f"{request.path}?{urlencode(query)}"

        held = len(await self.service.holds()) if operator.may("inspect") else 0
        about = {"operator": operator, "held": held, "here": request.path_qs, "link": link}
        if _DECIDED not in request.cookies or not operator.may("decide"):
            return render(template, status, **about, **values)
        decided = await self.service.store.transact(last_decision, operator.name)
        warnings = unquote(request.cookies[_DECIDED]).strip()
        response = render(template, status, decided=decided, warnings=warnings, **about, **values)
        response.del_cookie(_DECIDED, path=ROOT)
        return response


def render(template: str, status: int = 200, **values: Any) -> web.Response:
    text = _templates().get_template(f"{template}.html").render(values)
    body = text.encode(errors="backslashreplace")
    return web.Response(
        body=body, status=status, headers=_HEADERS, content_type="text/html", charset="utf-8"
    )


def redirect(path: str, *, decided: bool = False, warnings: Sequence[str] = ()) -> web.Response:
    """Never out of the console. With `decided`, the next page opens by saying what was done."""
    location = path if _OWN_PAGE.fullmatch(path) else ROOT
    response = web.Response(status=303, headers={"Location": location})
    if decided:
        said = quote(f" {' '.join(warnings)[:1000]}")
        response.set_cookie(_DECIDED, said, max_age=60, path=ROOT, httponly=True, samesite="Lax")
    return response


async def read_form(request: web.Request) -> MultiDict[str]:
    text = (await read_bytes(request, _LARGEST_FORM)).decode(errors="replace")
    return MultiDict((name, value.replace("\r\n", "\n")) for name, value in parse_qsl(text))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("reviewer_proxy.admin.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= FILTERS
    templates.globals |= {
        "operator": None,
        "held": 0,
        "here": ROOT,
        "decided": None,
        "warnings": "",
    }
    return templates
