"""Who may do what at the admin port, and the decorator that guards each operation."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import (
    Any,
    Concatenate,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    get_type_hints,
)

from aiohttp import web

from reviewer_proxy.config.settings import Role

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
#: The parameter that takes the JSON body, or of a GET the query. The others are from the path.
GIVEN = "given"

_P = ParamSpec("_P")
_T = TypeVar("_T")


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


class _HasOperator(Protocol):
    @property
    def operator(self) -> Operator: ...


_S = TypeVar("_S", bound=_HasOperator)
_Method = Callable[Concatenate[_S, _P], Coroutine[Any, Any, _T]]


class AdminOperation(NamedTuple):
    method: str
    path: str
    power: Power
    run: Callable[..., Coroutine[Any, Any, Any]]

    @property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.run, include_extras=True)

    @property
    def description(self) -> str:
        return inspect.getdoc(self.run) or ""


OPERATIONS: list[AdminOperation] = []


def operation(route: str, power: Power) -> Callable[[_Method[_S, _P, _T]], _Method[_S, _P, _T]]:
    def mark(method: _Method[_S, _P, _T]) -> _Method[_S, _P, _T]:
        @functools.wraps(method)
        async def guarded(self: _S, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
            self.operator.need(power)
            return await method(self, *args, **kwargs)

        verb, path = route.split()
        OPERATIONS.append(AdminOperation(verb, path, power, guarded))
        return guarded

    return mark
