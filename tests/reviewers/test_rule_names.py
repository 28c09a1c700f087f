"""[let], and the functions that find earlier results."""

import pytest

from reviewer_proxy.config.load import load_config
from reviewer_proxy.core.errors import SetupError
from tests.client import call, exchange, user
from tests.protocols.test_openapi import SHOP
from tests.reviewers.test_rules import rule


def let(**names):
    return "[let]\n" + "".join(f"{name} = '''{text}'''\n" for name, text in names.items())


@pytest.mark.parametrize(
    ("names", "condition", "arguments", "decision"),
    [
        ({"limit": "500 // dollars"}, "args.amount > limit", {"amount": "900"}, "deny"),
        ({"limit": "500"}, "args.amount > limit", {"amount": 9}, "approve"),
        ({"limit": "500"}, "args.limit == limit", {"limit": "500"}, "deny"),
        ({"a": "args.id", "b": "a"}, "b == 7", {"id": "7"}, "deny"),
        ({"a": "args"}, "a.force == true", {"force": "on"}, "deny"),
        ({"a": "args.force"}, "a", {"force": "true"}, "deny"),
        ({"a": "args.force && args.all"}, "a", {"force": "on", "all": "on"}, "deny"),
        ({"a": "has(args.force)"}, "a", {"Force": True}, "revise"),
        ({"banned": "[1, 2]"}, "args.id in banned", {"id": "2"}, "deny"),
        ({"ids": "args.ids"}, "ids.exists(i, i == 1)", {"ids": ["1"]}, "deny"),
        (
            {"a": "args.a.exists(i, i == 1)", "b": "args.b.exists(i, i == 1)"},
            "a || b",
            {"a": [2], "b": ["1"]},
            "deny",
        ),
        ({"two": "1 + 1"}, "two * 3 == 6", {}, "deny"),
        ({"size": "2"}, 'size(args.note) > size && args.note == "size"', {"note": "size"}, "deny"),
        ({"big": "args.amount > 5"}, "has(args.amount) && big", {}, "approve"),
        ({"big": "args.amount > 5"}, "!big", {}, "revise"),
        ({"nothing": "null"}, "nothing == null", {}, "deny"),
        ({"mine": '"Refund"'}, "tool == mine", {}, "deny"),
    ],
)
async def test_a_name_means_what_it_stands_for(start, names, condition, arguments, decision):
    proxy = await start(let(**names) + rule(condition))
    answer = await proxy.review(call("refund", **arguments))
    assert answer["decision"] == decision, answer


async def test_the_agent_hears_of_the_name_that_the_rule_reached(start):
    names = let(a="args.spare", b="args.total", c="b > 5")
    proxy = await start(names + rule("(has(args.spare) && a) || c"))
    assert "`total`, which is missing" in (await proxy.review(call("refund")))["feedback"]


async def test_each_file_has_its_own_names(start, tmp_path):
    for tool, limit in (("refund", "5"), ("pay", "50")):
        text = let(limit=limit) + rule("args.amount > limit", tool=tool)
        (tmp_path / f"{tool}.toml").write_text(text)
    files = '[review]\nrule_files = ["refund.toml", "pay.toml"]\n'
    proxy = await start(files)
    assert (await proxy.call("refund", amount=9)).status == 403
    assert (await proxy.call("pay", amount=9)).status == 200
    with pytest.raises(SetupError, match="unknown variable `limit`"):
        await start(files + rule("args.amount > limit"))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (let(a="1", b="1 +") + rule("true"), 3, "not valid CEL"),
        (let(a="b", b="1") + rule("true"), 2, "unknown variable `b`"),
        (let(a="a") + rule("true"), 2, "unknown variable `a`"),
        (let(a="newest('x')") + rule("true"), 2, "unknown function `newest`"),
        (let(args="1") + rule("true"), 2, "CEL has it already"),
        ("[let]\nmy-limit = '1'\n" + rule("true"), 2, "letters, digits and _"),
        ("[let]\nlimit = 500\n" + rule("true"), 2, "valid string"),
        (let(a="1"), 2, "has no rules"),
        (let(a="1") + rule("args.ids.all(a, a > 1)"), 5, "call the loop variable otherwise"),
        (let(a="1") + rule("a > 2"), 5, "can never match"),
        (let(a='"delete"') + rule("method == a"), 5, 'write "DELETE"'),
        (let(a="args.amuont") + rule("a > 5"), 5, "has no argument `amuont`"),
    ],
)
async def test_a_faulty_name_is_refused_with_its_line(start, tmp_path, text, line, cause):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(SetupError) as raised:
        await start('[review]\nrule_files = ["rules.toml"]\n', shop=SHOP)
    assert f"rules.toml:{line}: " in str(raised.value)
    assert cause in str(raised.value)


def test_the_judge_is_told_once_what_each_name_means(write_config):
    names = let(limit="500", spare="1", big="args.amount > limit")
    first, second = load_config(write_config(names + rule("big") + rule("!big"))).rules
    assert first.condition == "big (where big = args.amount > limit; limit = 500)"
    assert second.condition == "!big"


HISTORY = [
    user("Refund order 7."),
    *exchange(call("create_order"), {"id": 7, "state": "new"}),
    *exchange(call("Get_Order", id="7"), {"state": "paid"}),
    *exchange(call("get_order", id=8), {"state": "lost"}),
    *exchange(call("ship_order", id=7), "Error: no address"),
    *exchange(call("find_user"), "ann"),
]


@pytest.mark.parametrize(
    "condition",
    [
        'latest("get_order").state == "lost"',
        'latest("get_order", {"id": args.id}).state == "paid"',
        'latest(["create_order", "ship_order"], {"id": args.id}).state == "new"',
        'latest("get_order", {"id": 9}) == null',
        'latest("get_order", {"id": 7, "shop": 1}) == null',
        'results("*_order", {"id": args.id}).map(r, r.state) == ["new", "paid"]',
        'results("*", {"id": 8}).last().value().state == "lost"',
        'results("find_user") == ["ann"] && results("ship_order") == []',
    ],
)
async def test_results_are_found_by_tool_and_fields(start, condition):
    proxy = await start(rule(condition))
    answer = await proxy.review(call("refund", id=7), messages=HISTORY)
    assert answer["decision"] == "deny", answer


@pytest.mark.parametrize("text", ['latest("get_order") != null', "size(calls) > 0"])
async def test_history_read_through_a_name_needs_a_session(start, text):
    proxy = await start(let(seen=text) + rule("seen"))
    assert "X-Reviewer-Session" in (await proxy.call("refund")).detail
    assert (await proxy.call("refund", "s")).status == 200
    await proxy.call("get_order", "t")
    assert (await proxy.call("refund", "t")).status == 403


async def test_a_result_that_was_not_kept_blocks(start):
    proxy = await start(rule('latest("get_order") != null'), server="max_result_bytes = 1")
    await proxy.call("get_order", "s")
    reply = await proxy.call("refund", "s")
    assert reply.status == 422
    assert "the result of `get_order` was not kept" in reply.detail
