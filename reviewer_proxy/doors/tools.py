"""`/tools/NAME/...`: reviews any HTTP request, and relays it unchanged if it is approved."""

import time
from collections.abc import Mapping

import aiohttp
import msgspec
from aiohttp import web

from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.doors.relay import Relay
from reviewer_proxy.doors.requests import read_session, read_target, read_user
from reviewer_proxy.doors.responses import rejection
from reviewer_proxy.doors.tool_result import ToolResult
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.flows.watch import Watch
from reviewer_proxy.upstream.backends import Backend
from reviewer_proxy.upstream.results import in_readable_encodings
from reviewer_proxy.wire.http_call import read_call


class ToolDoor(msgspec.Struct, frozen=True):
    backends: Mapping[str, Backend]
    sessions: Sessions
    executor: Executor
    max_result_bytes: int

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/tools/{rest:[\s\S]*}", self.handle)]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        backend, outgoing = await read_target(request, "/tools/", self.backends)
        received = time.perf_counter()
        session = await read_session(request, self.sessions)
        if backend.api:
            catalogue = backend.api.catalogue
        elif session:
            # The agent's names for its tools need not be the backend's paths.
            catalogue = msgspec.structs.replace(session.catalogue, closed=False)
        else:
            catalogue = NO_CATALOGUE
        call = read_call(outgoing, backend.api, catalogue, request.client_max_size)
        proposal = Proposal(
            door="tools",
            backend=backend.name,
            needs_approval=backend.requires_approval,
            drafts=(Draft((call,)),),
            catalogue=catalogue,
            session=session,
            user=read_user(request),
            received=received,
        )
        if session or self.executor.monitor.checks(backend.name, call, catalogue):
            outgoing = in_readable_encodings(outgoing)

        def watcher(response: aiohttp.ClientResponse, watch: Watch | None) -> ToolResult:
            assert watch
            limit = self.max_result_bytes
            return ToolResult(response, limit, watch, in_body=backend.receipts_in_body)

        relay = Relay(request, outgoing, backend, watcher)
        review = await self.executor.execute(proposal, relay.send)
        return rejection(review) if relay.response is None else await relay.finish()
