"""The console, in Chromium."""

import asyncio
import json
import re
import shutil

import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect

from reviewer_proxy.config.load import load_config
from reviewer_proxy.core.learning import GateAttempt, Learned
from reviewer_proxy.prompting.memories import Memory, Skill, as_json
from reviewer_proxy.store.bundles import version_of
from tests.admin.test_annotation import annotate, traffic
from tests.client import ASK_RULE, LIMIT_RULE, call, eventually, exchange, tool, user
from tests.commands import spawn
from tests.server.test_access import key
from tests.servers import verdict

MARKUP = '</textarea></title>"><img src=x onerror=alert(1)><i id=planted>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
async def page():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        page, errors = await browser.new_page(), []
        page.set_default_timeout(20_000)
        page.on("pageerror", errors.append)
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        yield page
        await browser.close()
    assert not errors


async def click(page, name):
    """A link or a button that leads to another page."""
    async with page.expect_navigation():
        control = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name))
        await control.first.click()


async def press(page, keys):
    """The last key leads to another page."""
    await page.keyboard.type(keys[:-1])
    async with page.expect_navigation():
        await page.keyboard.press(keys[-1])


async def sign_in(page, proxy, name, secret=""):
    await page.goto(f"{proxy.admin_url}/console/sign-in#{secret}")
    await page.get_by_label("Your name").fill(name)
    await click(page, "Sign in")


def shelve(proxy, text):
    """Activates a memory and a skill, and adds a wiki page."""
    fields = dict.fromkeys(("when", "do", "risk_cues", "avoid", "recover"), text)
    memory = Memory(audience="reviewer", tools=("refund",), **fields)
    files = {memory.path: as_json(memory)} | Skill("sums", text, "reviewer", (), text).files()
    repository = proxy.running.tenants["default"].engine.store.repository
    attempt = GateAttempt(version_of(files), "shipped", "memories", 0, "untested", text)
    repository.record(attempt, files, [Learned(each, set()) for each in files.values()])
    repository.add_to_wiki([("refunds", Learned(text, set()))])
    return attempt.version


async def test_find_a_blocked_call_allow_it_and_see_the_ratio_move(page, start, backend):
    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 1)
    await proxy.call("refund", "lost-parcel", amount=600)
    await proxy.call("refund", "another", amount=700)
    await page.goto(proxy.admin_url)
    await expect(page.get_by_text("No labels yet")).to_be_visible()

    await click(page, "Reviews")
    for keys in ("r", "r", "r", "w", "r"):  # Each label moves on to the next review.
        await press(page, keys)
    await click(page, "Overview")
    await expect(page.locator("#ratio")).to_have_text("1.50")

    await click(page, "Reviews")
    await page.keyboard.type("/600 manager")
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    await press(page, "o")
    await click(page, "Sign in to allow this call")
    await page.get_by_label("Key").fill(proxy.key)
    await click(page, "Sign in")
    await click(page, "Allow once")
    assert (await proxy.call("refund", "lost-parcel", amount=600)).status == 200
    assert backend.received[-1].json == {"amount": 600}
    await page.reload()
    await expect(page.get_by_role("link", name="Another try of this call")).to_be_visible()
    await click(page, "Overview")
    await expect(page.locator("#ratio")).to_have_text("3.00")


async def test_approve_a_held_call(page, start, backend):
    proxy = await start(ASK_RULE)
    await sign_in(page, proxy, "kim", proxy.key)
    waiting = asyncio.create_task(proxy.call("refund", amount=200, to="a\u202eb"))
    await proxy.held()
    await click(page, "Held")
    await expect(page.locator("pre")).to_contain_text(r'"to": "a\u202eb"')
    assert backend.received == []
    await click(page, "Approve")
    assert (await waiting).status == 200
    await click(page, "Audit")
    await expect(page.locator("tr").last).to_contain_text(re.compile(r"kim\s+approved"))


async def double_click(page, name):
    """The second click comes once the next page is there, as it does on a quick connection."""
    button = page.get_by_role("button", name=name).first
    await button.click(trial=True)
    box = await button.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    async with page.expect_navigation():
        await page.mouse.click(x, y)
    if await (under := page.locator("main button:enabled")).count():  # Wherever it has moved to.
        await under.last.click(force=True, no_wait_after=True)
    await page.wait_for_timeout(300)


async def audited(proxy):
    return [entry["action"] for entry in (await proxy.admin("GET", "/v1/audit")).json]


async def test_one_click_decides_one_call_and_the_page_says_which(page, start, backend):
    async def both_wait():
        return len((await proxy.admin("GET", "/v1/holds")).json) == 2

    proxy = await start(ASK_RULE)
    await sign_in(page, proxy, "kim", proxy.key)
    first = asyncio.create_task(proxy.call("refund", amount=200))
    await proxy.held()
    second = asyncio.create_task(proxy.call("refund", amount=300))
    await eventually(both_wait)
    await click(page, "Held")
    await page.get_by_label("Note").first.fill("yes, go ahead")
    await page.keyboard.press("Enter")
    await page.wait_for_timeout(300)
    assert await audited(proxy) == []

    await double_click(page, "Approve")
    await expect(page.get_by_role("status")).to_contain_text('You approved refund {"amount":200}')
    assert ((await first).status, await audited(proxy)) == (200, ["approved"])

    await click(page, "See the conversation")
    await double_click(page, "Deny")
    await expect(page.get_by_role("status")).to_contain_text("Denied by kim")
    assert ((await second).status, await audited(proxy)) == (403, ["denied", "approved"])
    assert len(backend.received) == 1


async def test_a_page_shows_whether_the_call_ran_and_a_stale_one_decides_nothing(page, start):
    proxy = await start(LIMIT_RULE)
    await sign_in(page, proxy, "kim", proxy.key)
    blocked = await proxy.call("refund", amount=900)
    await page.goto(url := f"{proxy.admin_url}/console/reviews/{blocked.id}")
    await click(page, "Allow once")
    await expect(page.locator("main")).to_contain_text("The call has not run yet")
    await click(page, "Revoke")
    await expect(page.locator("main")).to_contain_text("Revoked by kim")

    await proxy.admin("POST", f"/v1/reviews/{blocked.id}/allow", "lee")
    assert (await proxy.call("refund", amount=900)).status == 200
    await click(page, "Allow once")
    await expect(page.get_by_role("alert")).to_contain_text("approved by lee already")
    await page.goto(url)
    await expect(page.locator("main")).to_contain_text("The call ran.")
    assert (await proxy.call("refund", amount=900)).status == 403


async def test_link_a_retry_and_unlink_it(page, start):
    proxy = await start(LIMIT_RULE)
    first = await proxy.call("refund", order_id="A", amount=900)
    second = await proxy.call("refund", order_id="B", amount=5)
    await page.goto(f"{proxy.admin_url}/console/reviews/{second.id}")
    await click(page, "Link as its retry")
    assert (await proxy.record(second.id))["retry_of"] == first.id
    await expect(page.locator("li.review")).to_have_count(2)
    await click(page, "Unlink")
    assert (await proxy.record(second.id))["retry_of"] is None


async def test_annotate_twice_adjudicate_and_export(page, start):
    proxy = await start(LIMIT_RULE)
    await traffic(proxy, 1)
    await page.goto(f"{proxy.admin_url}/console/annotation")
    await click(page, "Draw")
    for name, keys in (("kim", "j2jj111113"), ("lee", "jjj211113")):
        await sign_in(page, proxy, name)
        await click(page, "Annotation")
        await press(page, "n")
        await expect(page.locator("main")).not_to_contain_text(re.compile("manager|kim"))
        await press(page, keys + "s")
        await expect(page.get_by_text("Nothing in the queue is left")).to_be_visible()

    await click(page, "Adjudicate")
    await expect(page.locator(".dispute").first).to_contain_text("kim: Wrong arguments")
    await page.keyboard.type("j2c")
    await expect(page.get_by_text("earliest fault", exact=True).nth(1)).to_be_visible()
    calls = page.get_by_label("Corrected calls")
    await calls.fill((await calls.input_value()).replace("900", "9"))
    await click(page, "Settle")
    await expect(page.get_by_role("alert")).to_have_text("These still need an answer: Outcome.")
    await press(page, "jjj1s")
    await expect(page.locator("#settled-count")).to_have_text("1")

    sets = {}
    for name in ("golden", "calibration", "steps", "repaired"):
        async with page.expect_download() as download:
            await page.get_by_role("link", name=name).click()
        text = (await (await download.value).path()).read_text()
        sets[name] = [json.loads(line) for line in text.splitlines()]
    assert [line["drafts"][0]["correct"] for line in sets["golden"]] == [True, False, True]
    assert [line["reviewer"]["decision"] for line in sets["calibration"]][1] == "deny"
    assert [line["faults"] for line in sets["steps"]] == [[], ["arguments"], []]
    [repaired] = sets["repaired"]
    assert repaired["messages"][-1]["tool_calls"][0]["function"]["arguments"] == '{"amount":9}'


async def test_promote_retire_and_roll_back(page, start, model):
    proxy = await start(model.settings())
    version = shelve(proxy, "Check the total.")
    await sign_in(page, proxy, "kim", proxy.key)
    for name in ("Bundles", version, "Promote"):
        await click(page, name)
    await page.goto(f"{proxy.admin_url}/console/reviews/{(await proxy.call('refund', n=1)).id}")
    await expect(page.locator(".lesson").last).to_contain_text("Check the total.")

    for name in ("Bundles", version):
        await click(page, name)
    await double_click(page, "Retire")
    await proxy.call("refund", n=2)
    assert "Signs of risk" not in str(model.prompt())
    await click(page, "Bundles")
    await double_click(page, "Roll back")
    await expect(page.get_by_role("status")).to_contain_text(f"You rolled back to {version}")
    assert await audited(proxy) == ["rolled back to", "retired", "promoted"]
    await expect(page.locator("#active")).to_have_text(version)
    await proxy.call("refund", n=3)
    assert "Signs of risk" in str(model.prompt())


async def test_markup_stays_text_and_no_page_reaches_elsewhere_or_overflows(
    page, start, backend, model
):
    backend.reply = lambda _: web.Response(status=400, text=MARKUP)
    model.reply = lambda sent: verdict("revise" if b"first" in sent.body else "approve", MARKUP)
    proxy = await start(model.settings() + ASK_RULE)
    version, made = shelve(proxy, MARKUP), call(MARKUP, **{MARKUP: MARKUP, "long": "x" * 500})
    headers = {"X-Reviewer-User": MARKUP}
    messages = [user(MARKUP), {"role": MARKUP, "content": MARKUP}, *exchange(made, MARKUP)]
    drafts = [
        {"tool_calls": [call(MARKUP, first=MARKUP)]},
        {"tool_calls": [made], "content": MARKUP},
    ]
    body = {"messages": messages, "tools": [tool(MARKUP)], "candidates": drafts}
    await proxy.send("POST", "/v1/review", MARKUP, headers, json=body)
    last = await proxy.send("POST", "/tools/shop/note", MARKUP, headers, json={MARKUP: MARKUP})
    await proxy.label(last.id, False, source="judge", note=MARKUP)
    await proxy.admin("POST", "/v1/queue/draws")
    for name in (MARKUP, "lee"):
        said = {"note": MARKUP, "correction": {"content": MARKUP}, "understood": name == "lee"}
        await annotate(proxy, last.id, name, wrong=[0], **said)
    waiting = asyncio.create_task(proxy.call("refund", amount=200, note=MARKUP))
    held = await proxy.held()

    await sign_in(page, proxy, MARKUP, proxy.key)
    await page.set_viewport_size({"width": 380, "height": 800})
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    paths = ["", "/reviews", f"/reviews?q={MARKUP}", f"/reviews/{last.id}", "/held", "/annotation"]
    paths += [f"/annotation/{last.id}", f"/annotation/{last.id}/adjudication", "/audit", "/wiki"]
    for path in [*paths, "/bundles", f"/bundles/{version}", f"/bundles/{MARKUP.replace('/', '')}"]:
        assert (await page.goto(f"{proxy.admin_url}/console{path}")).status in (200, 404)
        assert await page.locator("#planted, [onerror]").count() == 0, path
        assert "<i id=planted>" in await page.locator("body").inner_text(), path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 380, path
    assert all(url.startswith(proxy.admin_url) for url in fetched)
    await proxy.admin("POST", f"/v1/holds/{held}", approve=False)
    await waiting


async def test_another_site_can_neither_act_for_the_operator_nor_call_a_tool(
    page, start, backend, second_model
):
    proxy = await start(LIMIT_RULE)
    blocked = await proxy.call("refund", amount=900)
    await sign_in(page, proxy, "kim", proxy.key)
    html = f"""<img src="{proxy.url}/tools/shop/wipe">
        <form method="post" action="{proxy.admin_url}/console/reviews/{blocked.id}/allow">
        <button>Win</button></form>"""
    second_model.reply = lambda _: web.Response(text=html, content_type="text/html")
    await page.goto(second_model.url)
    await click(page, "Win")
    await expect(page.get_by_role("alert")).to_contain_text("Another site")
    assert ((await proxy.call("refund", amount=900)).status, backend.received) == (403, [])
    assert await proxy.metric("refusals_total", status="403") == 1


async def test_a_cookie_is_as_good_as_its_key_and_no_better(start):
    async def get(path, cookie):
        return await proxy.send("GET", f"/console{path}", headers={"Cookie": cookie}, admin=True)

    proxy = await start(key("kim", 'role = "annotator"') + key("bot"))
    path = "/console/sign-in?back=//elsewhere.test"
    replies = [
        await proxy.send("POST", path, admin=True, data={"key": k})
        for k in ("", "key-bot", "key-kim")
    ]
    assert [reply.status for reply in replies] == [401, 403, 303]
    assert replies[-1].headers["Location"] == "/console"
    cookie = replies[-1].headers["Set-Cookie"].partition(";")[0]
    assert [(await get(page, cookie)).status for page in ("/annotation", "/reviews")] == [200, 403]
    forged = cookie[:-4] + "none"
    assert (await get("/annotation", forged)).headers["Location"].startswith("/console/sign-in")


@pytest.mark.both_stores
async def test_a_sign_in_that_has_ended_stays_ended(start, write_config):
    async def signed_in(secret):
        reply = await proxy.send("POST", "/console/sign-in", admin=True, data={"key": secret})
        return {"Cookie": reply.headers.get("Set-Cookie", "").partition(";")[0]}

    async def may_decide(cookie):
        reply = await proxy.send("POST", "/console/reviews/none/revoke", None, cookie, admin=True)
        return reply.status == 404

    async def reload(text):
        await proxy.running.configure(load_config(write_config(text)))

    proxy, boss = await start(), key("boss", 'role = "admin"')
    own_key = proxy.key
    left, stayed = await signed_in(own_key), await signed_in(own_key)
    await proxy.send("POST", "/console/sign-out", None, left, admin=True)
    assert (await may_decide(left), await may_decide(stayed)) == (False, True)

    await reload(boss)
    as_boss = await signed_in("key-boss")
    assert (await may_decide(stayed), await may_decide(as_boss)) == (False, True)
    await reload("")
    assert not await may_decide(stayed)
    assert not await may_decide(await signed_in(own_key))
    assert await may_decide(await signed_in(proxy.key))
    await reload(boss)
    assert not await may_decide(as_boss)


async def test_the_demo_leaves_a_filled_console_running(page):
    process = await spawn("demo", "--serve")
    try:
        async with asyncio.timeout(60):
            while b"sign in: " not in (line := await process.stdout.readline()):
                assert line, await process.stderr.read()
        await page.goto(line.split()[-1].decode())
        await click(page, "Sign in")
        await expect(page.locator("#ratio")).to_have_text(re.compile(r"\d"))
        for name in ("Held", "Approve", "Bundles"):
            await click(page, name)
        await expect(page.get_by_text("memories for agent")).to_be_visible()
    finally:
        process.terminate()
        _, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")
