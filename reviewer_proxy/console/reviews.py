"""The overview, the reviews, held calls and the audit trail."""

from collections.abc import Iterable

import sqlalchemy as sa
from aiohttp import web

from reviewer_proxy.admin import shapes
from reviewer_proxy.admin.office import FOLLOWING
from reviewer_proxy.console.charts import charts
from reviewer_proxy.console.page import ROOT, Page, redirect
from reviewer_proxy.domain.people import ApprovalRequest
from reviewer_proxy.domain.record import Review
from reviewer_proxy.doors.responses import json_response
from reviewer_proxy.knowledge.lessons import lessons_in
from reviewer_proxy.oversight import judgements
from reviewer_proxy.oversight.overview import Scope
from reviewer_proxy.oversight.search import Search
from reviewer_proxy.oversight.trail import rejections_before, trail_of
from reviewer_proxy.store.reading import records_named

_HELD_SHOWN = 50


async def overview(page: Page) -> web.Response:
    if page.office.operator.role == "annotator":
        return redirect(f"{ROOT}/annotation")
    found = await page.office.overview(page.query(Scope))
    return await page.show("overview", overview=found, charts=charts(found))


async def search(page: Page) -> web.Response:
    asked = page.query(Search)
    return await page.show("reviews", asked=asked, page=await page.office.search(asked))


async def review(page: Page) -> web.Response:
    office, review_id = page.office, page.part("id")
    office.operator.need("inspect")
    trail = await office.store.transact(trail_of, review_id, FOLLOWING)
    reviews = {record.review.id: record.review for record in trail.records}
    used = {lesson for each in reviews.values() for lesson in each.lessons}
    learned = office.adviser.reviewers.current.bundle.learned
    files = {path: text for path, text in learned.items() if any(name in path for name in used)}
    return await page.show(
        "review",
        focus=reviews[review_id],
        trail=trail,
        rejections=await office.store.transact(rejections_before, reviews[review_id]),
        requests=await office.store.transact(_requests, reviews.values()),
        version=judgements.version,
        lessons={each.id: each.text for each in lessons_in(files)},
    )


async def record(page: Page) -> web.Response:
    found = await page.office.record(page.part("id"))
    return json_response(found, headers={"X-Content-Type-Options": "nosniff"})


async def label(page: Page) -> web.Response:
    await page.office.label(await page.form(shapes.NewLabel))
    return page.back()


async def link(page: Page) -> web.Response:
    await page.office.link(page.part("id"), await page.form(shapes.NewLink))
    return page.back(decided=True)


async def allow(page: Page) -> web.Response:
    await page.office.allow(page.part("id"), await page.form(shapes.NewAllowance))
    return page.back(decided=True)


async def revoke(page: Page) -> web.Response:
    await page.office.revoke(page.part("id"))
    return page.back(decided=True)


async def held(page: Page) -> web.Response:
    holds = (await page.office.holds())[:_HELD_SHOWN]
    return await page.show("held", waiting=await page.office.store.transact(_described, holds))


async def answer(page: Page) -> web.Response:
    await page.office.answer_hold(page.part("id"), await page.form(shapes.HoldAnswer))
    return page.back(decided=True)


async def audit(page: Page) -> web.Response:
    asked = page.query(shapes.Paging)
    return await page.show("audit", deeds=await page.office.audit(asked), limit=asked.limit)


def _requests(
    connection: sa.Connection, reviews: Iterable[Review]
) -> dict[str, dict[int, list[ApprovalRequest]]]:
    wanted = (each for each in reviews if each.seals or each.question)
    return {each.id: judgements.requests_of(connection, each) for each in wanted}


def _described(
    connection: sa.Connection, holds: list[ApprovalRequest]
) -> list[tuple[ApprovalRequest, Review, ApprovalRequest | None]]:
    """Each with its review, and with any earlier approval of the same call."""
    by_review = {hold.review_id: hold for hold in holds}
    reviews = (record.review for record in records_named(connection, list(by_review)))
    return [(hold := by_review[e.id], e, judgements.last_run(connection, hold)) for e in reviews]
