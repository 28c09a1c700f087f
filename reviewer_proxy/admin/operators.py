"""Those who use the admin port, and what each may do."""

from typing import Literal, NamedTuple

from aiohttp import web

from reviewer_proxy.config.serving import Role

#: `decide` is for whatever can let a call through, or make the proxy forget one.
Power = Literal["annotate", "inspect", "decide", "scrape"]

_POWERS: dict[Role | None, set[Power]] = {
    "admin": {"annotate", "inspect", "decide"},
    "annotator": {"annotate"},
    "metrics": {"scrape"},
    "agent": set(),
    # An agent on this machine is a guest too.
    None: {"annotate", "inspect", "scrape"},
}
GUEST = "guest"


class Operator(NamedTuple):
    name: str
    #: None for a guest: whoever reaches the port while the config has no keys.
    role: Role | None
    tenant: str

    def may(self, power: Power) -> bool:
        return power in _POWERS[self.role]

    def need(self, power: Power) -> None:
        if self.role is None and not self.may(power):
            raise unauthorised("This needs an admin's key. `reviewer-proxy console` prints one.")
        if not self.may(power):
            raise web.HTTPForbidden(text=f"A key whose role is `{self.role}` cannot do this.")


def unauthorised(text: str) -> web.HTTPError:
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
