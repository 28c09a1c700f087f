"""A client of a running proxy."""

import asyncio
import contextlib
import weakref
from typing import Self
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from reviewer_proxy.api import loops
from reviewer_proxy.api.base import CallResult, ReviewApi, ReviewResult
from reviewer_proxy.clients.backends import SESSION_HEADER, USER_HEADER
from reviewer_proxy.core.errors import (
    BadInput,
    Conflict,
    NotFound,
    SetupError,
    TooLarge,
    Unavailable,
)

#: Twice as long as the proxy holds a call for a person by default.
DEFAULT_TIMEOUT = 600.0
_QUICK_SECONDS = 10.0


class AccessDenied(Exception):
    """The proxy refused the key, or the key is not for this user or backend."""


class _Problem(msgspec.Struct):
    detail: str


_ERRORS: dict[int, type[Exception]] = {
    400: BadInput,
    401: AccessDenied,
    403: AccessDenied,
    404: NotFound,
    408: Unavailable,
    409: Conflict,
    413: TooLarge,
    429: Unavailable,
}


class Client(ReviewApi):
    """Has the same methods as `Engine`. `url` is that of the agents' port.

    Its connections live on a background thread, so one client serves any thread or event loop.
    With `fail_open`, a call is approved if the proxy gives no verdict, as a shadow trial needs.
    """

    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        fail_open: bool = False,
    ):
        if URL(url).scheme not in ("http", "https") or not URL(url).host:
            raise SetupError("the proxy's URL must start with http:// or https://")
        self._url = url.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._timeout = timeout
        self._fails_open = fail_open
        #: A forked process has a loop of its own, and must not share its parent's connections.
        self._pools: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        weakref.finalize(self, _discard, self._pools)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes its connections. A later call opens new ones."""
        if pool := self._pools.pop(self._home_loop, None):
            await loops.await_on(self._home_loop, pool.close)

    @property
    def _home_loop(self) -> asyncio.AbstractEventLoop:
        return loops.background_loop()

    async def _review(self, body: bytes, session: str | None, user: str | None) -> ReviewResult:
        try:
            answer = await self._post("/v1/review", body, session, user, self._timeout)
            return msgspec.json.decode(answer, type=ReviewResult)
        except NotFound:
            raise SetupError(
                "that URL has no /v1/review: give the agents' port, with no path"
            ) from None
        except msgspec.DecodeError:
            raise Unavailable("the proxy's answer could not be read") from None

    async def _record_result(
        self, review_id: str, result: CallResult, session: str | None, user: str | None
    ) -> None:
        path = f"/v1/reviews/{quote(review_id, safe='')}/results"
        seconds = min(self._timeout, _QUICK_SECONDS)  # The tool's caller is waiting.
        await self._post(path, msgspec.json.encode(result), session, user, seconds)

    async def _post(
        self, path: str, body: bytes, session: str | None, user: str | None, seconds: float
    ) -> bytes:
        named = {SESSION_HEADER: session, USER_HEADER: user}
        try:
            async with self._pool().post(
                self._url + path,
                data=body,
                headers=self._headers | {name: value for name, value in named.items() if value},
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_QUICK_SECONDS),
                allow_redirects=False,
            ) as response:
                status, answer = response.status, await response.read()
        except TimeoutError:
            raise Unavailable("the proxy did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = f"{type(error).__name__} at {URL(self._url).origin()}"
            raise Unavailable(f"the proxy could not be reached ({cause})") from None
        if 200 <= status < 300:
            return answer
        message = f"the proxy answered {status}"
        with contextlib.suppress(msgspec.DecodeError):
            message += f": {msgspec.json.decode(answer, type=_Problem).detail}"
        raise _ERRORS.get(status, Unavailable if status >= 500 else SetupError)(message)

    def _pool(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            # With a limit, calls held for a person would keep the others waiting.
            connector = aiohttp.TCPConnector(limit=0)
            self._pools[loop] = aiohttp.ClientSession(connector=connector)
        return self._pools[loop]


def _discard(pools: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession]) -> None:
    """For a client that was never closed, when it is collected or the program ends."""
    for loop, pool in pools.items():
        closing = asyncio.run_coroutine_threadsafe(pool.close(), loop)
        if loop is not loops.running_loop():
            with contextlib.suppress(TimeoutError):
                closing.result(timeout=0.2)
