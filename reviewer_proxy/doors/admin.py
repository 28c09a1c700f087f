"""The admin port: metrics, records, labels, outcomes and erasure."""

from typing import Annotated

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reviewer_proxy.domain.errors import BadInput, Unavailable
from reviewer_proxy.domain.record import Label, Source
from reviewer_proxy.doors.requests import read_json
from reviewer_proxy.doors.responses import json_response
from reviewer_proxy.flows.reviewing import Reviewers
from reviewer_proxy.store.documents import review_fields
from reviewer_proxy.store.records import Record, Store
from reviewer_proxy.telemetry.figure_gauges import figure_gauges
from reviewer_proxy.telemetry.metrics import Metrics


class _LabelBody(msgspec.Struct, forbid_unknown_fields=True):
    review_id: str
    correct: bool
    candidate: int | None = None
    source: Source = "human"
    weight: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 1.0
    note: str = ""


class _OutcomeBody(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    passed: bool | None = None
    feedback: Annotated[str, msgspec.Meta(max_length=10_000)] = ""
    user: str | None = None


class AdminApi(msgspec.Struct, frozen=True):
    store: Store
    metrics: Metrics
    reviewers: Reviewers

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/metrics", self.scrape),
            web.get("/v1/reviews/{id}", self.show),
            web.post("/v1/labels", self.label),
            web.post("/v1/outcomes", self.outcome),
            web.delete("/v1/users/{user:.+}", self.erase),
        ]

    async def scrape(self, request: web.Request) -> web.Response:
        try:
            reports = await self.store.reports()
        except Unavailable:
            reports = []  # The counters matter most just when the store is down.
        body = generate_latest(self.metrics.registry) + generate_latest(figure_gauges(reports))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def show(self, request: web.Request) -> web.Response:
        record = await self._find(request.match_info["id"])
        fields = review_fields(record.review)
        del fields["mark"]
        verdict = fields.pop("verdict")
        return json_response(
            fields
            | (msgspec.structs.asdict(verdict) if verdict else {"decision": "pending"})
            | {
                "results": record.results,
                "labels": record.labels,
                "messages": record.messages and msgspec.Raw(record.messages),
                "tools": record.tools and msgspec.Raw(record.tools),
            }
        )

    async def label(self, request: web.Request) -> web.Response:
        body = await read_json(request, _LabelBody)
        count = len((await self._find(body.review_id)).review.drafts)
        candidate = 0 if body.candidate is None and count == 1 else body.candidate
        if candidate is None or not 0 <= candidate < count:
            raise BadInput(f"this review has {count} candidates; give an index in `candidate`")
        label = Label(body.review_id, candidate, body.source, body.correct, body.weight, body.note)
        self.store.add_label(label)
        await self.store.sync()
        return json_response(label)

    async def outcome(self, request: web.Request) -> web.Response:
        body = await read_json(request, _OutcomeBody)
        if body.passed is None and not body.feedback:
            raise BadInput("an outcome needs `passed`, `feedback` or both")
        if not (await self.store.session(body.session)).reviews:
            raise web.HTTPNotFound(text="There is no review in that session.")
        self.store.add_outcome(body.session, body.user, body.passed, body.feedback)
        await self.store.sync()
        return json_response(body)

    async def erase(self, request: web.Request) -> web.Response:
        erased = await self.store.erase(request.match_info["user"])
        await self.reviewers.refresh(self.store.shelf)
        return json_response(erased._asdict())

    async def _find(self, review_id: str) -> Record:
        if record := await self.store.record(review_id):
            return record
        raise web.HTTPNotFound(text="There is no review with that id.")
