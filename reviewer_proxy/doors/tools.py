"""`/tools/NAME/...`: reviews any HTTP request, and relays it unchanged if it is approved."""

import time
from collections.abc import Mapping

import msgspec
from aiohttp import web

from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.doors.relay import Relay
from reviewer_proxy.doors.requests import read_bytes, read_session
from reviewer_proxy.doors.responses import rejection
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.upstream.backends import Backend
from reviewer_proxy.wire.http_call import HttpRequest, read_call


class ToolDoor(msgspec.Struct, frozen=True):
    backends: Mapping[str, Backend]
    sessions: Sessions
    executor: Executor
    max_result_bytes: int

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/tools/{rest:[\s\S]*}", self.handle)]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if not request.raw_path.isascii():
            raise BadInput("the URL must be percent-encoded")
        url = request.rel_url
        name, slash, rest = url.raw_path.removeprefix("/tools/").partition("/")
        backend = find_backend(self.backends, name)
        body = await read_bytes(request)
        received = time.perf_counter()
        outgoing = HttpRequest(
            request.method, slash + rest, url.raw_query_string, request.headers, body
        )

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
            backend=name,
            drafts=(Draft((call,)),),
            catalogue=catalogue,
            session=session,
            received=received,
        )
        relay = Relay(request, outgoing, backend, self.max_result_bytes if session else 0)
        review = await self.executor.execute(proposal, relay.send)
        return rejection(review) if relay.response is None else relay.response


def find_backend(backends: Mapping[str, Backend], name: str) -> Backend:
    if name not in backends:
        known = ", ".join(backends) or "none"
        raise web.HTTPNotFound(text=f"There is no backend of that name. Configured: {known}.")
    return backends[name]
