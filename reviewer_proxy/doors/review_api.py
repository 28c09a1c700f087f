"""`POST /v1/review` and `PUT /v1/sessions/ID`."""

import time

import msgspec
from aiohttp import web

from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.record import Door
from reviewer_proxy.doors.requests import (
    join_session,
    read_json,
    read_plain_bytes,
    read_session,
    read_user,
    refuse_other_upstreams,
    session_id,
)
from reviewer_proxy.doors.responses import answer, json_response
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER
from reviewer_proxy.wire.chat import ConversationBody, ReviewBody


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
        transcript, catalogue = body.transcript(), body.catalogue()
        if transcript is None and catalogue is None:
            raise BadInput("the request needs messages, tools or both")
        session = await join_session(request, self.sessions, named)
        await self.sessions.supply(session, transcript, catalogue)
        return json_response({"id": named})


async def propose(
    request: web.Request, body: ReviewBody, door: Door, sessions: Sessions
) -> Proposal:
    received = time.perf_counter()
    session = await read_session(request, sessions)
    return Proposal(
        door=door,
        backend=body.backend,
        drafts=tuple(candidate.as_draft() for candidate in body.proposed()),
        catalogue=body.catalogue() or (session.catalogue if session else NO_CATALOGUE),
        session=session,
        user=read_user(request),
        transcript=body.transcript(),
        received=received,
    )
