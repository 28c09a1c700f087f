"""The docs' examples and links."""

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
from tests.client import ASK_RULE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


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
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


async def test_the_readmes_first_steps(start, backend):
    first = blocks(PAGES[0], "toml")[0]
    proxy = await start(first[first.index("[[rules]]") : first.index("[reviewer]")])
    assert [await curl(proxy, words) for words in commands(PAGES[0], "curl")] == [403, 200]
    assert backend.received == []


async def test_the_admin_examples(start):
    proxy = await start(ASK_RULE + "[[rules]]\ntool = 'wipe'\ndeny_if = 'true'")
    blocked = await proxy.call("wipe", "ID")
    retry = await proxy.call("look", "ID")
    waiting = asyncio.create_task(proxy.call("refund", amount=200))
    held = await proxy.held()
    for words in (each for page in PAGES[1:] for each in commands(page, "curl")):
        text = " ".join(words)
        review_id = held if "/holds/" in text else "ID" if "/outcomes" in text else blocked.id
        review_id = retry.id if "/link" in text else review_id
        assert await curl(proxy, words, REJECTED_ID=blocked.id, ID=review_id) == 200, text
    assert (await waiting).status == 200


async def test_the_review_apis_example(start):
    proxy, (asked, answered) = (
        await start(),
        map(json.loads, blocks(ROOT / "docs/review-api.md", "json")),
    )
    assert (await proxy.send("POST", "/v1/review", json=asked)).json["decision"] == "approve"
    executed = (await proxy.send("POST", "/v1/execute", json=asked)).json
    assert (executed.keys(), executed["results"][0].keys()) == (
        answered.keys(),
        answered["results"][0].keys(),
    )
