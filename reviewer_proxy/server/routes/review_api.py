"""`POST /v1/review`, `POST /v1/execute` and `PUT /v1/sessions/ID`."""

import time
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from reviewer_proxy.clients.backends import REVIEW_ID_HEADER, Backend, BackendError
from reviewer_proxy.clients.results import ResultCopy
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import NOT_SENT, Outcome
from reviewer_proxy.core.record import Door
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.engine.engine import Adviser
from reviewer_proxy.engine.execute import Executor, Release
from reviewer_proxy.engine.request import ReviewRequest
from reviewer_proxy.engine.sessions import Sessions
from reviewer_proxy.protocols.http.calls import HttpRequest, prepare
from reviewer_proxy.protocols.review_api import ConversationBody, ReviewBody
from reviewer_proxy.web.requests import (
    find_backend,
    join_session,
    read_json,
    read_plain_bytes,
    read_session,
    read_user,
    refuse_other_upstreams,
    session_id,
)
from reviewer_proxy.web.responses import answer, json_response, rejection


class ReviewApi(msgspec.Struct, frozen=True):
    sessions: Sessions
    adviser: Adviser
    backends: frozenset[str]

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/review", self.review), web.put("/v1/sessions/{id}", self.supply)]

    async def review(self, request: web.Request) -> web.Response:
        body = ReviewBody.read(await read_plain_bytes(request))
        if body.backend and body.backend not in self.backends:
            raise BadInput("`backend` names none of the configured backends")
        if body.backend:
            refuse_other_upstreams(request, body.backend)
        review = await self.adviser.advise(await propose(request, body, "review", self.sessions))
        fields = answer(review) | ({} if body.candidates else {"choice": None})
        return json_response(fields, headers={REVIEW_ID_HEADER: review.id})

    async def supply(self, request: web.Request) -> web.Response:
        named = session_id(request.match_info["id"])
        body = await read_json(request, ConversationBody)
        transcript, toolset = body.transcript(), body.toolset()
        if transcript is None and toolset is None:
            raise BadInput("the request needs messages, tools or both")
        session = await join_session(request, self.sessions, named)
        await self.sessions.supply(session, transcript, toolset)
        return json_response({"id": named})


async def propose(
    request: web.Request, body: ReviewBody, door: Door, sessions: Sessions
) -> ReviewRequest:
    received = time.perf_counter()
    session = await read_session(request, sessions)
    return ReviewRequest(
        door=door,
        backend=body.backend,
        drafts=tuple(candidate.as_draft() for candidate in body.proposed()),
        toolset=body.toolset() or (session.toolset if session else NO_TOOLSET),
        session=session,
        user=read_user(request),
        transcript=body.transcript(),
        received=received,
    )


class ExecuteApi(msgspec.Struct, frozen=True):
    backends: Mapping[str, Backend]
    sessions: Sessions
    executor: Executor

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/execute", self.execute)]

    async def execute(self, request: web.Request) -> web.Response:
        body = ReviewBody.read(await read_plain_bytes(request))
        if not body.backend and len(self.backends) != 1:
            raise BadInput(f"say in `backend` where to run it: {', '.join(self.backends) or '?'}")
        backend = find_backend(request, self.backends, body.backend or next(iter(self.backends)))
        limit = request.client_max_size

        named = await propose(request, body, "execute", self.sessions)
        prepared = [
            [prepare(call, backend.api, request.headers, limit) for call in draft.calls]
            for draft in named.drafts
        ]
        proposal = msgspec.structs.replace(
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
            if receipt := release.watch.text_for(outcome):
                result["receipt"] = receipt
            call_id = ids[release.draft][release.position]
            results.append({"tool_call_id": call_id, "name": call.name} | result)
            return outcome

        review = await self.executor.execute(proposal, send)
        if review.released is None and review.drafts:
            return rejection(review)
        fields = answer(review) | {"results": results}
        return json_response(fields, headers={REVIEW_ID_HEADER: review.id})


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
        copy = ResultCopy(response, limit)
        try:
            async for piece in response.content.iter_any():
                copy.add(piece)
                if response.content.total_bytes > limit:
                    copy.discard()
                    break
        except aiohttp.ClientError as error:
            raise backend.broke_off(error) from None
        return copy.outcome()
