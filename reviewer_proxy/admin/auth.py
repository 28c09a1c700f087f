"""Authenticates requests to the admin port: by key, by the console's cookie, or as a guest."""

import contextlib
import secrets
import time
from collections.abc import Mapping

import sqlalchemy as sa
from aiohttp import web

from reviewer_proxy.admin.operations import GUEST, Operator, unauthorised
from reviewer_proxy.admin.service import AdminService
from reviewer_proxy.config.settings import DEFAULT_TENANT, Config, KeyConfig
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.store import sign_ins
from reviewer_proxy.store.reading import local_key
from reviewer_proxy.store.records import Store
from reviewer_proxy.store.sign_ins import SignIn
from reviewer_proxy.web import browsers
from reviewer_proxy.web.keys import ApiKey, Keyring, digest_of, keys_in
from reviewer_proxy.web.requests import BUDGET, RateLimiter, RequestBudget

NAME_HEADER = "X-Reviewer-Name"
SIGNED_IN_SECONDS = 12 * 3600


class AdminAuth:
    config: Config
    engines: Mapping[str, Engine]
    _keys: dict[str, ApiKey]
    #: Whether guests are shut out. Revoking the last key does not let them back in.
    is_locked = False

    async def configure(
        self, config: Config, keyring: Keyring, engines: Mapping[str, Engine]
    ) -> None:
        keys = dict(keyring.by_digest)
        for tenant, engine in engines.items():
            store, has_admin = engine.store, config.has_admin_key(tenant)
            with contextlib.suppress(Unavailable):  # A key must be revocable in an outage too.
                store.secret = await store.ask(_end_old_access, [*keyring.by_digest], has_admin)
            if not has_admin:
                digest = digest_of(store.secret)
                own = KeyConfig(role="admin", sha256=digest, tenant=tenant)
                keys[digest] = ApiKey("", own, digest)
        self.config, self.engines, self._keys = config, engines, keys
        self.is_locked |= bool(config.keys)

    def guard(self, request: web.Request) -> None:
        request[BUDGET] = RequestBudget(
            RateLimiter(self.config.limits), None, self.config.server.client_seconds
        )
        if not self.is_locked:
            browsers.refuse_other_hosts(request, self.config.server)
        if request.method not in ("GET", "HEAD") and browsers.is_from_another_site(request):
            raise web.HTTPForbidden(text="Another site cannot act here on your behalf.")

    def admit(self, request: web.Request) -> Operator:
        self.guard(request)
        name = request.headers.get(NAME_HEADER, "")
        # A key that is not ours may be meant for a gateway in front.
        keys = (self._keys.get(digest_of(key)) for key in keys_in(request.headers).values())
        return self._operator(next(filter(None, keys), None), name)

    def service(self, operator: Operator) -> AdminService:
        return AdminService(operator, self.engines[operator.tenant])

    async def sign_in(self, key: str, name: str) -> str:
        """Returns what the console's cookie holds in place of the key."""
        api_key = self._keys.get(digest_of(key))
        if key and not api_key:
            raise unauthorised("That key is not known here.")
        operator = self._operator(api_key, name)
        operator.need("annotate")
        ticket = f"{operator.tenant}.{secrets.token_hex(32)}"
        until = time.time() + SIGNED_IN_SECONDS
        new = SignIn(digest_of(ticket), api_key.digest if api_key else "", operator.name, until)
        await self.engines[operator.tenant].store.ask(sign_ins.add, new)
        return ticket

    async def sign_out(self, ticket: str) -> None:
        if store := self._store_of(ticket):
            await store.ask(sign_ins.end, digest_of(ticket))

    async def admit_to_console(self, request: web.Request, ticket: str) -> Operator:
        store = self._store_of(ticket)
        found = await store.ask(sign_ins.find, digest_of(ticket)) if store else None
        if found is None or (found.key and found.key not in self._keys):
            return self.admit(request)
        self.guard(request)
        return self._operator(self._keys.get(found.key), found.name)

    def _store_of(self, ticket: str) -> Store | None:
        engine = self.engines.get(ticket.partition(".")[0])
        return engine.store if engine else None

    def _operator(self, api_key: ApiKey | None, name: str) -> Operator:
        """Only where the key names nobody can a person give their own name."""
        name = name.strip()
        if len(name) > 64 or not name.isprintable():
            raise BadInput("a name is at most 64 printable characters")
        if api_key:
            return Operator(api_key.name or name or "admin", api_key.key.role, api_key.key.tenant)
        if self.is_locked:
            raise unauthorised("This needs a known key, as a bearer token or in X-Reviewer-Key.")
        return Operator(name or GUEST, None, DEFAULT_TENANT)


def _end_old_access(connection: sa.Connection, keys: list[str], has_admin_key: bool) -> str:
    """Returns the store's own key. Nothing that has stopped working may start again later."""
    if has_admin_key:
        sign_ins.replace_local_key(connection)
    own = local_key(connection)
    sign_ins.end_all_but(connection, [*keys, digest_of(own), ""])
    return own
