"""The pages for the overview, reviews, held calls, the audit log and bundles."""

from collections.abc import Iterable

import sqlalchemy as sa
from aiohttp import web

from reviewer_proxy.admin import shapes
from reviewer_proxy.admin.console.formats import charts
from reviewer_proxy.admin.console.page import ROOT, Page, redirect
from reviewer_proxy.admin.queries import judgements
from reviewer_proxy.admin.queries.overview import Scope
from reviewer_proxy.admin.queries.search import Search
from reviewer_proxy.admin.queries.timeline import rejections_before, timeline_of
from reviewer_proxy.admin.service import FOLLOWING
from reviewer_proxy.core.approvals import ApprovalRequest
from reviewer_proxy.core.errors import Conflict
from reviewer_proxy.core.record import Review
from reviewer_proxy.prompting.memories import lessons_in
from reviewer_proxy.store.reading import records_named
from reviewer_proxy.web.responses import json_response

_HELD_SHOWN = 50


async def overview(page: Page) -> web.Response:
    if page.service.operator.role == "annotator":
        return redirect(f"{ROOT}/annotation")
    found = await page.service.overview(page.query(Scope))
    return await page.show("overview", overview=found, charts=charts(found))


async def search(page: Page) -> web.Response:
    asked = page.query(Search)
    return await page.show("reviews", asked=asked, page=await page.service.search(asked))


async def review(page: Page) -> web.Response:
    service, review_id = page.service, page.part("id")
    service.operator.need("inspect")
    timeline = await service.store.transact(timeline_of, review_id, FOLLOWING)
    reviews = {record.review.id: record.review for record in timeline.records}
    used = {lesson for each in reviews.values() for lesson in each.lessons}
    learned = service.engine.pipeline.bundle.learned
    files = {path: text for path, text in learned.items() if any(name in path for name in used)}
    return await page.show(
        "review",
        focus=reviews[review_id],
        timeline=timeline,
        rejections=await service.store.transact(rejections_before, reviews[review_id]),
        requests=await service.store.transact(_requests, reviews.values()),
        version=judgements.version,
        lessons={each.id: each.text for each in lessons_in(files)},
    )


async def record(page: Page) -> web.Response:
    found = await page.service.record(page.part("id"))
    return json_response(found, headers={"X-Content-Type-Options": "nosniff"})


async def label(page: Page) -> web.Response:
    await page.service.label(await page.form(shapes.NewLabel))
    return page.back()


async def link(page: Page) -> web.Response:
    await page.service.link(page.part("id"), await page.form(shapes.NewLink))
    return page.back(decided=True)


async def allow(page: Page) -> web.Response:
    await page.service.allow(page.part("id"), await page.form(shapes.NewAllowance))
    return page.back(decided=True)


async def revoke(page: Page) -> web.Response:
    await page.service.revoke(page.part("id"))
    return page.back(decided=True)


async def held(page: Page) -> web.Response:
    holds = (await page.service.holds())[:_HELD_SHOWN]
    return await page.show("held", waiting=await page.service.store.transact(_described, holds))


async def answer(page: Page) -> web.Response:
    await page.service.answer_hold(page.part("id"), await page.form(shapes.HoldAnswer))
    return page.back(decided=True)


async def audit(page: Page) -> web.Response:
    asked = page.query(shapes.Paging)
    return await page.show("audit", entries=await page.service.audit(asked), limit=asked.limit)


def _requests(
    connection: sa.Connection, reviews: Iterable[Review]
) -> dict[str, dict[int, list[ApprovalRequest]]]:
    wanted = (each for each in reviews if each.seals or each.question)
    return {each.id: judgements.requests_of(connection, each) for each in wanted}


def _described(
    connection: sa.Connection, holds: list[ApprovalRequest]
) -> list[tuple[ApprovalRequest, Review, ApprovalRequest | None]]:
    """Each with its review, and with any earlier decision on the same call."""
    by_review = {hold.review_id: hold for hold in holds}
    reviews = (record.review for record in records_named(connection, list(by_review)))
    return [(hold := by_review[e.id], e, judgements.last_answer(connection, hold)) for e in reviews]


async def listing(page: Page) -> web.Response:
    return await page.show("bundles", listing=await page.service.list_bundles())


async def bundle(page: Page, problem: str = "") -> web.Response:
    found, wanted = await page.service.bundle(page.part("version")), page.request.query.get("q", "")
    memories = {
        name: memory
        for name, memory in found.memories.items()
        if wanted.casefold() in f"{name} {memory.tools} {memory.text}".casefold()
    }
    shown = {"bundle": found, "memories": memories, "wanted": wanted, "problem": problem}
    return await page.show("bundle", 409 if problem else 200, **shown)


async def promote(page: Page) -> web.Response:
    try:
        moved = await page.service.promote(page.part("version"), await page.form(shapes.Promotion))
    except Conflict as error:
        return await bundle(page, str(error))
    return redirect(f"{ROOT}/bundles", decided=True, warnings=moved.warnings)


async def roll_back(page: Page) -> web.Response:
    await page.service.roll_back(await page.form(shapes.Rollback))
    return redirect(f"{ROOT}/bundles", decided=True)


async def retire(page: Page) -> web.Response:
    moved = await page.service.retire(page.part("id"))
    return redirect(f"{ROOT}/bundles/{moved.in_force}", decided=True, warnings=moved.warnings)


async def wiki(page: Page) -> web.Response:
    return await page.show("wiki", pages=await page.service.wiki())
