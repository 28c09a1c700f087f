"""The methods that an engine in this process and a client of a running proxy share."""

import asyncio
import contextlib
import functools
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Sequence
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

import msgspec

from reviewer_proxy.api import loops
from reviewer_proxy.api.arguments import Binder
from reviewer_proxy.api.context import current_scope, identify
from reviewer_proxy.api.values import as_text, encode, to_json
from reviewer_proxy.core.errors import SetupError, TooLarge, Unavailable
from reviewer_proxy.core.verdict import Decision
from reviewer_proxy.prompting.feedback import unavailable

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LOG = logging.getLogger("reviewer_proxy")


class ReviewResult(msgspec.Struct, frozen=True):
    """The fields of the answer to `POST /v1/review`."""

    id: str
    decision: Decision
    risk: float
    feedback: str
    #: The index of the candidate to run, where candidates were given.
    choice: int | None = None

    @property
    def approved(self) -> bool:
        return self.decision == "approve"

    def __bool__(self) -> bool:
        """Otherwise `if await engine.review(...)` would let every call through."""
        return self.approved


class CallResult(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The body of `POST /v1/reviews/ID/results`: what came of a call that its client ran."""

    #: None where the result is not text.
    content: str | None = None
    is_error: bool = False
    #: The call's place among those of the approved draft.
    position: int = 0


class Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[_P, Coroutine[Any, Any, _T]], /
    ) -> Callable[_P, Coroutine[Any, Any, _T | str]]: ...
    @overload
    def __call__(self, function: Callable[_P, _T], /) -> Callable[_P, _T | str]: ...


class Guards(ABC):
    """Anything that can guard a tool: an engine, a client, or the sync twin of either."""

    @property
    @abstractmethod
    def _api(self) -> "ReviewApi": ...

    @overload
    def guard(
        self, function: Callable[_P, Coroutine[Any, Any, _T]], /
    ) -> Callable[_P, Coroutine[Any, Any, _T | str]]: ...
    @overload
    def guard(self, function: Callable[_P, _T], /) -> Callable[_P, _T | str]: ...
    @overload
    def guard(
        self, /, *, name: str | None = None, backend: str = "", ignore: Collection[str] = ()
    ) -> Decorator: ...
    def guard(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        backend: str = "",
        ignore: Collection[str] = (),
    ) -> Any:
        """Reviews each call of a function, which returns the feedback if the call is blocked.

        `name` is the tool's name in rules, by default the function's. `ignore` lists the
        parameters that are no part of the call, such as a database connection.
        """
        if function is None:
            return functools.partial(self.guard, name=name, backend=backend, ignore=ignore)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError("a generator cannot be guarded: guard a function that returns a list")
        if not (tool := name or getattr(function, "__name__", None)):
            raise SetupError("this callable has no name: use guard(name=...)")
        binder = Binder(function, ignore)

        def call(args: Any, kwargs: Any) -> GuardedCall[Any]:
            return GuardedCall(self, tool, binder.bind(args, kwargs), backend=backend)

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            return await call(args, kwargs).run(lambda: function(*args, **kwargs))

        def guarded(*args: Any, **kwargs: Any) -> Any:
            return call(args, kwargs).run_sync(lambda: function(*args, **kwargs))

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return functools.wraps(function)(guarded_async if is_async else guarded)


class ReviewApi(Guards):
    _opened_on: asyncio.AbstractEventLoop | None
    _is_closed = False
    _fails_open = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._opened_on = loops.running_loop()
        return self

    async def review(
        self,
        tool_calls: Sequence[object] | None = None,
        *,
        messages: Sequence[object] | None = None,
        tools: Sequence[object] | None = None,
        session: str | None = None,
        user: str | None = None,
        candidates: Sequence[object] | None = None,
        complete: bool = True,
        backend: str = "",
        reports_results: bool = False,
    ) -> ReviewResult:
        """Gives a verdict and runs nothing. An outage is the decision `unavailable`.

        With `reports_results`, approved calls count in the session's history at once, and you
        promise to call `record_result` for each. Raises BadInput.
        """
        fields = {
            "tool_calls": to_json(tool_calls, "tool_calls"),
            "candidates": to_json(candidates, "candidates"),
            "messages": current_scope().messages if messages is None else messages,
            "tools": tools,
            "complete": complete,
            "backend": backend,
            "reports_results": reports_results,
        }
        body = encode({key: value for key, value in fields.items() if value is not None})
        who = identify(session, user)
        try:
            return await self._at_home(lambda: self._review(body, *who))
        except Unavailable as error:
            if self._fails_open:
                _LOG.warning("a call was approved without a review: %s", error)
                return ReviewResult("", "approve", 1.0, "", 0 if candidates else None)
            verdict = unavailable("api", str(error))
            return ReviewResult("", verdict.decision, verdict.risk, verdict.feedback)

    async def record_result(
        self,
        review_id: str,
        result: object,
        *,
        is_error: bool = False,
        position: int = 0,
        session: str | None = None,
        user: str | None = None,
    ) -> None:
        """Reports what a call returned, or the exception that it raised.

        The review must have been asked for with `reports_results`, in the same session and for
        the same user. Raises NotFound, Conflict or Unavailable.
        """
        if self._fails_open and not review_id:  # The proxy never saw the call.
            return
        if isinstance(result, BaseException):
            result, is_error = f"{type(result).__name__}: {result}", True
        who = identify(session, user)

        async def send(content: str | None) -> None:
            reported = CallResult(content, is_error, position)
            await self._at_home(lambda: self._record_result(review_id, reported, *who))

        try:
            await send(as_text(result))
        except TooLarge:
            await send(None)

    @property
    def _api(self) -> "ReviewApi":
        return self

    @property
    def _home_loop(self) -> asyncio.AbstractEventLoop:
        """Where `_review` and `_record_result` run, whichever thread or loop asks."""
        return self._opened_on or loops.background_loop()

    async def _at_home(self, work: loops.Work[_T]) -> _T:
        if self._is_closed:
            raise SetupError("the engine is closed: use it inside its `with` block")
        return await loops.await_on(self._home_loop, work)

    def _mark_closed(self) -> None:
        """A guarded function can outlive its engine, and would wait for a store that is gone."""
        self._is_closed = True

    @abstractmethod
    async def _review(self, body: bytes, session: str | None, user: str | None) -> ReviewResult:
        """`body` is that of `POST /v1/review`. Raises BadInput."""

    @abstractmethod
    async def _record_result(
        self, review_id: str, result: CallResult, session: str | None, user: str | None
    ) -> None:
        """For a review that was asked for with `reports_results`. Raises NotFound or Conflict."""


class GuardedCall(Generic[_T]):
    """One call from review to result. The decorator and every integration go through here."""

    #: The exceptions with which a framework suspends a tool, to start it over later.
    pauses: tuple[type[Exception], ...] = ()

    def __init__(
        self,
        reviewer: Guards,
        name: str,
        arguments: object,
        *,
        namespace: str | None = None,
        session: object = None,
        user: object = None,
        **request: Any,
    ) -> None:
        """`session` and `user` are the framework's, and `conversation` outranks them."""
        scope = current_scope()
        self._api = reviewer._api
        self._name = name
        self._call = {"name": name, "arguments": arguments, "namespace": namespace}
        self._session = scope.session or (None if session is None else str(session))
        self._user = scope.user or (None if user is None else str(user))
        self._request = request
        self._review_id = ""

    def blocked(self, feedback: str) -> Any:
        """What stands in for the result."""
        return feedback

    def read(self, value: _T) -> tuple[object, bool]:
        """The result in what the tool returned, and whether it is an error."""
        return value, False

    async def run(self, tool: Callable[[], Awaitable[_T]]) -> Any:
        if feedback := await self.objection():
            return self.blocked(feedback)
        try:
            value = await tool()
        except Exception as error:  # A cancelled call may have run, so it stays under way.
            await self.raised(error)
            raise
        await self.returned(value)
        return value

    def run_sync(self, tool: Callable[[], _T]) -> Any:
        loop = self._api._home_loop
        if feedback := loops.block_on(loop, self.objection):
            return self.blocked(feedback)
        try:
            value = tool()
        except Exception as error:
            with _only_logged():
                loops.block_on(loop, functools.partial(self.raised, error))
            raise
        with _only_logged():
            loops.block_on(loop, functools.partial(self.returned, value))
        return value

    async def objection(self) -> str | None:
        """None if the call may run."""
        review = await self._api.review(
            [self._call],
            session=self._session,
            user=self._user,
            reports_results=True,
            **self._request,
        )
        self._review_id = review.id
        # By this opening, a later review of the conversation knows that the call had no effect.
        opening = f"This call to `{self._name}` did not run."
        return None if review.approved else f"{opening} {review.feedback}"

    async def returned(self, value: _T) -> None:
        with _only_logged():
            await self._record(*self.read(value))

    async def raised(self, error: Exception) -> None:
        paused = "The call was paused and did not run. Try again when it is resumed."
        with _only_logged():
            await self._record(paused if isinstance(error, self.pauses) else error, True)

    async def _record(self, result: object, is_error: bool) -> None:
        await self._api.record_result(
            self._review_id, result, is_error=is_error, session=self._session, user=self._user
        )


@contextlib.contextmanager
def _only_logged() -> Iterator[None]:
    """The tool has run, and its caller must get the result whatever became of the record."""
    try:
        yield
    except Exception as error:
        _LOG.warning("a tool's result was not recorded: %s", error)
