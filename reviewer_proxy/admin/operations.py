"""Marks a method as an operation of the admin API, and guards it whoever calls it."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, get_type_hints

from reviewer_proxy.admin.operators import Operator, Power


class _HasOperator(Protocol):
    @property
    def operator(self) -> Operator: ...


_S = TypeVar("_S", bound=_HasOperator)
_P = ParamSpec("_P")
_T = TypeVar("_T")
_Method = Callable[Concatenate[_S, _P], Coroutine[Any, Any, _T]]

#: The parameter that takes the JSON body, or of a GET the query. The others are from the path.
GIVEN = "given"


class Operation(NamedTuple):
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


OPERATIONS: list[Operation] = []


def operation(route: str, power: Power) -> Callable[[_Method[_S, _P, _T]], _Method[_S, _P, _T]]:
    def mark(method: _Method[_S, _P, _T]) -> _Method[_S, _P, _T]:
        @functools.wraps(method)
        async def guarded(self: _S, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
            self.operator.need(power)
            return await method(self, *args, **kwargs)

        verb, path = route.split()
        OPERATIONS.append(Operation(verb, path, power, guarded))
        return guarded

    return mark
