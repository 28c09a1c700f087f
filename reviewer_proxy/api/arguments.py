"""Names the arguments of a Python call, as a model would have written them."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from reviewer_proxy.api.values import to_json
from reviewer_proxy.core.errors import BadInput, SetupError

#: By package, the types with which frameworks hand a tool something that no model wrote.
_INJECTED = {
    "agents": {"RunContextWrapper"},
    "fastmcp": {"Context"},
    "langchain_core": {"InjectedToolArg", "RunnableConfig", "BaseCallbackManager"},
    "langgraph": {"ToolRuntime", "Runtime"},
    "mcp": {"Context"},
    "pydantic_ai": {"RunContext"},
}


class Binder:
    def __init__(self, function: Callable[..., Any], ignore: Collection[str]) -> None:
        self._signature = inspect.signature(function)
        names = list(self._signature.parameters)
        if unknown := set(ignore).difference(names):
            raise SetupError(f"`ignore` names no parameter of the function: {sorted(unknown)}")
        self._ignored = {*ignore, *{"self", "cls"}.intersection(names[:1])}
        hints = {name: each.annotation for name, each in self._signature.parameters.items()}
        with contextlib.suppress(NameError, TypeError):  # The values' own types still tell.
            hints = typing.get_type_hints(function, include_extras=True)
        self._ignored.update(name for name, hint in hints.items() if _is_injected(hint))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, given in bound.arguments.items():
            if name in self._ignored or _is_injected(type(given)):
                continue
            is_spread = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            for key, value in given.items() if is_spread else [(name, given)]:
                if key in arguments:
                    raise BadInput(f"the call has two arguments named `{key}`")
                try:
                    arguments[key] = to_json(value, key)
                except BadInput as error:
                    advice = f'if no review needs it, use guard(ignore=["{name}"])'
                    raise BadInput(f"{error}; {advice}") from None
        return arguments


def _is_injected(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    kind = origin if isinstance(origin, type) else type(origin)
    if any(c.__name__ in _INJECTED.get(c.__module__.partition(".")[0], ()) for c in kind.__mro__):
        return True
    is_wrapper = origin in (typing.Annotated, typing.Union, type(int | None))
    return is_wrapper and any(map(_is_injected, typing.get_args(hint)))
