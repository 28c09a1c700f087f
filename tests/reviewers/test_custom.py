"""A user's own reviewer, from a package outside the checkout."""

import re
import sys
from pathlib import Path

import pytest

from reviewer_proxy.core.errors import SetupError
from tests.client import LIMIT_RULE, call
from tests.commands import run, write_lines
from tests.servers import verdict

PAGE = Path(__file__).parents[2] / "docs/contribute/reviewers.md"
ODD = """
import time
from reviewer_proxy import Verdict

def make():
    def review(draft, context):
        asked = draft.calls[0].arguments.get("do")
        if asked == "raise":
            raise KeyError("PRIVATE")
        time.sleep(asked == "hang")
        said = {"approve": Verdict("approve"), "nonsense": "deny", "typo": Verdict("Deny")}
        return said.get(asked)
    return review
"""
USE_ODD = '[[reviewers]]\nuse = "odd:make"\ntimeout = 0.3\n'


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch):
    (tmp_path / "odd.py").write_text(ODD)
    (tmp_path / "my_package.py").write_text(block("python"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    yield
    for name in ("odd", "my_package"):
        sys.modules.pop(name, None)


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


async def test_the_manuals_reviewer_runs_in_the_chain(start, backend):
    proxy = await start(block("toml"))
    blocked = await proxy.call("send_email", to="ann@elsewhere.test")
    assert (blocked.status, backend.received) == (403, [])
    assert (await proxy.call("send_email", to="ann@shop.example")).status == 200
    assert (await proxy.record(blocked.id))["reviewer"] == "own_domain"
    assert await proxy.metric("decisions_total", reviewer="own_domain", decision="deny") == 1


async def test_eval_runs_it_too(write_config, tmp_path):
    draft = {"tool_calls": [call("send_email", to="a@elsewhere.test")], "correct": False}
    cases = write_lines(tmp_path / "cases.jsonl", [{"drafts": [draft]}])
    config = write_config(block("toml"))
    assert (await run("eval", cases, "--config", config, "--min-catch", 1))[0] == 0


async def test_it_cannot_approve_past_the_model(start, model):
    model.reply = lambda _: verdict("deny", "No.")
    assert (await (await start(USE_ODD + model.settings())).call("a", do="approve")).status == 403


@pytest.mark.parametrize("fault", ["raise", "hang", "nonsense", "typo"])
async def test_its_failure_is_an_outage_with_a_record(start, backend, fault):
    proxy = await start(USE_ODD)
    reply = await proxy.call("refund", do=fault)
    record = await proxy.record(reply.id)
    assert (reply.status, record["decision"], record["reviewer"]) == (503, "unavailable", "odd")
    assert ("PRIVATE" in reply.detail, backend.received) == (False, [])


async def test_forwarding_in_its_outage_skips_no_other_reviewer(start, model):
    forward = '[[review.tools]]\ntool = "*"\non_outage = "forward"\n'
    proxy = await start(USE_ODD + forward + LIMIT_RULE + model.settings())
    model.reply = lambda sent: verdict("deny" if b"400" in sent.body else "approve")
    replies = [await proxy.call("refund", do="raise", amount=each) for each in (900, 400, 5)]
    assert [reply.status for reply in replies] == [403, 403, 200]
    assert await proxy.metric("forwarded_unreviewed_total") == 1


async def test_a_tool_can_leave_it_out(start):
    proxy = await start(USE_ODD + '[[review.tools]]\ntool = "look"\nreviewers = ["schema"]')
    assert [(await proxy.call(name, do="raise")).status for name in ("look", "pay")] == [200, 503]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('[[reviewers]]\nuse = "odd"', "module:function"),
        ('[[reviewers]]\nuse = "absent:make"', "No module named 'absent'; install"),
        ('[[reviewers]]\nuse = "odd:make"\noptions = {a = 1}', "unexpected keyword argument 'a'"),
        ('[[reviewers]]\nuse = "time:time"', "`review` method"),
        ('[[reviewers]]\nuse = "odd:make"\nname = "person"', "two reviewers are called"),
        ('[[review.tools]]\ntool = "a"\nreviewers = ["odd"]', "there is no reviewer `odd`"),
    ],
)
async def test_a_mistake_in_its_settings_is_named(start, text, problem):
    with pytest.raises(SetupError, match=problem):
        await start(text)
