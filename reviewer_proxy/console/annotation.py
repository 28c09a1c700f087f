"""The queue, the form for a pass or an adjudication, and the exports."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from multidict import MultiDict

from reviewer_proxy.admin import shapes
from reviewer_proxy.admin.api import download, from_text
from reviewer_proxy.admin.operators import GUEST
from reviewer_proxy.console import annotation_form
from reviewer_proxy.console.page import ROOT, Page, read_form, redirect
from reviewer_proxy.domain.annotation import Annotation
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.oversight.exports import Dataset
from reviewer_proxy.oversight.sampling import Draw

_HOME = f"{ROOT}/annotation"


async def dashboard(page: Page) -> web.Response:
    office, traces = page.office, {}
    if office.operator.may("inspect"):
        for state in ("disputed", "settled"):
            traces[state] = await office.traces(shapes.ItemFilter(state))
    is_done = "done" in page.request.query
    return await page.show(
        "annotation", progress=await office.progress(), traces=traces, is_done=is_done
    )


async def draw(page: Page) -> web.Response:
    await page.office.draw(await page.form(Draw))
    return redirect(_HOME)


async def add_trace(page: Page) -> web.Response:
    item = await page.office.add_trace(await page.form(shapes.NewItem))
    return redirect(f"{_HOME}/{item.review_id}" + ("" if item.state == "open" else "/adjudication"))


async def take_next(page: Page) -> web.Response:
    if page.office.operator.name == GUEST:
        return _ask_for_a_name(page)
    return redirect(_page_of(await page.office.next_trace()))


async def annotate(page: Page) -> web.Response:
    if page.office.operator.name == GUEST:
        return _ask_for_a_name(page)

    async def submit(given: Annotation) -> str:
        return _page_of(await page.office.annotate(page.part("id"), given))

    return await _work_on(page, MultiDict(), submit, passes={})


async def adjudicate(page: Page) -> web.Response:
    found = await page.office.passes(page.part("id"))

    async def submit(given: Annotation) -> str:
        await page.office.adjudicate(page.part("id"), given)
        return _HOME

    passes = {name: annotation_form.fields_of(each) for name, each in found.passes.items()}
    settled = found.item.settled
    start = (
        annotation_form.fields_of(settled) if settled else annotation_form.common(*passes.values())
    )
    return await _work_on(page, start, submit, passes=passes)


async def set_gold(page: Page) -> web.Response:
    await page.office.set_gold(page.part("id"), await page.form(shapes.Gold))
    return redirect(f"{_HOME}#settled")


async def export(page: Page) -> web.Response:
    dataset: Any = from_text(page.part("dataset"), Dataset)  # type: ignore[arg-type]
    asked = page.query(shapes.ExportFilter)
    name = "-".join(filter(None, (dataset, asked.split)))
    return download(await page.office.export(dataset, asked), name)


async def _work_on(
    page: Page,
    fields: MultiDict[str],
    submit: Callable[[Annotation], Awaitable[str]],
    passes: dict[str, MultiDict[str]],
) -> web.Response:
    """A form that is refused comes back as it was filled in."""
    trail, problem = await page.office.queued_trail(page.part("id")), ""
    if page.request.method == "POST":
        fields = await read_form(page.request)
        try:
            return redirect(await submit(annotation_form.annotation_of(fields, trail)))
        except BadInput as error:
            problem = str(error)
    return await page.show(
        "annotate",
        400 if problem else 200,
        trail=trail,
        steps={(review.id, n): number for number, (review, n) in enumerate(trail.steps, 1)},
        fields=fields,
        passes=passes,
        problem=problem,
        guide=annotation_form,
        policy=page.office.adviser.reviewers.current.settings.policy,
    )


def _page_of(following: shapes.Next) -> str:
    return f"{_HOME}/{following.review_id}" if following.review_id else f"{_HOME}?done=1"


def _ask_for_a_name(page: Page) -> web.Response:
    return redirect(f"{ROOT}/sign-in?{urlencode({'back': page.request.path})}")
