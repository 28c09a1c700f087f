"""`/models/NAME/...`: a provider's API, with tool calls held back until they are approved."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from aiohttp import web

from reviewer_proxy.clients.backends import Backend
from reviewer_proxy.config.settings import ModelProxyConfig
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.core.record import new_id
from reviewer_proxy.engine.generate import Blocked, Generator, ModelRequest, Settled
from reviewer_proxy.prompting.feedback import unavailable
from reviewer_proxy.protocols.http import paths
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.protocols.llm import routes
from reviewer_proxy.protocols.llm.exchange import BrokenReply, Ending, Exchange, Reply
from reviewer_proxy.protocols.llm.responses import ResponsesExchange
from reviewer_proxy.server.routes.models.client import ClientReply, ProviderError
from reviewer_proxy.server.routes.models.history import ResponseHistoryCache, without_our_ids
from reviewer_proxy.server.routes.models.provider import ProviderClient
from reviewer_proxy.server.routes.relay import Relay
from reviewer_proxy.web.requests import read_session, read_target, read_user
from reviewer_proxy.web.responses import status_of


class _Generated(NamedTuple):
    first: Reply | None
    endings: Sequence[Ending] = ()
    #: What the client has yet to get.
    rest: bytes = b""


class ModelProxy:
    def __init__(
        self,
        upstreams: Mapping[str, Backend],
        settings: Mapping[str, ModelProxyConfig],
        generator: Generator,
        histories: ResponseHistoryCache,
    ) -> None:
        self._upstreams = upstreams
        self._settings = settings
        self._generator = generator
        self._limits = {name: each.max_body_bytes for name, each in settings.items()}
        self._enforced = set(
            filter(generator.engine.pipeline.tool_policies.enforces_some_tool, settings)
        )
        self._histories = histories

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/models/{rest:[\s\S]*}", self.handle)]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            upstream, outgoing = await read_target(
                request, "/models/", self._upstreams, self._limits
            )
            if exchange := self._classify(upstream.name, outgoing):
                return await self._generate(request, upstream, outgoing, exchange)
            return await Relay(request, without_our_ids(outgoing), upstream).respond()
        except BadInput as error:
            status = status_of(error)
            # A shape that the SDKs of all three APIs can read.
            refusal = {"type": "error"} | Exchange.error(status, "refused", str(error))
            return web.json_response(refusal, status=status)

    def _classify(self, name: str, request: HttpRequest) -> Exchange | None:
        """None for a request to relay as it is."""
        if "websocket" in request.headers.get("Upgrade", "").lower():
            raise BadInput("reviewer-proxy cannot review a WebSocket; use HTTP")
        paths.refuse_escape(request.path)
        try:
            return routes.exchange_of(request, self._settings[name])
        except BadInput:
            if name in self._enforced:
                raise
            return None

    async def _generate(
        self, request: web.Request, upstream: Backend, outgoing: HttpRequest, exchange: Exchange
    ) -> web.StreamResponse:
        review_id, settings = new_id(), self._settings[upstream.name]
        client = ClientReply(request, exchange, review_id, settings.keep_alive)
        provider = ProviderClient(upstream, outgoing, exchange, client)
        enforced = upstream.name in self._enforced
        if isinstance(exchange, ResponsesExchange):
            await self._histories.recall(upstream.name, outgoing, exchange)
        try:
            session = await read_session(request, self._generator.engine.sessions)
            asked = self._generator.prepare(
                ModelRequest(
                    upstream.name,
                    exchange,
                    provider,
                    session,
                    review_id,
                    settings,
                    read_user(request),
                ),
                enforced=enforced,
            )
            if enforced:
                answer = await self._enforce(asked, provider, client)
            else:
                answer = await self._shadow(asked, provider)
        except (Blocked, ProviderError, BrokenReply, Unavailable) as error:
            return await _fail(client, error)
        finally:
            client.stop_keeping_alive()
        if isinstance(exchange, ResponsesExchange):
            owner = (session.user or session.id) if session else asked.user
            await self._histories.remember(upstream.name, outgoing, exchange, answer.endings, owner)
        return await client.finish(answer.rest, answer.first)

    async def _enforce(
        self, asked: ModelRequest, provider: ProviderClient, client: ClientReply
    ) -> _Generated:
        released = False
        try:
            first = await provider.first()
            settled = await self._generator.settle(asked, first)
            released = not any(ending.explanation for ending in settled.endings)
            rest = _rest(asked.exchange, first, settled, client.streams)
            return _Generated(first, settled.endings, rest)
        finally:
            if not released and provider.missing_answers():
                await asyncio.shield(provider.send_missing_answers())

    async def _shadow(self, asked: ModelRequest, provider: ProviderClient) -> _Generated:
        if first := await provider.relay_and_read():
            with contextlib.suppress(BrokenReply):
                return _Generated(first, (await self._generator.settle(asked, first)).endings)
        return _Generated(first)


def _rest(exchange: Exchange, first: Reply, settled: Settled, streams: bool) -> bytes:
    endings, usage, untouched = settled
    if untouched:
        return first.raw or b""
    if not streams:
        return msgspec.json.encode(exchange.whole(first, endings, usage))
    prefaces = b"".join(ending.attempt.preface for ending in endings if not ending.explanation)
    return prefaces + exchange.tail(first, endings, usage)


async def _fail(client: ClientReply, error: Exception) -> web.StreamResponse:
    match error:
        case ProviderError():
            return await client.pass_on(error)
        case Blocked():
            return await client.refuse(error.status, error.code, str(error))
        case Unavailable():
            return await client.refuse(
                503, "store_unavailable", unavailable("", str(error)).feedback
            )
    return await client.refuse(502, "bad_reply", f"The request or reply cannot be read: {error}.")
