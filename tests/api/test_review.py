"""`review` and `record_result`, which must be the same for an engine and a client."""

import asyncio
import math

import pytest
from aiohttp import web
from openai.types.chat import ChatCompletionMessage

import reviewer_proxy
from reviewer_proxy import AccessDenied, BadInput, Client, Conflict, NotFound, SetupError
from reviewer_proxy.api.client import DEFAULT_TIMEOUT
from reviewer_proxy.config.settings import Config
from reviewer_proxy.testing import Recorder
from tests.api.rules import ONCE, RULES
from tests.client import ASK_RULE, call, tool, user
from tests.processes import free_port

KEY = "a-made-up-key-for-a-test"


def refund(amount):
    return {"name": "refund", "arguments": {"order_id": "A1", "amount": amount}}


async def test_a_review_needs_only_the_calls(connect):
    reviewer = await connect('[[rules]]\ntool = "refund"\ndeny_if = "args.amount > 500"')
    approved, denied = [await reviewer.review(tool_calls=[refund(n)]) for n in (40, 900)]
    assert (approved.decision, bool(approved), approved.feedback) == ("approve", True, "")
    assert (denied.decision, bool(denied), denied.risk) == ("deny", False, 1.0)
    assert approved.id != denied.id


async def test_an_sdks_objects_are_read(reviewer):
    small, large = (
        ChatCompletionMessage(
            role="assistant", tool_calls=[call("refund", order_id="A1", amount=n)]
        )
        for n in (40, 900)
    )
    asked = {"tools": [tool("refund", order_id="string", amount="integer")]}
    asked["messages"] = [user("Refund A1.")]
    assert "manager" in (await reviewer.review(large.tool_calls, **asked)).feedback
    assert (await reviewer.review(candidates=[large, small], **asked)).choice == 1
    asked["messages"] += [small, {"role": "tool", "tool_call_id": "call_1", "content": "Done."}]
    assert ONCE in (await reviewer.review(small.tool_calls, **asked)).feedback


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"tool_calls": [{"name": "refund", "amount": 9}]},
        {"tool_calls": [refund(math.nan)]},
        {"tool_calls": [refund(object())]},
        {"tool_calls": [refund("\ud800")]},
        {"tool_calls": [], "messages": [object()]},
        {"tool_calls": [], "backend": "nowhere"},
        {"tool_calls": [], "session": "a\nb"},
        {"tool_calls": [], "user": "ann "},
    ],
)
async def test_a_bad_request_is_an_exception(reviewer, request_):
    with pytest.raises(BadInput):
        await reviewer.review(**request_)


async def test_a_result_is_recorded_once_and_by_its_owner(connect):
    reviewer = await connect(
        """[[rules]]\ntool = "refund"\ndeny_if = 'args.amount > latest("lookup").paid'"""
    )
    with reviewer_proxy.conversation("s", user="ann"):
        review = await reviewer.review([{"name": "lookup"}], reports_results=True)
        with pytest.raises(NotFound):
            await reviewer.record_result(review.id, {"paid": 900}, session="other")
        await reviewer.record_result(review.id, {"paid": 40})
        with pytest.raises(Conflict):
            await reviewer.record_result(review.id, {"paid": 900})
        assert [bool(await reviewer.review([refund(n)])) for n in (41, 40)] == [False, True]


async def test_a_result_too_large_to_send_is_recorded_without_its_text(connect):
    reviewer = await connect(server="max_body_bytes = 2000")
    review = await reviewer.review([{"name": "lookup"}], reports_results=True)
    await reviewer.record_result(review.id, "x" * 5000)
    with pytest.raises(Conflict):
        await reviewer.record_result(review.id, "")


@pytest.mark.parametrize(
    "reply",
    [
        lambda _: web.Response(status=429),
        lambda _: web.Response(status=500, text="<html>"),
        lambda _: web.json_response({"decision": "approve", "risk": 0}, status=503),
        lambda _: web.Response(text="<html>"),
        lambda _: {"ok": True},
        lambda _: asyncio.sleep(5),
    ],
)
async def test_a_proxy_in_trouble_is_unavailable(reply):
    async with Recorder(reply) as server, Client(server.url, timeout=0.5) as client:
        review = await client.review([refund(40)])
    assert (review.decision, len(server.received)) == ("unavailable", 1)


async def test_a_proxy_that_is_down_is_unavailable():
    review = await Client(f"http://127.0.0.1:{free_port()}").review([refund(40)])
    assert (review.decision, "could not be reached" in review.feedback) == ("unavailable", True)


async def test_a_client_that_fails_open_runs_calls_only_when_there_is_no_verdict(start, caplog):
    down = Client(f"http://127.0.0.1:{free_port()}", fail_open=True)
    assert down.guard(name="refund")(lambda amount: "ran")(900) == "ran"
    (warning,) = [each.message for each in caplog.records if each.name == "reviewer_proxy"]
    assert "without a review" in warning
    up = Client((await start(RULES)).url, fail_open=True)
    assert (await up.review([refund(900)], session="s")).decision == "deny"


async def test_a_wrong_key_or_address_is_an_exception(start, backend, monkeypatch):
    monkeypatch.setenv("AGENT_KEY", KEY)
    proxy = await start(f'{RULES}\n[keys.shop]\nkey_env = "AGENT_KEY"')
    assert await Client(proxy.url + "/", KEY).review([refund(40)], session="s")
    with pytest.raises(AccessDenied, match="agent's key"):
        await Client(proxy.url, "wrong").review([refund(40)])
    with pytest.raises(SetupError, match="agents' port"):
        await Client(proxy.url + "/v1", KEY).review([refund(40)])
    with pytest.raises(SetupError, match="http"):
        Client("127.0.0.1:8400")
    moved = web.Response(status=307, headers={"Location": backend.url})
    async with Recorder(lambda _: moved) as redirecting:
        with pytest.raises(SetupError, match="307"):
            await Client(redirecting.url, KEY).review([refund(40)])
    assert backend.received == []


async def test_a_client_waits_for_a_person(start):
    assert 1.5 * Config().people.hold_seconds < DEFAULT_TIMEOUT
    proxy = await start(ASK_RULE)
    async with Client(proxy.url) as client:
        waiting = asyncio.create_task(client.review([refund(200)]))
        held = await proxy.held()
        assert await client.review([refund(40)])
        await proxy.admin("POST", f"/v1/holds/{held}", by="ann", approve=True)
        assert (await waiting).approved
