"""A running proxy: its tenants and two ports, and the change from one config to the next."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

import aiohttp

from reviewer_proxy.admin.api import AdminApi
from reviewer_proxy.admin.reception import Reception, Tenancy
from reviewer_proxy.app.doors import Doors
from reviewer_proxy.app.home import Home
from reviewer_proxy.app.upstreams import load_upstreams
from reviewer_proxy.config.model import Config
from reviewer_proxy.config.serving import Server
from reviewer_proxy.console.site import Console
from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.doors.entrance import Entrance
from reviewer_proxy.doors.health import Health
from reviewer_proxy.doors.keys import Keyring
from reviewer_proxy.doors.server import bind, listen
from reviewer_proxy.flows.background import Background
from reviewer_proxy.telemetry.metrics import Metrics
from reviewer_proxy.upstream.backends import open_client

# Long enough for the requests that began under an old config.
_RETIREMENT_SECONDS = 1800
_RELOADABLE = {"admin_url", "allowed_hosts", "allowed_origins", "max_result_bytes"}


class Sockets(NamedTuple):
    agents: socket.socket
    admin: socket.socket

    @classmethod
    def of(cls, server: Server) -> "Sockets":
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
        self.entrance = Entrance(self.metrics.refusals)
        self.reception = Reception()
        self.health = Health(lambda: (home.store for home in self._homes.values()))
        self._client = client
        self._homes: dict[str, Home] = {}
        self._doors: dict[str, Doors] = {}
        #: Closes the model clients of the config in force.
        self._equipped = contextlib.AsyncExitStack()
        self._retiring = Background()

    async def configure(self, config: Config) -> None:
        """Raises SetupError, with the config in force left as it is."""
        _refuse_what_needs_a_restart(self.config, config)
        keyring, upstreams = Keyring(config.keys), await load_upstreams(config, self._client)
        async with contextlib.AsyncExitStack() as stack:
            equipment = {
                name: await self._home(name, config).equip(
                    config, upstreams, self._client, self.admin, stack
                )
                for name in config.tenants
            }
            retiring, self._equipped = self._equipped, stack.pop_all()

        routes, tenancies = {}, {}
        for name, each in equipment.items():
            home = self._homes[name]
            adviser = home.use(each)
            if name not in self._doors:
                self._doors[name] = Doors(adviser, home.chores)
                home.start_expiring()
            routes[name] = self._doors[name].routes(config, upstreams, retiring)
            tenancies[name] = Tenancy(adviser, upstreams.catalogues, home.budget)
        self.entrance.configure(config, keyring, routes)
        await self.reception.configure(config, keyring, tenancies)
        self.config = config
        self._retiring.start(_close_later(retiring))
        await asyncio.sleep(0)  # A task that has not begun would skip its cleanup if cancelled.

    def wind_down(self) -> None:
        self.health.is_draining = True
        for doors in self._doors.values():
            doors.wind_down()

    async def aclose(self) -> None:
        await asyncio.gather(*(doors.aclose() for doors in self._doors.values()))
        await asyncio.gather(*(home.finish_work() for home in self._homes.values()))
        await self._retiring.drain(0)
        await self._equipped.aclose()
        await asyncio.gather(*(home.store.aclose() for home in self._homes.values()))

    def _home(self, tenant: str, config: Config) -> Home:
        if tenant not in self._homes:
            self._homes[tenant] = Home(tenant, config, [partial(self.metrics.observe, tenant)])
        return self._homes[tenant]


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
        api, console = AdminApi(proxy.reception, proxy.metrics), Console(proxy.reception)
        admin = [*health, *api.routes(), *console.routes()]
        # In this order, so that the admin port still answers while the agents' one drains.
        await stack.enter_async_context(listen(admin, sockets.admin, config.server))
        doors = health + proxy.entrance.routes()
        await stack.enter_async_context(listen(doors, sockets.agents, config.server))
        stack.callback(proxy.wind_down)
        yield proxy


def _refuse_what_needs_a_restart(old: Config, new: Config) -> None:
    fixed = Server.model_fields.keys() - _RELOADABLE
    changed = [f"server.{n}" for n in fixed if getattr(old.server, n) != getattr(new.server, n)]
    changed += ["store.url"] * (old.store.url != new.store.url) + ["log"] * (old.log != new.log)
    if changed:
        raise SetupError(f"a change to {', '.join(sorted(changed))} needs a restart")


async def _close_later(stack: contextlib.AsyncExitStack) -> None:
    async with stack:
        await asyncio.sleep(_RETIREMENT_SECONDS)
