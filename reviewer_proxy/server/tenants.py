"""One tenant's engine and routes. Nothing behind them is shared with another tenant's."""

import asyncio
import contextlib
import os
from functools import partial

from aiohttp import web

from reviewer_proxy.clients.backends import Upstreams
from reviewer_proxy.config.settings import Config, McpServerConfig
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.generate import Briefings, Generator
from reviewer_proxy.engine.history_receipts import HistoryReceipts
from reviewer_proxy.server.routes.hooks import HookRoute
from reviewer_proxy.server.routes.litellm import LiteLlmRoute
from reviewer_proxy.server.routes.mcp.bridge import Bridge
from reviewer_proxy.server.routes.mcp.proxy import McpProxy
from reviewer_proxy.server.routes.mcp.remote import Remote
from reviewer_proxy.server.routes.mcp.stdio import StdioLink
from reviewer_proxy.server.routes.models.history import ResponseHistoryCache
from reviewer_proxy.server.routes.models.proxy import ModelProxy
from reviewer_proxy.server.routes.review_api import ReviewRoutes
from reviewer_proxy.server.routes.tools import ToolProxy
from reviewer_proxy.telemetry.logs import EventLog
from reviewer_proxy.telemetry.metrics import Metrics

_BASIC_ENVIRONMENT = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")


class Tenant:
    """Holds what must outlast a change of config: conversations' state, and MCP processes."""

    def __init__(self, name: str, config: Config, metrics: Metrics) -> None:
        hooks = EventLog(config.log, name).observe, partial(metrics.observe, name)
        self.engine = engine = Engine(config.with_store(config.store.of(name)), hooks)
        self._generator = Generator(engine, HistoryReceipts(engine), Briefings(engine))
        self._histories = ResponseHistoryCache(engine.store)
        self._mcp = McpProxy(engine.sessions)
        engine.forgetters.append(self._histories.forget)

    def routes(
        self, config: Config, upstreams: Upstreams, retiring: contextlib.AsyncExitStack
    ) -> list[web.RouteDef]:
        """What the last config needed and this one does not is left to `retiring` to close."""
        engine = self.engine
        backends, keep_bytes = upstreams.backends, config.server.max_result_bytes
        bridges = self._bridges()
        servers: dict[str, Remote | Bridge] = {}
        for name, settings in config.mcp.items():
            if settings.url:
                remote = Remote(upstreams.mcp_servers[name], settings, engine, keep_bytes)
                if isinstance(earlier := self._mcp.servers.get(name), Remote):
                    remote.succeed(earlier)
                servers[name] = remote
            elif name in bridges and bridges[name].settings == settings:
                servers[name] = bridges.pop(name)
            else:
                servers[name] = self._open_bridge(name, settings, keep_bytes)
        for bridge in bridges.values():
            retiring.push_async_callback(bridge.aclose)
        self._mcp.servers = servers
        return [
            *ToolProxy(backends, engine, keep_bytes).routes(),
            *ModelProxy(
                upstreams.providers, config.models, self._generator, self._histories
            ).routes(),
            *ReviewRoutes(engine, backends).routes(),
            *self._mcp.routes(),
            *HookRoute(engine).routes(),
            *LiteLlmRoute(engine).routes(),
        ]

    def wind_down(self) -> None:
        self._mcp.wind_down()
        self.engine.approvals.stop_holding()

    async def aclose(self) -> None:
        await asyncio.gather(*(bridge.aclose() for bridge in self._bridges().values()))
        await self.engine.finish_work()

    def _bridges(self) -> dict[str, Bridge]:
        return {name: each for name, each in self._mcp.servers.items() if isinstance(each, Bridge)}

    def _open_bridge(self, name: str, settings: McpServerConfig, keep_bytes: int) -> Bridge:
        assert settings.command
        # Not the whole environment: that holds the reviewer's key, and other servers'.
        passed = (*_BASIC_ENVIRONMENT, *settings.pass_env)
        environment = {key: os.environ[key] for key in passed if key in os.environ} | settings.env
        link = partial(
            StdioLink, name, settings.command, environment, settings, self.engine, keep_bytes
        )
        return Bridge(settings, link, self.engine.chores)
