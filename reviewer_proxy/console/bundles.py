"""Bundles, their memories and skills, and the wiki."""

from aiohttp import web

from reviewer_proxy.admin import shapes
from reviewer_proxy.console.page import ROOT, Page, redirect
from reviewer_proxy.domain.errors import Conflict


async def listing(page: Page) -> web.Response:
    return await page.show("bundles", listing=await page.office.list_bundles())


async def bundle(page: Page, problem: str = "") -> web.Response:
    found, wanted = await page.office.bundle(page.part("version")), page.request.query.get("q", "")
    memories = {
        name: memory
        for name, memory in found.memories.items()
        if wanted.casefold() in f"{name} {memory.tools} {memory.text}".casefold()
    }
    shown = {"bundle": found, "memories": memories, "wanted": wanted, "problem": problem}
    return await page.show("bundle", 409 if problem else 200, **shown)


async def promote(page: Page) -> web.Response:
    try:
        moved = await page.office.promote(page.part("version"), await page.form(shapes.Promotion))
    except Conflict as error:
        return await bundle(page, str(error))
    return redirect(f"{ROOT}/bundles", decided=True, warnings=moved.warnings)


async def roll_back(page: Page) -> web.Response:
    await page.office.roll_back(await page.form(shapes.Rollback))
    return redirect(f"{ROOT}/bundles", decided=True)


async def retire(page: Page) -> web.Response:
    moved = await page.office.retire(page.part("id"))
    return redirect(f"{ROOT}/bundles/{moved.in_force}", decided=True, warnings=moved.warnings)


async def wiki(page: Page) -> web.Response:
    return await page.show("wiki", pages=await page.office.wiki())
