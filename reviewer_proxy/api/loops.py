"""Runs work on the event loop that owns it, from any thread and any other loop."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from reviewer_proxy.core.errors import SetupError

_T = TypeVar("_T")
Work = Callable[[], Coroutine[Any, Any, _T]]

#: A loop that takes up no work for this long is taken to be waiting for its caller.
STUCK_SECONDS = 30.0
_STUCK = (
    "the engine's event loop is blocked or has ended, so a synchronous call cannot use it: "
    "make the call with `await asyncio.to_thread(...)`, or open a SyncEngine"
)
#: By process id, since a thread does not survive a fork.
_background: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def background_loop() -> asyncio.AbstractEventLoop:
    """One for the process, on a thread that starts at first use."""
    with _starting:
        if os.getpid() not in _background:
            loop = _background[os.getpid()] = asyncio.SelectorEventLoop()
            threading.Thread(target=loop.run_forever, name="reviewer-proxy", daemon=True).start()
        return _background[os.getpid()]


async def await_on(loop: asyncio.AbstractEventLoop, work: Work[_T]) -> _T:
    if loop is running_loop():
        return await work()
    if loop.is_closed():
        raise SetupError("the engine's event loop has ended: open the engine again")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), loop))


def block_on(loop: asyncio.AbstractEventLoop, work: Work[_T]) -> _T:
    """The work sees the caller's context variables."""
    if loop is running_loop() or loop.is_closed():
        raise SetupError(_STUCK)
    started, abandoned = threading.Event(), threading.Event()

    async def start() -> _T:
        started.set()
        if abandoned.is_set():
            raise asyncio.CancelledError
        return await work()

    future = asyncio.run_coroutine_threadsafe(start(), loop)
    try:
        if not started.wait(STUCK_SECONDS):
            abandoned.set()
            raise SetupError(_STUCK)
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, a held call must not go on waiting.
