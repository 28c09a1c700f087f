"""What an error, a rejection or an unfinished result says about a call's effect."""

import pytest
from aiohttp import web

from tests.client import call, exchange, user

ONCE = """
[[rules]]
tool = "pay"
deny_if = 'calls.exists(c, c.tool == "pay" && !c.failed)'
message = "Already paid."
[[rules]]
tool = "pay"
revise_if = "args.amount > 500"
message = "Too much."
"""
NO_EFFECT = '[[review.tools]]\ntool = "pay"\nerror_effect = "none"\n'
AFTER_LOOKING = """
[[rules]]
tool = "refund"
deny_if = '!calls.exists(c, c.tool == "look" && c.ok)'
message = "Look first."
"""


def reported(text):
    return {"result": {"isError": True, "content": [{"type": "text", "text": text}]}}


def rpc_error(code, message="No."):
    return {"error": {"code": code, "message": message}}


@pytest.fixture
def start_mcp(start, backend):
    async def start_mcp(text, answer):
        def reply(received):
            listed = {"result": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}}
            body = listed if received.json["method"] == "tools/list" else answer
            return {"jsonrpc": "2.0", "id": received.json["id"]} | body

        backend.reply = reply
        return await start(f'{text}\n[mcp.bank]\nurl = "{backend.url}/mcp"')

    return start_mcp


async def pay_by_mcp(proxy, amount, session="s"):
    params = {"name": "pay", "arguments": {"amount": amount}}
    body = {"jsonrpc": "2.0", "id": amount, "method": "tools/call", "params": params}
    return (await proxy.send("POST", "/mcp/bank", session, json=body)).json


async def may_pay_after(proxy, result, made=None, **fields):
    asked, answer = exchange(made or call("pay", amount=900), result)
    verdict = await proxy.review(
        call("pay", amount=5), messages=[user("Go"), asked, answer | fields]
    )
    return verdict["decision"] == "approve"


@pytest.mark.parametrize(
    ("answer", "by_default", "with_no_effect"),
    [
        (reported("The receipt could not be sent."), False, True),
        (reported("Rate limit; try again."), False, True),
        (reported("The call was stopped and did not run."), False, True),
        (rpc_error(-32603), False, True),
        (rpc_error(7), False, True),
        (rpc_error(-32602, "Output validation error"), False, True),
        (rpc_error(-32001, "Request timed out"), False, False),
        (rpc_error(-32602), True, True),
        (rpc_error(-32601), True, True),
    ],
)
async def test_an_mcp_error_may_have_paid(start_mcp, answer, by_default, with_no_effect):
    for session, setting, runs_again in (("a", "", by_default), ("b", NO_EFFECT, with_no_effect)):
        proxy = await start_mcp(ONCE + setting, answer)
        await pay_by_mcp(proxy, 4, session)
        assert ("Already paid" not in str(await pay_by_mcp(proxy, 5, session))) == runs_again
        await proxy.stop()


@pytest.mark.parametrize(("status", "runs_again"), [(500, True), (504, False), (None, False)])
async def test_no_setting_makes_a_lost_answer_harmless(start, backend, status, runs_again):
    proxy = await start(ONCE + NO_EFFECT)

    def reply(_):
        if status is None:
            backend.request.transport.close()
        return web.Response(status=status or 200)

    backend.reply = reply
    first = await proxy.call("pay", "s", amount=4)
    assert ((await proxy.call("pay", "s", amount=5)).status != 403) == runs_again
    if status is None:
        assert not await may_pay_after(proxy, f"Error: {first.body.decode()}")


async def test_an_error_in_the_conversation_may_have_paid(start):
    for setting in ("", NO_EFFECT):
        proxy = await start(ONCE + setting)
        assert await may_pay_after(proxy, "Error: no receipt") == bool(setting)
        assert await may_pay_after(proxy, "No receipt", status="error") == bool(setting)
        assert await may_pay_after(proxy, "Error: rate limit") == bool(setting)
        assert not await may_pay_after(proxy, "Paying", status="running")


async def test_a_call_that_was_stopped_does_not_block_its_correction(start_mcp):
    proxy = await start_mcp(ONCE, {})
    by_mcp = (await pay_by_mcp(proxy, 900))["result"]
    by_http = await proxy.call("pay", "other", amount=900)
    event = {"session_id": "h", "tool_name": "pay", "tool_input": {"amount": 900}}
    by_hook = (await proxy.send("POST", "/v1/hooks/gemini-cli", json=event)).json["reason"]
    text = by_mcp["content"][0]["text"]
    for echo in (
        *(text, by_mcp, by_mcp["content"], by_mcp["content"][0], by_hook, by_http.json),
        f"Error: ToolException({text!r})\n Please fix your mistakes.",
        f"Error executing tool pay: {text}",
        f"Error calling tool 'pay': HTTP error 422: Unprocessable Entity - {by_http.json}",
        f"An error occurred while running the tool. Please try again. Error: {by_http.json}",
        f"PreToolUse:pay hook error: {by_hook}",
        f"Command blocked by PreToolUse hook: {by_hook}",
        {"error": f"Tool execution blocked: {by_hook}"},
        "The user doesn't want to proceed with this tool use.",
        "[Operation Cancelled] Reason: User did not allow tool call",
        "User rejected the tool call for `pay`",
    ):
        assert await may_pay_after(proxy, echo), echo
        assert await may_pay_after(proxy, echo, is_error=True), echo
    paid, declined = call("pay", amount=4), "The tool call was denied."
    assert not await may_pay_after(proxy, f"Paid. From the log: {text}", paid)
    assert not await may_pay_after(proxy, f"Error: paid, but the bank says: {declined}", paid)
    assert not await may_pay_after(proxy, {"text": declined}, call("pay", amount=4, note=declined))


async def test_only_a_refusal_trips_the_repeat_check(start):
    proxy, made = await start(), call("build")
    for text, status, decision in (
        ("Broken", "error", "revise"),
        ("Started", "running", "approve"),
        ("The call could not be reviewed and did not run. Try again shortly.", "error", "approve"),
    ):
        asked, answer = exchange(made, text)
        verdict = await proxy.review(
            made, messages=[user("Go"), asked, answer | {"status": status}]
        )
        assert verdict["decision"] == decision


@pytest.mark.parametrize(
    ("route", "statuses", "is_ok"),
    [
        ("messages", ["failed"], False),
        ("messages", ["running"], False),
        ("messages", ["running", "failed"], False),
        ("messages", ["running", "completed"], True),
        ("responses", ["in_progress"], False),
        ("responses", ["incomplete"], False),
        ("responses", ["completed"], True),
    ],
)
async def test_only_a_completed_result_is_ok(start, backend, route, statuses, is_ok):
    proxy = await start(f'{AFTER_LOOKING}\n[models.m]\nurl = "{backend.url}"')
    if route == "messages":
        look = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": "So far"}
        turns = [{"role": "user", "content": [result | {"status": each}]} for each in statuses]
        body = {"messages": [user("Go"), {"role": "assistant", "content": [look]}, *turns]}
        reply = {"content": [look | {"name": "refund"}], "stop_reason": "tool_use"}
    else:
        look = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "1", "output": "So far"}
        body = {"input": [user("Go"), look, result | {"status": statuses[0]}]}
        reply = {"id": "r", "output": [look | {"name": "refund"}], "status": "completed"}
    backend.reply = lambda _: reply
    tools = [{"name": "look"}, {"name": "refund"}]
    answer = await proxy.send("POST", f"/models/m/v1/{route}", json=body | {"tools": tools})
    assert answer.status == 200
    assert (b"Look first" not in answer.body) == is_ok
    assert (b"[receipt" in backend.received[0].body) == (statuses[0] == "failed")
