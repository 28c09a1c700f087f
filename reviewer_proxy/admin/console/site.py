"""`/console`: its routes, signing in, and errors as pages."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from reviewer_proxy.admin.auth import SIGNED_IN_SECONDS, AdminAuth
from reviewer_proxy.admin.console import annotation, views
from reviewer_proxy.admin.console.page import ROOT, Page, read_form, redirect, render
from reviewer_proxy.core.errors import BadInput, Conflict, NotFound, Unavailable
from reviewer_proxy.web.responses import status_of

View = Callable[[Page], Awaitable[web.Response]]

_VIEWS: dict[str, View] = {
    "GET ": views.overview,
    "GET /": views.overview,
    "GET /reviews": views.search,
    "GET /reviews/{id}": views.review,
    "GET /reviews/{id}/record": views.record,
    "POST /reviews/{id}/allow": views.allow,
    "POST /reviews/{id}/revoke": views.revoke,
    "POST /reviews/{id}/link": views.link,
    "POST /labels": views.label,
    "GET /held": views.held,
    "POST /held/{id}": views.answer,
    "GET /audit": views.audit,
    "GET /annotation": annotation.dashboard,
    "POST /annotation/draws": annotation.draw,
    "POST /annotation/traces": annotation.add_trace,
    "GET /annotation/next": annotation.take_next,
    "GET /annotation/{id}": annotation.annotate,
    "POST /annotation/{id}": annotation.annotate,
    "GET /annotation/{id}/adjudication": annotation.adjudicate,
    "POST /annotation/{id}/adjudication": annotation.adjudicate,
    "POST /annotation/{id}/gold": annotation.set_gold,
    "GET /exports/{dataset}": annotation.export,
    "GET /bundles": views.listing,
    "POST /bundles/rollback": views.roll_back,
    "GET /bundles/{version}": views.bundle,
    "POST /bundles/{version}/promote": views.promote,
    "POST /memories/{id}/retire": views.retire,
    "GET /wiki": views.wiki,
}
_SIGN_IN = f"{ROOT}/sign-in"


class Console(msgspec.Struct, frozen=True):
    admin_auth: AdminAuth

    def routes(self) -> list[web.AbstractRouteDef]:
        views = ((route.split(" "), view) for route, view in _VIEWS.items())
        return [
            web.get("/", self._home),
            web.static(f"{ROOT}/static", Path(__file__).with_name("static")),
            web.get(_SIGN_IN, self._sign_in),
            web.post(_SIGN_IN, self._sign_in),
            web.post(f"{ROOT}/sign-out", self._sign_out),
            *(
                web.route(verb, ROOT + path, partial(self._show, view))
                for (verb, path), view in views
            ),
        ]

    async def _home(self, request: web.Request) -> web.Response:
        return redirect(ROOT)

    async def _show(self, view: View, request: web.Request) -> web.Response:
        operator = None
        try:
            operator = await self.admin_auth.admit_to_console(request, _ticket(request))
            return await view(Page(request, self.admin_auth.service(operator)))
        except web.HTTPUnauthorized:
            back = request.path_qs if request.method == "GET" else ROOT
            return redirect(f"{_SIGN_IN}?{urlencode({'back': back})}")
        except web.HTTPError as error:
            status, problem = error.status, error.text
        except (BadInput, NotFound, Conflict, Unavailable) as error:
            status, problem = _status(error), str(error)
        return render("error", status, operator=operator, problem=problem)

    async def _sign_in(self, request: web.Request) -> web.Response:
        self.admin_auth.guard(request)
        shown: dict[str, Any] = {
            "back": request.query.get("back", ROOT),
            "has_keys": self.admin_auth.is_locked,
        }
        if request.method != "POST":
            return render("sign_in", problem="", **shown)
        form = await read_form(request)
        try:
            ticket = await self.admin_auth.sign_in(
                form.get("key", "").strip(), form.get("name", "")
            )
        except web.HTTPError as error:
            return render("sign_in", error.status, problem=error.text, **shown)
        except (BadInput, Unavailable) as error:
            return render("sign_in", _status(error), problem=str(error), **shown)
        await self.admin_auth.sign_out(_ticket(request))
        response = redirect(request.query.get("back", ROOT))
        admin_url = self.admin_auth.config.server.admin_url or ""
        response.set_cookie(
            _cookie(request),
            ticket,
            max_age=SIGNED_IN_SECONDS,
            path=ROOT,
            httponly=True,
            samesite="Lax",
            secure=request.secure or admin_url.startswith("https"),
        )
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        self.admin_auth.guard(request)
        await self.admin_auth.sign_out(_ticket(request))
        response = redirect(_SIGN_IN)
        response.del_cookie(_cookie(request), path=ROOT)
        return response


def _status(error: Exception) -> int:
    """To the console, a form that is too large is just a bad one."""
    return 400 if isinstance(error, BadInput) else status_of(error)


def _ticket(request: web.Request) -> str:
    return request.cookies.get(_cookie(request), "")


def _cookie(request: web.Request) -> str:
    """Cookies know no ports, and two proxies on one machine must not sign each other out."""
    port = request.host.rpartition(":")[2]
    return f"reviewer_proxy_{port if port.isdecimal() else ''}"
