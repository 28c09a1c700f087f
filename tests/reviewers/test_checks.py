"""The schema, argument, grounding and repeat checks, through the review API."""

import pytest

from tests.client import call, exchange, tool, user

TOOLS = [
    tool("refund", "", ["amount"], amount="number", reason={"enum": ["late", "lost"]}),
    tool("get_order", order_id={"type": "string", "description": "Such as '#W0000000'."}),
    tool("find_orders", "Finds a customer's orders.", email="string"),
    tool("ping"),
]


async def test_every_call_of_a_draft_is_checked(start):
    proxy = await start()
    good = call("refund", amount=5)
    faults = [
        (call("refund", '{"amount": NaN}'), "not valid"),
        (call("refund", '{"amount": 5, "amount": 6}'), "duplicate key"),
        (call("refund", '{"amount": 5} thanks'), "trailing"),
        (call("refund", '{"amount": "\\ud800"}'), "not valid"),
        (call("refund", "[5]"), "not a JSON object"),
        (call("refund", ""), '"amount" is a required property'),
        (call("refund", amount="SECRET"), '`amount` is not of type "number"'),
        (call("refund", amount=5, reason="SECRET"), 'must be one of ["late","lost"]'),
        (call("refund", amount=5, urgent=True), "no argument `urgent`. It takes `amount`"),
        (call("Refund", amount=5), "no tool of that name"),
        (call("refunds", amount=5), "Tools that can help: `refund`"),
    ]
    for bad, cause in faults:
        answer = await proxy.review(good, bad, tools=TOOLS)
        assert answer["decision"] == "revise", bad
        assert cause in answer["feedback"]
        assert "Call 2 of 2" in answer["feedback"]
        assert "SECRET" not in answer["feedback"]
    fine = [good, call("ping", ""), call("refund", {"amount": 5}), {"name": "ping"}]
    assert (await proxy.review(*fine, tools=TOOLS))["decision"] == "approve"


async def test_empty_lists_mean_none(start):
    proxy = await start("rules = []")
    assert (await proxy.review(messages=[], tools=[]))["decision"] == "approve"
    assert (await proxy.review(candidates=[]))["choice"] is None
    assert (await proxy.review(call("ping"), tools=[]))["decision"] == "revise"
    assert (await proxy.review(call("ping")))["decision"] == "approve"


@pytest.mark.parametrize(
    "body",
    [
        {"toolcalls": [call("wipe")]},
        {"candidates": [{"calls": [call("wipe")]}]},
        {"candidates": [{"content": [{"type": "tool_use", "name": "wipe"}]}]},
        {"tool_calls": [{"type": "computer_call"}]},
        {"tool_calls": [call("wipe")], "candidates": [{"content": "hi"}]},
        {"tool_calls": [call("ping")] * 129},
        {"tool_calls": [], "messages": "hi"},
        [],
    ],
)
async def test_a_request_that_is_not_understood_is_never_approved(start, body):
    assert (await (await start()).send("POST", "/v1/review", json=body)).status == 400


async def test_legacy_and_custom_calls_meet_the_rules(start):
    proxy = await start('[[rules]]\ntool = "wipe"\ndeny_if = "true"')
    legacy = {"content": "ok", "function_call": {"name": "wipe", "arguments": "{}"}}
    custom = {"type": "custom", "custom": {"name": "Wipe", "input": "all of it"}}
    assert (await proxy.review(candidates=[legacy]))["decision"] == "deny"
    assert (await proxy.review(custom))["decision"] == "deny"


async def test_a_schema_never_makes_the_proxy_fetch(start, model):
    remote = [{"name": "a", "parameters": {"$ref": f"{model.url}/schema"}}]
    assert (await (await start()).review(call("a", x=1), tools=remote))["decision"] == "approve"
    assert not model.received


MADE_UP = [
    ("Where is my order?", call("get_order", order_id="#W4412345")),
    ("Where is my order?", call("get_order", order_id="#W0000000")),
    ("Where is ORD-1234?", call("get_order", order_id="ORD-123")),
    ("Where is my order?", call("track", items=[{"itemId": 90210}])),
    ("Cancel my trip.", call("cancel", reservation_id="ZFA04Y")),
    ("Cancel my trip.", call("cancel", booking_number="<booking number>")),
    ("Mail my landlord.", call("send", to="landlord@example.com")),
    ("How is the weather?", call("fetch", appid="YOUR_API_KEY")),
    ("List the queues.", call("fetch", url="https://api.example.com/queues")),
    ("Add a note to my order.", call("create_order_note", order_id="77120")),
]
GROUNDED = [
    ("Where is #W4412345?", call("get_order", order_id="#W4412345")),
    ("Where is order 4412345?", call("get_order", order_id="#W4412345")),
    ("It is w 441 2345.", call("get_order", order_id="W4412345")),
    ("It is four four one two.", call("get_order", order_id="4412")),
    ("Code zfa-04y.", call("cancel", reservation_id="ZFA04Y")),
    ("Show invoice 42.", call("show", invoice_id="INV-00042")),
    ("Close tickets 1001 to 1005.", call("close", ticket_id=1003)),
    ("And the one after INV-1041?", call("show", invoice_id="INV-1042")),
    ("Pay a third of 1200.", call("pay", amount=400, date="2027-03-01", page_number=100)),
    ("Pay it.", call("pay", idempotency_key="9f1c22e0", request_id="req-55019")),
    ("File a bug.", call("create_ticket", ticket_id="T-90001")),
    ("Thanks \ud83d", call("ping")),
    ("Sign me up.", call("register", id="4d8a9b1c-0000-4000-8000-123456789abc")),
    ("Use a random id.", call("tag", item_id="X-77120")),
    ("What is on today?", call("events", calendar_id="primary", user_id="me", lane_id=2)),
    ("Mail ann dot lee at acme dot com.", call("send", to="ann.lee@acme.com")),
]


async def test_grounding_stops_made_up_identifiers_and_only_those(start):
    proxy = await start()
    for expected, cases in (("revise", MADE_UP), ("approve", GROUNDED)):
        for said, made in cases:
            answer = await proxy.review(made, messages=[user(said)])
            assert answer["decision"] == expected, (said, made)


async def test_grounding_feedback_names_a_tool_that_can_help(start):
    example = call("get_order", order_id="#W0000000")
    answer = await (await start()).review(example, messages=[user("My order?")], tools=TOOLS)
    assert "`order_id` appears nowhere" in answer["feedback"]
    assert answer["feedback"].endswith("Tools that can help: `find_orders`.")
    assert "W0000000" not in answer["feedback"]


async def test_grounding_reads_results_and_is_skipped_without_the_whole_conversation(start):
    proxy = await start()
    made = call("get_order", order_id="A77120")
    asked = user("Where is my order?")
    photo = user([{"type": "image_url", "image_url": {"url": "data:,"}}])
    for fields in (
        {"messages": [asked, *exchange(call("find_orders"), ["A77120"])]},
        {"messages": [asked, *exchange(call("create_order", order_id="A77120"), "done")]},
        {"messages": [asked], "complete": False},
        {"messages": [photo]},
        {"messages": [exchange(call("find_orders"), "none")[1], asked]},
        {},
    ):
        assert (await proxy.review(made, **fields))["decision"] == "approve", fields
    own_echo = [asked, exchange(made, "")[0]]
    assert (await proxy.review(made, messages=own_echo))["decision"] == "revise"


async def test_repeats_in_a_supplied_conversation(start):
    proxy = await start()
    made = call("refund", amount=5, reason="late")
    failed = [user("Refund 5."), *exchange(made, "Error: order is closed")]

    async def decision(*messages, proposed=made):
        return (await proxy.review(proposed, messages=messages))["decision"]

    assert await decision(*failed, proposed=call("refund", reason="late", amount=5)) == "revise"
    assert await decision(*failed, proposed=call("refund", amount=4)) == "approve"
    assert await decision(*failed, user("It is open again.")) == "approve"
    assert await decision(*failed, *exchange(call("reopen"), "done")) == "approve"
    for passing in ("Error: 503 Service Unavailable", {"error": "timed out"}, {"state": "running"}):
        assert await decision(failed[0], *exchange(made, passing)) == "approve"
