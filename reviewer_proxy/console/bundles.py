"""Bundles, their memories and skills, and the wiki."""

from aiohttp import web

from reviewer_proxy.admin import shapes
from reviewer_proxy.console.page import ROOT, Page, redirect


async def listing(page: Page) -> web.Response:
    return await page.show("bundles", listing=await page.office.list_bundles())


async def bundle(page: Page) -> web.Response:
    found, wanted = await page.office.bundle(page.part("version")), page.request.query.get("q", "")
    memories = {
        name: memory
        for name, memory in found.memories.items()
        if wanted.casefold() in f"{name} {memory.tools} {memory.text}".casefold()
    }
    return await page.show("bundle", bundle=found, memories=memories, wanted=wanted)


async def promote(page: Page) -> web.Response:
    await page.office.promote(page.part("version"), await page.form(shapes.Promotion))
    return redirect(f"{ROOT}/bundles", decided=True)


async def roll_back(page: Page) -> web.Response:
    await page.office.roll_back()
    return redirect(f"{ROOT}/bundles", decided=True)


async def retire(page: Page) -> web.Response:
    moved = await page.office.retire(page.part("id"))
    return redirect(f"{ROOT}/bundles/{moved.in_force}", decided=True)


async def wiki(page: Page) -> web.Response:
    return await page.show("wiki", pages=await page.office.wiki())
