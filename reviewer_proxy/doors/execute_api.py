"""`POST /v1/execute`: reviews candidate calls, and runs the winner at a backend."""

from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.outcome import NOT_SENT, Outcome
from reviewer_proxy.doors.requests import find_backend, read_plain_bytes
from reviewer_proxy.doors.responses import answer, json_response, rejection
from reviewer_proxy.doors.review_api import propose
from reviewer_proxy.flows.execute import Executor, Release
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER, Backend, BackendError
from reviewer_proxy.upstream.results import ResultCopy
from reviewer_proxy.wire.chat import ReviewBody
from reviewer_proxy.wire.http_call import HttpRequest
from reviewer_proxy.wire.http_request import prepare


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
            catalogue=backend.api.catalogue if backend.api else named.catalogue,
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
