"""`/models/NAME/...`: a provider's API, with tool calls held back until they are approved."""

import asyncio
import contextlib
import hashlib
from collections.abc import Mapping

import msgspec
from aiohttp import web
from cachetools import LRUCache

from reviewer_proxy.config import model
from reviewer_proxy.domain.errors import BadInput, TooLarge, Unavailable
from reviewer_proxy.domain.record import new_review_id
from reviewer_proxy.doors.model_client import ClientReply, ProviderError
from reviewer_proxy.doors.model_upstream import ProviderTalk
from reviewer_proxy.doors.relay import Relay
from reviewer_proxy.doors.requests import read_session, read_target
from reviewer_proxy.flows.generate import Generation, Generator, Withheld
from reviewer_proxy.flows.session import Session
from reviewer_proxy.knowledge.feedback import unavailable
from reviewer_proxy.upstream.backends import Backend
from reviewer_proxy.wire import bodies
from reviewer_proxy.wire.http_call import HttpRequest
from reviewer_proxy.wire.models import routes
from reviewer_proxy.wire.models.chat import ChatExchange
from reviewer_proxy.wire.models.exchange import BrokenReply, Ending, Exchange, Reply, reading
from reviewer_proxy.wire.models.history import History
from reviewer_proxy.wire.models.responses import ResponsesExchange

_CHAIN_CACHE_BYTES = 64 * 2**20
_CREDENTIALS = ("Authorization", "api-key", "x-api-key")


class ModelDoor:
    def __init__(
        self,
        upstreams: Mapping[str, Backend],
        settings: Mapping[str, model.ModelUpstream],
        generator: Generator,
    ) -> None:
        self._upstreams = upstreams
        self._settings = settings
        self._generator = generator
        #: By caller and response id: the history that a provider keeps for its client.
        self._chains: LRUCache[bytes, History] = LRUCache(
            _CHAIN_CACHE_BYTES, lambda each: len(each.encoded) + 1024
        )

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/models/{rest:[\s\S]*}", self.handle)]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            return await self._route(request)
        except BadInput as error:
            status = 413 if isinstance(error, TooLarge) else 400
            # A shape that the SDKs of all three APIs can read.
            refusal = {"type": "error"} | ChatExchange.error(status, "refused", str(error))
            return web.json_response(refusal, status=status)

    async def _route(self, request: web.Request) -> web.StreamResponse:
        limits = {name: each.max_body_bytes for name, each in self._settings.items()}
        upstream, outgoing = await read_target(request, "/models/", self._upstreams, limits)
        settings = self._settings[upstream.name]
        enforced = self._generator.adviser.handlings.enforces_some_tool(upstream.name)
        if "Upgrade" in request.headers and "websocket" in request.headers["Upgrade"].lower():
            raise BadInput("reviewer-proxy cannot review a WebSocket; use HTTP")

        route = routes.route_of(outgoing.path)
        try:
            exchange = _exchange(outgoing, route, settings)
        except BadInput:
            if enforced:
                raise
            exchange = None
        if exchange:
            return await self._generate(request, upstream, outgoing, exchange, enforced)
        if route.endswith(("/responses/compact", "/responses/input_tokens")):
            with contextlib.suppress(BadInput):  # They may hold ids that only the proxy knows.
                body = ResponsesExchange(outgoing.body).body
                outgoing = msgspec.structs.replace(outgoing, body=body)
        relay = Relay(request, outgoing, upstream, keep_bytes=0)
        await relay.send("")
        assert relay.response is not None
        return relay.response

    async def _generate(
        self,
        request: web.Request,
        upstream: Backend,
        outgoing: HttpRequest,
        exchange: Exchange,
        enforced: bool,
    ) -> web.StreamResponse:
        review_id = new_review_id()
        client = ClientReply(request, exchange, review_id, self._settings[upstream.name].keep_alive)
        talk = ProviderTalk(upstream, outgoing, exchange, client)
        released = False
        try:
            session = await self._session(request, enforced)
            if isinstance(exchange, ResponsesExchange) and exchange.parent:
                key = _chain_key(request, exchange.parent)
                exchange.earlier = self._chains.get(key, exchange.earlier)
            generation = Generation(upstream.name, exchange, talk, session, review_id)
            if not enforced:
                released = True
                return await self._shadow(request, generation, talk, client)
            first = await talk.first()
            endings, usage, untouched = await self._generator.settle(generation, first)
            released = not any(ending.explanation for ending in endings)
            self._remember(request, exchange, endings)
        except (Withheld, ProviderError, BrokenReply, Unavailable) as error:
            failure: Exception | None = error
        else:
            failure = None
        finally:
            try:
                if not released and talk.loose_ends():
                    await asyncio.shield(talk.answer_loose_ends())
            finally:
                client.stop_keeping_alive()

        if failure:
            return await _fail(client, failure)
        if untouched:
            return await client.finish(first.raw or b"", first)
        if client.streams:
            prefaces = b"".join(e.attempt.preface for e in endings if not e.explanation)
            return await client.finish(prefaces + exchange.tail(first, endings, usage), first)
        return await client.finish(
            msgspec.json.encode(exchange.whole(first, endings, usage)), first
        )

    async def _shadow(
        self, request: web.Request, generation: Generation, talk: ProviderTalk, client: ClientReply
    ) -> web.StreamResponse:
        first: Reply | None = await talk.relay_and_read()
        if first:
            with contextlib.suppress(BrokenReply):
                settled = await self._generator.settle(generation, first)
                self._remember(request, generation.exchange, settled.endings)
        return await client.finish(b"", first)

    async def _session(self, request: web.Request, enforced: bool) -> Session | None:
        with contextlib.suppress(*(() if enforced else (Unavailable,))):
            return await read_session(request, self._generator.adviser.sessions)
        return None

    def _remember(self, request: web.Request, exchange: Exchange, endings: list[Ending]) -> None:
        if (
            isinstance(exchange, ResponsesExchange)
            and endings
            and exchange.get("store") is not False
        ):
            with contextlib.suppress(BrokenReply), reading():
                chained_from, earlier = exchange.afterwards(endings[0])
                self._chains[_chain_key(request, chained_from)] = earlier


def _exchange(request: HttpRequest, route: str, settings: model.ModelUpstream) -> Exchange | None:
    """None for a route that generates nothing. Raises for one whose calls cannot be held."""
    api = routes.api_of(request.method, route)
    if api is None:
        if routes.may_relay(request.method, route, settings.relay):
            return None
        raise BadInput(
            "reviewer-proxy refuses this route, because a tool call could come back through it "
            "unreviewed. If none can, list it under `relay` in this model's settings"
        )
    encoding = request.headers.get("Content-Encoding", "")
    exchange = api(bodies.decompress(request.body, encoding, settings.max_body_bytes))
    if reason := exchange.refusal():
        raise BadInput(f"reviewer-proxy refuses this request: {reason}")
    return exchange


def _chain_key(request: web.Request, parent: str) -> bytes:
    """Whoever holds the same key at the same provider could read that history there too."""
    caller = [request.headers.get(name) for name in _CREDENTIALS]
    return hashlib.sha256(ascii([request.path, parent, caller]).encode()).digest()


async def _fail(client: ClientReply, error: Exception) -> web.StreamResponse:
    match error:
        case ProviderError():
            return await client.pass_on(error)
        case Withheld():
            return await client.refuse(error.status, error.code, str(error))
        case Unavailable():
            return await client.refuse(
                503, "store_unavailable", unavailable("", str(error)).feedback
            )
    return await client.refuse(502, "bad_reply", f"The request or reply cannot be read: {error}.")
