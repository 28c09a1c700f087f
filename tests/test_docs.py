"""The docs' examples and links."""

import ast
import asyncio
import json
import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

from reviewer_proxy.cli.main import main
from reviewer_proxy.config.settings import Config
from reviewer_proxy.reviewers.rules.check import RulesCheck
from tests.client import ASK_RULE, call, eventually
from tests.commands import run, write_lines

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
README, CONTENTS = ROOT / "README.md", DOCS / "README.md"
QUICKSTART, ROLLOUT = DOCS / "start/quickstart.md", DOCS / "guides/shadow-to-enforce.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def links(page):
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())


def without_backend(config):
    """The `start` fixture adds its own."""
    return re.sub(r"\[tools.shop\]\nurl = .*", "", config)


def commands(page, program):
    lines = (
        shlex.split(line, comments=True)
        for text in blocks(page, "sh")
        for line in text.splitlines()
    )
    return [words for words in lines if words[:1] == [program]]


async def curl(proxy, words, **blanks):
    """Returns the status. `blanks` fill what the docs leave to the reader."""
    blanks |= {"127.0.0.1:8400": proxy.url, "127.0.0.1:8401": proxy.admin_url, "$KEY": proxy.key}
    for blank, value in blanks.items():
        words = [word.replace(blank, value) for word in words]
    process = await asyncio.create_subprocess_exec(
        *words,
        "--silent",
        "--noproxy",
        "*",
        "--write-out",
        "%{http_code}",
        stdout=asyncio.subprocess.PIPE,
    )
    return int((await process.communicate())[0][-3:])


@every_page
def test_the_configs_are_valid(page):
    for block in blocks(page, "toml"):
        RulesCheck(Config.model_validate(tomllib.loads(block)))


@every_page
def test_the_commands_and_their_options_exist(page):
    for _, *words in commands(page, "reviewer-proxy"):
        command = main
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        own = words[: words.index("--")] if "--" in words else words
        options = {word.lstrip("[") for word in own if word.lstrip("[").startswith("--")}
        assert options <= {name for each in command.params for name in each.opts}


@every_page
def test_the_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_contents_list_every_page():
    listed = {(CONTENTS.parent / path).resolve() for path, _ in links(CONTENTS)}
    assert set(PAGES) - listed == {README, CONTENTS}


def test_the_troubleshooting_page_quotes_real_messages():
    page = (DOCS / "operate/troubleshooting.md").read_text()
    firsts = re.findall(r"^\| (?!Message )(.*?) \|", page, re.MULTILINE)
    assert firsts
    texts = "\n".join(
        node.value
        for file in ROOT.glob("reviewer_proxy/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert [quote for quote in firsts if quote.strip('"') not in texts] == []


async def test_the_readmes_first_steps(start, backend):
    proxy = await start(without_backend(blocks(README, "toml")[0]))
    assert [await curl(proxy, words) for words in commands(README, "curl")] == [403]
    assert backend.received == []


async def test_the_quickstart(start, backend):
    proxy = await start(without_backend(blocks(QUICKSTART, "toml")[0]))
    assert [await curl(proxy, words) for words in commands(QUICKSTART, "curl")] == [200, 403]
    assert len(backend.received) == 1


async def test_from_shadow_mode_to_enforcing(start, tmp_path, monkeypatch):
    async def follow(proxy, steps):
        return [await curl(proxy, words) for words in steps]

    async def label_the_last_three(proxy, *answers):
        async def decided():
            found = (await proxy.admin("GET", "/v1/reviews?limit=3")).json["reviews"]
            return [each["id"] for each in reversed(found) if each["decision"] != "pending"]

        async def all_decided():
            return len(await decided()) == len(answers)

        await eventually(all_decided)
        for review_id, correct in zip(await decided(), answers, strict=True):
            words = [word.replace("false", json.dumps(correct)) for word in label]
            assert await curl(proxy, words, ID=review_id) == 200
        return set((await proxy.admin("GET", "/metrics")).body.decode().splitlines())

    shadow, enforcing = map(without_backend, blocks(ROLLOUT, "toml"))
    rates, benefits = (set(each.splitlines()) for each in blocks(ROLLOUT, "text"))
    steps = commands(ROLLOUT, "curl")
    [label] = [words for words in steps if words[1].endswith("/v1/labels")]
    steps.remove(label)

    proxy = await start(shadow)
    assert set(await follow(proxy, steps[:-3])) == {200}
    assert rates <= await label_the_last_three(proxy, True, True, False)
    await proxy.stop()

    monkeypatch.chdir(tmp_path)
    Path("new.toml").write_text(Path("config.toml").read_text().replace("> 100", "> 500"))
    *_, (_, *export, _, file), (_, *evaluate) = commands(ROLLOUT, "reviewer-proxy")
    Path(file).write_text((await run(*export))[1])
    assert (await run(*evaluate, "--min-catch", 1, "--max-false-block", 0))[0] == 0

    proxy = await start(enforcing)
    assert await follow(proxy, steps[-3:]) == [422, 200, 200]
    assert benefits <= await label_the_last_three(proxy, False, True, True)


async def test_the_other_curl_examples(start):
    proxy = await start(ASK_RULE + "[[rules]]\ntool = 'wipe'\ndeny_if = 'true'")
    blocked = await proxy.call("wipe", "ID")
    retry = await proxy.call("look", "ID")
    reporting = await proxy.review(call("look"), session="s1", reports_results=True)
    waiting = asyncio.create_task(proxy.call("refund", amount=200))
    ids = {
        "/holds/": await proxy.held(),
        "/outcomes": "ID",
        "/link": retry.id,
        "/results": reporting["id"],
    }
    others = (page for page in PAGES if page not in (README, QUICKSTART, ROLLOUT))
    for words in (each for page in others for each in commands(page, "curl")):
        text = " ".join(words)
        review_id = next((ids[route] for route in ids if route in text), blocked.id)
        assert await curl(proxy, words, REJECTED_ID=blocked.id, ID=review_id) == 200, text
    assert (await waiting).status == 200


async def test_the_examples_of_a_case_and_an_episode(tmp_path):
    lines = map(json.loads, blocks(DOCS / "reference/file-formats.md", "json"))
    status, report, _ = await run("eval", write_lines(tmp_path / "examples.jsonl", lines))
    assert status == 0
    assert "0/2" in report


async def test_the_review_apis_example(start):
    proxy, (asked, answered) = (
        await start(),
        map(json.loads, blocks(DOCS / "integrate/review-api.md", "json")),
    )
    assert (await proxy.send("POST", "/v1/review", json=asked)).json["decision"] == "approve"
    executed = (await proxy.send("POST", "/v1/execute", json=asked)).json
    assert (executed.keys(), executed["results"][0].keys()) == (
        answered.keys(),
        answered["results"][0].keys(),
    )
