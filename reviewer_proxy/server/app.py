"""A running proxy: its tenants and two ports, its reloads, and the signals that stop it."""

import asyncio
import contextlib
import gc
import multiprocessing
import signal
import socket
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import aiohttp

from reviewer_proxy.admin.api import AdminApi
from reviewer_proxy.admin.auth import AdminAuth
from reviewer_proxy.admin.console.site import Console
from reviewer_proxy.clients.backends import load_upstreams, open_client
from reviewer_proxy.config.settings import Config, ServerConfig
from reviewer_proxy.core.background import Background
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.server.auth import AgentAuth
from reviewer_proxy.server.listener import Health, bind, listen
from reviewer_proxy.server.tenants import Tenant
from reviewer_proxy.telemetry.metrics import Metrics
from reviewer_proxy.web.keys import Keyring

# Long enough for the requests that began under an old config.
_RETIREMENT_SECONDS = 1800
_RELOADABLE = {"admin_url", "allowed_hosts", "allowed_origins", "max_result_bytes"}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Sockets(NamedTuple):
    agents: socket.socket
    admin: socket.socket

    @classmethod
    def of(cls, server: ServerConfig) -> "Sockets":
        with contextlib.ExitStack() as unless_both:
            agents = unless_both.enter_context(bind(server.host, server.port))
            both = cls(agents, bind(server.admin_host, server.admin_port))
            unless_both.pop_all()
        return both


class Proxy:
    def __init__(self, config: Config, sockets: Sockets, client: aiohttp.ClientSession) -> None:
        self.config = config
        self.agents, self.admin = (config.server.url(*each.getsockname()[:2]) for each in sockets)
        self.metrics = Metrics()
        self.agent_auth = AgentAuth(self.metrics.refusals)
        self.admin_auth = AdminAuth()
        self.health = Health(lambda: (each.engine.store for each in self.tenants.values()))
        self._client = client
        self.tenants: dict[str, Tenant] = {}
        #: Closes the clients of the active config.
        self._clients = contextlib.AsyncExitStack()
        self._retiring = Background()

    async def configure(self, config: Config) -> None:
        """Raises SetupError, with the active config left as it is."""
        _refuse_what_needs_a_restart(self.config, config)
        keyring, upstreams = Keyring(config.keys), await load_upstreams(config, self._client)
        for name in config.tenants:
            if name not in self.tenants:
                self.tenants[name] = Tenant(name, config, self.metrics)
        engines = {name: self.tenants[name].engine for name in config.tenants}
        async with contextlib.AsyncExitStack() as stack:
            runtimes = {
                name: await engine.load(config, upstreams.toolsets, self.admin, stack)
                for name, engine in engines.items()
            }
            retiring, self._clients = self._clients, stack.pop_all()

        for name, engine in engines.items():
            engine.activate(runtimes[name])
        routes = {name: self.tenants[name].routes(config, upstreams, retiring) for name in engines}
        self.agent_auth.configure(config, keyring, routes)
        await self.admin_auth.configure(config, keyring, engines)
        self.config = config
        self._retiring.start(_close_later(retiring))
        await asyncio.sleep(0)  # A task that has not begun would skip its cleanup if cancelled.

    def wind_down(self) -> None:
        self.health.is_draining = True
        for tenant in self.tenants.values():
            tenant.wind_down()

    async def aclose(self) -> None:
        await asyncio.gather(*(each.aclose() for each in self.tenants.values()))
        await self._retiring.drain(0)
        await self._clients.aclose()
        await asyncio.gather(*(each.engine.store.aclose() for each in self.tenants.values()))


@contextlib.asynccontextmanager
async def running(config: Config, sockets: Sockets | None = None) -> AsyncIterator[Proxy]:
    async with contextlib.AsyncExitStack() as stack:
        sockets = sockets or Sockets.of(config.server)
        for each in sockets:
            stack.enter_context(each)
        proxy = Proxy(config, sockets, await stack.enter_async_context(open_client()))
        stack.push_async_callback(proxy.aclose)
        await proxy.configure(config)
        health = proxy.health.routes()
        api, console = AdminApi(proxy.admin_auth, proxy.metrics), Console(proxy.admin_auth)
        admin = [*health, *api.routes(), *console.routes()]
        # In this order, so that the admin port still answers while the agents' one drains.
        await stack.enter_async_context(listen(admin, sockets.admin, config.server))
        routes = health + proxy.agent_auth.routes()
        await stack.enter_async_context(listen(routes, sockets.agents, config.server))
        stack.callback(proxy.wind_down)
        yield proxy


def _refuse_what_needs_a_restart(old: Config, new: Config) -> None:
    fixed = ServerConfig.model_fields.keys() - _RELOADABLE
    changed = [f"server.{n}" for n in fixed if getattr(old.server, n) != getattr(new.server, n)]
    changed += ["store.url"] * (old.store.url != new.store.url) + ["log"] * (old.log != new.log)
    if changed:
        raise SetupError(f"a change to {', '.join(sorted(changed))} needs a restart")


async def _close_later(stack: contextlib.AsyncExitStack) -> None:
    async with stack:
        await asyncio.sleep(_RETIREMENT_SECONDS)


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
        get_logger().error("config not reloaded; the old one stays", **about)
    else:
        proxy.metrics.reloads.labels("ok").inc()
        _announce("config reloaded", proxy)


def _announce(event: str, proxy: Proxy) -> None:
    config = proxy.config
    get_logger().info(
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
