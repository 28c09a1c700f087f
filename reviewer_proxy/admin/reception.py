"""The way in at the admin port: by a key, by the console's cookie, or as a guest."""

import base64
import contextlib
import hmac
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from aiohttp import web

from reviewer_proxy.admin.office import Office
from reviewer_proxy.admin.operators import GUEST, Operator, unauthorised
from reviewer_proxy.config.model import Config
from reviewer_proxy.config.serving import DEFAULT_TENANT, Key
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.doors import browsers
from reviewer_proxy.doors.keys import Holder, Keyring, digest_of, keys_in
from reviewer_proxy.doors.limits import Meter
from reviewer_proxy.doors.requests import VISIT, Visit
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.upstream.budget import Budget

NAME_HEADER = "X-Reviewer-Name"
SIGNED_IN_SECONDS = 12 * 3600


class Tenancy(NamedTuple):
    adviser: Adviser
    catalogues: Mapping[str, Catalogue]
    budget: Budget


class Reception:
    config: Config
    tenancies: Mapping[str, Tenancy]
    _holders: dict[str, Holder]
    #: Whether guests are shut out. Revoking the last key does not let them back in.
    is_locked = False

    def configure(self, config: Config, keyring: Keyring, tenancies: Mapping[str, Tenancy]) -> None:
        self.config, self.tenancies, self._holders = config, tenancies, dict(keyring.holders)
        self.is_locked |= bool(config.keys)
        for tenant, tenancy in tenancies.items():
            if not config.has_admin_key(tenant):
                digest = digest_of(tenancy.adviser.store.secret)
                key = Key(role="admin", sha256=digest, tenant=tenant)
                self._holders[digest] = Holder("", key, digest)

    def guard(self, request: web.Request) -> None:
        request[VISIT] = Visit(Meter(self.config.limits), None, self.config.server.client_seconds)
        if not self.is_locked:
            browsers.refuse_other_hosts(request, self.config.server)
        if request.method not in ("GET", "HEAD") and browsers.is_from_another_site(request):
            raise web.HTTPForbidden(text="Another site cannot act here on your behalf.")

    def admit(self, request: web.Request, ticket: str = "") -> Operator:
        self.guard(request)
        name = request.headers.get(NAME_HEADER, "")
        if signed_in := self._from_ticket(ticket):
            return signed_in
        # A key that is not ours may be meant for a gateway in front.
        keys = (self._holders.get(digest_of(key)) for key in keys_in(request.headers).values())
        return self._operator(next(filter(None, keys), None), name)

    def office(self, operator: Operator) -> Office:
        adviser, catalogues, _ = self.tenancies[operator.tenant]
        return Office(operator, adviser, catalogues)

    def ticket_for(self, key: str, name: str) -> str:
        """What the console's cookie holds in place of the key. It lapses with the key."""
        holder = self._holders.get(digest_of(key))
        if key and not holder:
            raise unauthorised("That key is not known here.")
        operator = self._operator(holder, name)
        operator.need("annotate")
        claims = msgspec.json.encode((operator.name, time.time() + SIGNED_IN_SECONDS))
        return f"{base64.b16encode(claims).decode()}.{self._signature(holder, claims)}"

    def _from_ticket(self, ticket: str) -> Operator | None:
        with contextlib.suppress(ValueError, TypeError):
            encoded, _, signature = ticket.partition(".")
            claims = base64.b16decode(encoded)
            for holder in (None, *self._holders.values()):
                if hmac.compare_digest(signature, self._signature(holder, claims)):
                    name, until = msgspec.json.decode(claims, type=tuple[str, float])
                    return self._operator(holder, name) if time.time() < until else None
        return None

    def _signature(self, holder: Holder | None, claims: bytes) -> str:
        """A key's digest is no secret, since configs hold it. The store's own key is."""
        tenant, digest = (holder.key.tenant, holder.digest) if holder else (DEFAULT_TENANT, "")
        secret = self.tenancies[tenant].adviser.store.secret
        return hmac.new(f"{secret} {digest}".encode(), claims, "sha256").hexdigest()

    def _operator(self, holder: Holder | None, name: str) -> Operator:
        """Only where the key names nobody can a person give their own name."""
        name = name.strip()
        if len(name) > 64 or not name.isprintable():
            raise BadInput("a name is at most 64 printable characters")
        if holder:
            return Operator(holder.name or name or "admin", holder.key.role, holder.key.tenant)
        if self.is_locked:
            raise unauthorised("This needs a known key, as a bearer token or in X-Reviewer-Key.")
        return Operator(name or GUEST, None, DEFAULT_TENANT)
