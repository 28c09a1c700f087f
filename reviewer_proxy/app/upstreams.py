"""The backends, providers and MCP servers that a config names."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp

from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.upstream.backends import Backend, load_api, open_client


class Upstreams(NamedTuple):
    backends: dict[str, Backend]
    providers: dict[str, Backend]
    mcp_servers: dict[str, Backend]

    @property
    def catalogues(self) -> dict[str, Catalogue]:
        """Of the backends that have a document."""
        return {name: each.api.catalogue for name, each in self.backends.items() if each.api}


@contextlib.asynccontextmanager
async def open_upstreams(config: Config) -> AsyncIterator[Upstreams]:
    async with open_client() as client:
        yield await load_upstreams(config, client)


async def load_upstreams(config: Config, client: aiohttp.ClientSession) -> Upstreams:
    backends = {}
    for name, settings in config.tools.items():
        api = await load_api(settings.openapi, client) if settings.openapi else None
        backends[name] = Backend(name, settings, api, client)
    return Upstreams(
        backends,
        {name: Backend(name, each, None, client) for name, each in config.models.items()},
        {name: Backend(name, each, None, client) for name, each in config.mcp.items() if each.url},
    )
