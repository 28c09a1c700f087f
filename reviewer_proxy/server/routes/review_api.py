"""The review API: a verdict alone or with a run, a client's own results, and sessions."""

from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from reviewer_proxy.api.base import CallResult
from reviewer_proxy.clients.backends import REVIEW_ID_HEADER, SESSION_HEADER, Backend, BackendError
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import NOT_SENT, Outcome
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.results import Release
from reviewer_proxy.protocols.http.calls import HttpRequest, prepare
from reviewer_proxy.protocols.review_api import ConversationBody, ReviewBody
from reviewer_proxy.server.routes.http_watcher import HttpWatcher
from reviewer_proxy.web.requests import (
    find_backend,
    read_json,
    read_plain_bytes,
    read_user,
    refuse_other_upstreams,
)
from reviewer_proxy.web.responses import answer, json_response, rejection

_ANSWER = ("id", "decision", "risk", "feedback", "choice")


class ReviewRoutes(msgspec.Struct, frozen=True):
    engine: Engine
    backends: Mapping[str, Backend]

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/review", self.review),
            web.post("/v1/reviews/{id}/results", self.add_result),
            web.put("/v1/sessions/{id}", self.supply),
            web.post("/v1/execute", self.execute),
        ]

    async def review(self, request: web.Request) -> web.Response:
        body = ReviewBody.read(await read_plain_bytes(request))
        if body.backend in self.backends:
            refuse_other_upstreams(request, body.backend)
        result = await self.engine.review_body(body, *_whose(request))
        fields = {name: getattr(result, name) for name in _ANSWER}
        return json_response(fields, headers={REVIEW_ID_HEADER: result.id})

    async def add_result(self, request: web.Request) -> web.Response:
        review_id, result = request.match_info["id"], await read_json(request, CallResult)
        await self.engine.add_result(review_id, result, *_whose(request))
        return json_response({"id": review_id})

    async def supply(self, request: web.Request) -> web.Response:
        named = request.match_info["id"]
        body = await read_json(request, ConversationBody)
        transcript, toolset = body.transcript(), body.toolset()
        if transcript is None and toolset is None:
            raise BadInput("the request needs messages, tools or both")
        session = await self.engine.sessions.join(named, read_user(request))
        await self.engine.sessions.supply(session, transcript, toolset)
        return json_response({"id": named})

    async def execute(self, request: web.Request) -> web.Response:
        body = ReviewBody.read(await read_plain_bytes(request))
        if not body.backend and len(self.backends) != 1:
            raise BadInput(f"say in `backend` where to run it: {', '.join(self.backends) or '?'}")
        backend = find_backend(request, self.backends, body.backend or next(iter(self.backends)))
        limit = request.client_max_size

        named = await self.engine.request_for(body, "execute", *_whose(request))
        prepared = [
            [prepare(call, backend.api, request.headers, limit) for call in draft.calls]
            for draft in named.drafts
        ]
        asked = msgspec.structs.replace(
            named,
            backend=backend.name,
            needs_approval=backend.requires_approval,
            toolset=backend.api.toolset if backend.api else named.toolset,
            drafts=tuple(
                Draft(tuple(call for call, _ in calls), draft.content)
                for draft, calls in zip(named.drafts, prepared, strict=True)
            ),
        )
        ids = [[call.id for call in candidate.calls] for candidate in body.proposed()]
        results = []

        async def send(release: Release) -> Outcome:
            call, outgoing = prepared[release.draft][release.position]
            outcome, result = await _run(backend, call, outgoing, release.review_id, limit)
            if receipt := release.check.text_for(outcome):
                result["receipt"] = receipt
            call_id = ids[release.draft][release.position]
            results.append({"tool_call_id": call_id, "name": call.name} | result)
            return outcome

        review = await self.engine.submit(asked, send)
        if review.released is None and review.drafts:
            return rejection(review)
        fields = answer(review) | {"results": results}
        return json_response(fields, headers={REVIEW_ID_HEADER: review.id})


def _whose(request: web.Request) -> tuple[str | None, str | None]:
    return request.headers.get(SESSION_HEADER), read_user(request)


async def _run(
    backend: Backend, call: Call, request: HttpRequest | None, review_id: str, limit: int
) -> tuple[Outcome, dict[str, Any]]:
    try:
        if request is None:  # Only shadow mode releases such a call.
            raise BackendError(f"The call cannot be sent: {call.fault}.", 400, NOT_SENT)
        outcome = await _fetch(backend, request, review_id, limit)
    except BackendError as error:
        return error.outcome, {"status": error.status, "content": str(error)}
    unread = f"The call ran, but its result is not text of at most {limit} bytes."
    content = unread if outcome.text is None else outcome.text
    return outcome, {"status": outcome.status, "content": content}


async def _fetch(backend: Backend, request: HttpRequest, review_id: str, limit: int) -> Outcome:
    async with await backend.send(request, review_id) as response:
        watcher = HttpWatcher(response, limit=limit)
        try:
            async for piece in response.content.iter_any():
                watcher.add(piece)
                if response.content.total_bytes > limit:
                    watcher.discard()
                    break
        except aiohttp.ClientError as error:
            raise backend.broke_off(error) from None
        return watcher.outcome()
