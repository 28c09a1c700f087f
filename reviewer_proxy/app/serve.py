"""Runs the proxy as a process: until a signal stops it, and reloading on SIGHUP."""

import asyncio
import gc
import multiprocessing
import signal
from collections.abc import Callable

import structlog

from reviewer_proxy.app.proxy import Proxy, Sockets, running
from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.errors import SetupError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def serve(
    config: Config,
    read_again: Callable[[], Config],
    sockets: Sockets | None = None,
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    signals, loop = asyncio.Queue[int](), asyncio.get_running_loop()
    for number in (*STOP_SIGNALS, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, number)
    if supervisor := multiprocessing.parent_process():  # A worker must not outlive it.

        def stop() -> None:
            loop.remove_reader(supervisor.sentinel)
            signals.put_nowait(signal.SIGTERM)

        loop.add_reader(supervisor.sentinel, stop)

    async with running(config, sockets) as proxy:
        # Parsed JSON has no cycles, yet at the default threshold each body sets off collections.
        gc.freeze()
        gc.set_threshold(50_000)
        _announce("listening", proxy)
        on_ready()
        while await signals.get() == signal.SIGHUP:
            await _reload(proxy, read_again)


async def _reload(proxy: Proxy, read_again: Callable[[], Config]) -> None:
    try:
        await proxy.configure(read_again())
    except Exception as error:
        proxy.metrics.reloads.labels("failed").inc()
        about = {"cause": str(error)} if isinstance(error, SetupError) else {"exc_info": error}
        structlog.get_logger().error("config not reloaded; the old one stays", **about)
    else:
        proxy.metrics.reloads.labels("ok").inc()
        _announce("config reloaded", proxy)


def _announce(event: str, proxy: Proxy) -> None:
    config = proxy.config
    structlog.get_logger().info(
        event,
        agents=proxy.agents,
        admin=proxy.admin,
        console=f"{config.server.admin_url or proxy.admin}/console",
        mode=config.review.mode,
        reviewer=config.decider,
        rules=len(config.rules),
        backends=list(config.tools),
        models=list(config.models),
        mcp=list(config.mcp),
    )
