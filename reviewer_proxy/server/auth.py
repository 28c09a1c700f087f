"""Checks an agent's key and limits, and passes the request to its tenant's routes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter

from reviewer_proxy.clients.backends import USER_HEADER
from reviewer_proxy.config.settings import Config, KeyConfig
from reviewer_proxy.server.routes import hooks
from reviewer_proxy.telemetry import tracing
from reviewer_proxy.web import browsers
from reviewer_proxy.web.keys import KEY_HEADER, ApiKey, Keyring
from reviewer_proxy.web.requests import BUDGET, RateLimiter, RequestBudget

_Route = tuple[str, str]
_ANYONE = ApiKey("", KeyConfig(sha256="0" * 64), "")


class _Setup(NamedTuple):
    config: Config
    #: None where agents need no key.
    keyring: Keyring | None
    handlers: Mapping[str, Mapping[_Route, Handler]]


class AgentAuth:
    _setup: _Setup

    def __init__(self, refusals: Counter) -> None:
        self._refusals = refusals
        self._is_locked = False
        self._limiters: dict[str, RateLimiter] = {}

    def configure(
        self, config: Config, keyring: Keyring, by_tenant: Mapping[str, Sequence[web.RouteDef]]
    ) -> None:
        """All tenants have the same routes, whatever the config."""
        handlers = {
            tenant: {(route.method, route.path): route.handler for route in routes}
            for tenant, routes in by_tenant.items()
        }
        self._is_locked |= config.has_agent_keys  # Revoking the last key must not open the port.
        self._setup = _Setup(config, keyring if self._is_locked else None, handlers)
        for name, key in {"": _ANYONE.key, **config.keys}.items():
            own = key.model_dump(include={"requests_per_minute", "concurrency"}, exclude_none=True)
            limits = config.limits.model_copy(update=own)
            self._limiters.setdefault(name, RateLimiter(limits)).limits = limits

    def routes(self) -> list[web.RouteDef]:
        routes = next(iter(self._setup.handlers.values()))
        return [web.route(*route, partial(self._enter, route)) for route in routes]

    async def _enter(self, route: _Route, request: web.Request) -> web.StreamResponse:
        config, keyring, handlers = self._setup
        try:
            browsers.refuse_web_pages(request, config.server)
            if keyring:
                api_key, request = _admit(request, keyring)
            else:
                browsers.refuse_other_hosts(request, config.server)
                api_key = _ANYONE
            limiter = self._limiters[api_key.name]
            limiter.enter()
        except web.HTTPError as refusal:
            self._refusals.labels(refusal.status).inc()
            if route[1] == hooks.ROUTE:
                return hooks.denial(request, refusal.text or "")
            raise
        request[BUDGET] = budget = RequestBudget(
            limiter, api_key.key.upstreams, config.server.client_seconds
        )
        try:
            tracing.follow(request.headers, api_key.name)
            return await handlers[api_key.key.tenant][route](request)
        finally:
            limiter.requests -= 1
            limiter.bytes -= budget.bytes


def _admit(request: web.Request, keyring: Keyring) -> tuple[ApiKey, web.Request]:
    """Returns the request without the key, which is for no upstream to see."""
    found = keyring.find(request.headers)
    api_key = next(iter(found.values()), None)
    if api_key is None or api_key.key.role != "agent":
        raise web.HTTPUnauthorized(
            text=f"This needs an agent's key, as the API key or in {KEY_HEADER}.",
            headers={"WWW-Authenticate": "Bearer"},
        )
    user = api_key.key.user
    if user and request.headers.get(USER_HEADER, user) != user:
        raise web.HTTPForbidden(text=f"This key is for another {USER_HEADER}.")
    if found.keys() == {KEY_HEADER} and not user:
        return api_key, request
    headers = request.headers.copy()
    for name in found:
        del headers[name]
    headers.update({USER_HEADER: user} if user else {})
    return api_key, request.clone(headers=headers)
