"""One tenant's doors. Nothing behind them is shared with another tenant's."""

import asyncio
import contextlib
import os
from functools import partial

from aiohttp import web

from reviewer_proxy.clients.backends import Upstreams
from reviewer_proxy.config.settings import Config, McpServerConfig
from reviewer_proxy.core.background import Background
from reviewer_proxy.engine.engine import Adviser
from reviewer_proxy.engine.execute import Executor
from reviewer_proxy.engine.generate import Briefings, Generator
from reviewer_proxy.engine.history import HistoryReceipts
from reviewer_proxy.server.routes.hooks import HookRoute
from reviewer_proxy.server.routes.mcp.bridge import Bridge
from reviewer_proxy.server.routes.mcp.proxy import McpProxy
from reviewer_proxy.server.routes.mcp.remote import Remote
from reviewer_proxy.server.routes.mcp.stdio import StdioLink
from reviewer_proxy.server.routes.models.history import ResponseHistoryCache
from reviewer_proxy.server.routes.models.proxy import ModelProxy
from reviewer_proxy.server.routes.review_api import ExecuteApi, ReviewApi
from reviewer_proxy.server.routes.tools import ToolProxy

_BASIC_ENVIRONMENT = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")


class Doors:
    """Holds what must outlast a change of config: conversations' state, and MCP processes."""

    def __init__(self, adviser: Adviser, chores: Background) -> None:
        self._adviser = adviser
        self._chores = chores
        self._executor = Executor(adviser)
        self._generator = Generator(adviser, HistoryReceipts(adviser), Briefings(adviser.reviewers))
        self._chains = ResponseHistoryCache(adviser.store)
        self._mcp = McpProxy(adviser.sessions)
        adviser.reviewers.forgetters.append(self._chains.forget)

    def routes(
        self, config: Config, upstreams: Upstreams, retiring: contextlib.AsyncExitStack
    ) -> list[web.RouteDef]:
        """What the last config needed and this one does not is left to `retiring` to close."""
        adviser, executor, sessions = self._adviser, self._executor, self._adviser.sessions
        backends, keep_bytes = upstreams.backends, config.server.max_result_bytes
        bridges = self._bridges()
        servers: dict[str, Remote | Bridge] = {}
        for name, settings in config.mcp.items():
            if settings.url:
                remote = Remote(upstreams.mcp_servers[name], settings, executor, keep_bytes)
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
            *ToolProxy(backends, sessions, executor, keep_bytes).routes(),
            *ModelProxy(upstreams.providers, config.models, self._generator, self._chains).routes(),
            *ReviewApi(sessions, adviser, frozenset(backends)).routes(),
            *ExecuteApi(backends, sessions, executor).routes(),
            *self._mcp.routes(),
            *HookRoute(adviser).routes(),
        ]

    def wind_down(self) -> None:
        self._mcp.wind_down()
        self._adviser.people.stop_holding()

    async def aclose(self) -> None:
        await asyncio.gather(*(bridge.aclose() for bridge in self._bridges().values()))

    def _bridges(self) -> dict[str, Bridge]:
        return {name: each for name, each in self._mcp.servers.items() if isinstance(each, Bridge)}

    def _open_bridge(self, name: str, settings: McpServerConfig, keep_bytes: int) -> Bridge:
        assert settings.command
        # Not the whole environment: that holds the reviewer's key, and other servers'.
        passed = (*_BASIC_ENVIRONMENT, *settings.pass_env)
        environment = {key: os.environ[key] for key in passed if key in os.environ} | settings.env
        link = partial(
            StdioLink, name, settings.command, environment, settings, self._executor, keep_bytes
        )
        return Bridge(settings, link, self._chores)
