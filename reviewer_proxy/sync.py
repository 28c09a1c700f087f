"""`Engine` and `Client` for programs with no event loop."""

import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from reviewer_proxy.api import loops
from reviewer_proxy.api.base import Guards, ReviewApi
from reviewer_proxy.api.client import DEFAULT_TIMEOUT, Client

if TYPE_CHECKING:
    from reviewer_proxy.config.settings import Config

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(
    method: Callable[Concatenate[ReviewApi, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["_SyncApi", _P], _T]:
    @functools.wraps(method)
    def twin(self: "_SyncApi", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return loops.block_on(loops.background_loop(), lambda: method(self._api, *args, **kwargs))

    return twin


class _SyncApi(Guards):
    def __init__(self, api: ReviewApi) -> None:
        self._twin = api

    @property
    def _api(self) -> ReviewApi:
        return self._twin

    review = _blocking(ReviewApi.review)
    record_result = _blocking(ReviewApi.record_result)


class SyncEngine(_SyncApi):
    """An `Engine` on a background thread. Any number of threads may share it."""

    @classmethod
    @contextlib.contextmanager
    def open(cls, config: "str | Path | Config | None" = None) -> Iterator[Self]:
        from reviewer_proxy.engine.engine import Engine  # A client's program does without it.

        loop, stack = loops.background_loop(), contextlib.AsyncExitStack()
        try:
            engine = loops.block_on(loop, lambda: stack.enter_async_context(Engine.open(config)))
            yield cls(engine)
        finally:
            loops.block_on(loop, stack.aclose)


class SyncClient(_SyncApi):
    """A `Client` whose methods block. Any number of threads may share it."""

    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        fail_open: bool = False,
    ):
        self._client = Client(url, key, timeout=timeout, fail_open=fail_open)
        super().__init__(self._client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        loops.block_on(loops.background_loop(), self._client.aclose)
