"""One tenant's doors. Nothing behind them is shared with another tenant's."""

import asyncio
import contextlib
import os
from functools import partial

from aiohttp import web

from reviewer_proxy.app.upstreams import Upstreams
from reviewer_proxy.config.model import Config, McpServer
from reviewer_proxy.doors.execute_api import ExecuteApi
from reviewer_proxy.doors.hooks import HookDoor
from reviewer_proxy.doors.mcp import McpDoor
from reviewer_proxy.doors.mcp_bridge import Bridge
from reviewer_proxy.doors.mcp_remote import Remote
from reviewer_proxy.doors.mcp_stdio import StdioLink
from reviewer_proxy.doors.model_chains import Chains
from reviewer_proxy.doors.models import ModelDoor
from reviewer_proxy.doors.review_api import ReviewApi
from reviewer_proxy.doors.tools import ToolDoor
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.background import Background
from reviewer_proxy.flows.briefing import Briefings
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.flows.generate import Generator
from reviewer_proxy.flows.hindsight import Hindsight

_BASIC_ENVIRONMENT = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")


class Doors:
    """Holds what must outlast a change of config: conversations' state, and MCP processes."""

    def __init__(self, adviser: Adviser, chores: Background) -> None:
        self._adviser = adviser
        self._chores = chores
        self._executor = Executor(adviser)
        self._generator = Generator(adviser, Hindsight(adviser), Briefings(adviser.reviewers))
        self._chains = Chains(adviser.store)
        self._mcp = McpDoor(adviser.sessions)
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
            *ToolDoor(backends, sessions, executor, keep_bytes).routes(),
            *ModelDoor(upstreams.providers, config.models, self._generator, self._chains).routes(),
            *ReviewApi(sessions, adviser, frozenset(backends)).routes(),
            *ExecuteApi(backends, sessions, executor).routes(),
            *self._mcp.routes(),
            *HookDoor(adviser).routes(),
        ]

    def wind_down(self) -> None:
        self._mcp.wind_down()
        self._adviser.people.stop_holding()

    async def aclose(self) -> None:
        await asyncio.gather(*(bridge.aclose() for bridge in self._bridges().values()))

    def _bridges(self) -> dict[str, Bridge]:
        return {name: each for name, each in self._mcp.servers.items() if isinstance(each, Bridge)}

    def _open_bridge(self, name: str, settings: McpServer, keep_bytes: int) -> Bridge:
        assert settings.command
        # Not the whole environment: that holds the reviewer's key, and other servers'.
        passed = (*_BASIC_ENVIRONMENT, *settings.pass_env)
        environment = {key: os.environ[key] for key in passed if key in os.environ} | settings.env
        link = partial(
            StdioLink, name, settings.command, environment, settings, self._executor, keep_bytes
        )
        return Bridge(settings, link, self._chores)
