import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reviewer_proxy.config import settings as config
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Conversation, Step
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.reviewers.rules.check import Rule
from tests.client import LIMIT_RULE, call, user
from tests.protocols.test_openapi import SHOP


def rule(condition, action="deny_if", tool="refund"):
    return f"[[rules]]\ntool = '{tool}'\n{action} = '''{condition}'''\n"


@pytest.mark.parametrize(
    ("condition", "arguments", "decision"),
    [
        ("args.amount > 500", {"amount": 500.5}, "deny"),
        ("args.amount > 500", {"amount": 10**30}, "deny"),
        ("args.amount > args.limit", {"amount": "90", "limit": "100"}, "approve"),
        ("500 < args.amount", {"amount": "900"}, "deny"),
        ("!args.confirmed", {"confirmed": "no"}, "deny"),
        ('args.zip == "01234" // "args.other"', {"zip": "01234"}, "deny"),
        ('args["ship-to"] == "moon"', {"ship-to": "moon"}, "deny"),
        ('"force" in args', {"force": None}, "deny"),
        ('"force" in args', {"other": 1}, "approve"),
        ('"x" in args.tags', {"tags": ["x"]}, "deny"),
        ('args.tags == ["x"]', {"tags": ["y"]}, "approve"),
        ("1 in args.ids", {"ids": ["1"]}, "deny"),
        ("args.ids.exists(i, i == 1)", {"ids": "1"}, "deny"),
        ("args.ids.all(i, i < 5)", {"ids": ["7"]}, "approve"),
        ("args.results_public == true", {"results_public": "true"}, "deny"),
        ('args.id == 1 || args.id == "root"', {"id": "1"}, "deny"),
        ('args.id == 1 || args.id == "root"', {"id": "ann"}, "approve"),
        ("args.items.size() > 5.5", {"items": [{"Size": "M"}]}, "approve"),
        ("args.owner == null", {"owner": None}, "deny"),
        ("size(args) > 1", {"a": 1, "b": 2}, "deny"),
        ('args.to.lowerAscii().endsWith("@rival.test")', {"to": "A@Rival.TEST"}, "deny"),
        ("math.abs(sum(args.lines.map(l, l.price))) > 9", {"lines": [{"price": -10}]}, "deny"),
        ('timestamp(args.at) < now - duration("24h")', {"at": "2001-01-01T00:00:00Z"}, "deny"),
        ('!messages.exists(m, m.role == "user" && m.content.contains("yes"))', {}, "approve"),
        ('backend == "" && method == ""', {}, "deny"),
    ],
)
async def test_what_a_rule_can_say(start, condition, arguments, decision):
    proxy = await start(rule(condition))
    answer = await proxy.review(call("refund", **arguments), messages=[user("yes, A@Rival.TEST")])
    assert answer["decision"] == decision, answer


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("args.total > 500", "`total`, which is missing"),
        ("args.note > 500", "`note` must be a number"),
        ("args.amount + args.note == args.note", "another type"),
        ("args.amount / 0 > 1", "ZeroDivisionError"),
        ("size(args.note)", "neither true nor false"),
        ("size(messages) > 9", "PUT /v1/sessions/ID"),
    ],
)
async def test_a_rule_that_cannot_be_evaluated_blocks(start, backend, condition, cause):
    forward = '[[review.tools]]\ntool = "*"\non_outage = "forward"\n'
    reply = await (await start(forward + rule(condition))).call("refund", "s", amount=5, note="hi")
    assert (reply.status, backend.received) == (422, [])
    assert cause in reply.detail


async def test_a_denial_outranks_a_revision(start, backend):
    proxy = await start(rule("true", "revise_if") + LIMIT_RULE)
    assert (await proxy.call("refund", amount=900)).status == 403
    assert (await proxy.call("refund", amount=5)).status == 422
    assert not backend.received


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rule("args.amount >"), "not valid CEL"),
        (rule("arg.amount > 5"), "unknown variable `arg`"),
        (rule("lower(args.note) == 'a' "), "unknown function `lower`"),
        (rule("1 > 2"), "can never match"),
        (rule("method in ['GET', 'delete']"), 'write "DELETE"'),
        (rule("tool.startsWith('dropAll')"), "lower case"),
        (rule("true", tool="refnud"), "the nearest are refund"),
        (rule("args.amuont > 5"), "has no argument `amuont`"),
        (rule("true", tool="getOrder"), "leaves `rules` out"),
    ],
)
async def test_a_faulty_rule_is_refused_with_its_file_and_line(start, tmp_path, text, cause):
    (tmp_path / "rules.toml").write_text(LIMIT_RULE + text)
    settings = '[review]\nrule_files = ["rules.toml"]\n'
    settings += '[[review.tools]]\ntool = "get*"\nreviewers = ["schema"]\n'
    with pytest.raises(SetupError) as raised:
        await start(settings, shop=SHOP)
    assert "rules.toml:8: " in str(raised.value)
    assert cause in str(raised.value)


async def test_a_rule_for_the_review_api_may_name_a_tool_that_no_backend_has(start):
    proxy = await start(rule("true", tool="bash") + "external = true", shop=SHOP)
    assert (await proxy.review(call("bash")))["decision"] == "deny"


PARTS = st.sampled_from(
    [
        'c.tool == "refund"',
        'c.tool == "Look"',
        '!(c.tool == "refund")',
        "c.args.id == args.id",
        "c.args.id != args.id",
        "(c.ok || c.args.id == args.id)",
        'c.tool == "refund" == false',
        "c.ok",
    ]
)
LOOPS = st.builds(
    lambda sign, joint, parts: f"{sign}calls.exists(c, {joint.join(parts)})",
    st.sampled_from(["", "!"]),
    st.sampled_from([" && ", " && ", " || "]),
    st.lists(PARTS, min_size=1, max_size=3),
)
CALLS = st.builds(
    lambda name, value: Call.of(name, {"id": value}),
    st.sampled_from(["refund", "REFUND", "look"]),
    st.sampled_from(["7", 7, "8"]),
)


@settings(max_examples=300)
@given(st.lists(LOOPS | st.just("size(calls) > 2"), min_size=1, max_size=2), CALLS, st.data())
def test_leaving_out_calls_that_cannot_matter_changes_no_answer(loops, made, data):
    outcomes = st.sampled_from([Outcome("ok"), Outcome("failed")])
    steps = data.draw(st.lists(st.builds(Step, CALLS, outcomes), max_size=4))
    context = Context(Conversation(observed=steps), NO_TOOLSET, "", None)
    condition = " && ".join(loops)
    # The second form means the same, and is not narrowed.
    narrowed, whole = (
        Rule(config.RuleConfig(tool="*", deny_if=text), {})
        for text in (condition, f"{condition} && size(calls) >= 0")
    )
    assert narrowed.holds(made, (), context) == whole.holds(made, (), context)
