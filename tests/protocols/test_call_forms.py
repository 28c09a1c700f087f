"""Each framework's way of writing a call is read whole, or refused."""

import codecs
import json

import pytest

from reviewer_proxy.evaluate.datasets import parse_trace
from reviewer_proxy.protocols import mcp
from reviewer_proxy.protocols.llm.chat import ChatExchange
from tests.client import call, user

RULES = """
[[rules]]
tool = "refund"
deny_if = "has(args.amount) && args.amount > 500"
[[rules]]
tool = "close"
deny_if = 'calls.exists(c, c.tool == "refund" && c.ok && has(c.args.amount) && c.args.amount > 500)'
"""


def forms(amount):
    given = {"amount": amount}
    text, named = json.dumps(given), {"name": "refund", "id": "1"}
    function = {"name": "refund", "arguments": text}
    return [
        named | {"args": given, "type": "tool_call"},  # LangChain
        named | {"args": text, "index": 0, "type": "tool_call_chunk"},
        named | {"input": given, "type": "tool_use", "caller": {"type": "direct"}},  # Anthropic
        named | {"parameters": given},
        named | {"Arguments": given},
        named | {"arguments": None, "args": given},
        {"functionCall": named | {"args": given}, "thoughtSignature": "c2ln"},  # Gemini
        {"toolUse": {"toolUseId": "1", "name": "refund", "input": given}},  # Bedrock
        {"type": "tool-call", "toolCallId": "1", "toolName": "refund", "input": text},  # Vercel
        {"tool_name": "refund", "args": text, "tool_call_id": "1", "part_kind": "tool-call"},
        function | {"type": "function_call", "id": "fc", "call_id": "1", "status": "completed"},
        {"id": "1", "function": {"name": "refund", "args": given}},
        {"id": "1", "function": {"name": "refund"}, "args": given},
        {"id": "1", "function": function | {"parsed_arguments": given}, "new_flag": True},
        {"id": "1", "function": function, "extra_content": {"google": {"thought_signature": "s"}}},
        {"id": "1", "function": function, "provider_specific_fields": {"a": 1}},
    ]


UNREADABLE = [
    '{"name": "refund", "arguments": {}, "args": {"amount": 900}}',
    '{"name": "refund", "arguments": {"amount": 900}, "input": "x"}',
    '{"name": "refund", "arguments": {"amount": 900}, "arguments": {}}',
    '{"function": {"name": "refund", "arguments": "{\\"amount\\": 900}", "arguments": "{}"}}',
    '{"function": {"name": "refund", "arguments": "{}"}, "arguments": {"amount": 900}}',
    '{"name": "refund", "data": {"amount": 900}}',
    '{"name": "refund", "arguments": {"to": 1}, "more": {"amount": 900}}',
    '{"name": "refund", "amount": 900}',
    '{"name": "refund", "order_id": "A1"}',
]


async def test_every_form_of_a_call_is_reviewed_and_run_with_its_arguments(start, backend):
    proxy = await start(RULES)
    for wrong, right in zip(forms(900), forms(5), strict=True):
        assert (await proxy.review(wrong))["decision"] == "deny", wrong
        assert (await proxy.execute(wrong)).status == 403
        assert (await proxy.execute(right)).json["results"][0]["tool_call_id"] == "1"
        assert backend.received.pop().json == {"amount": 5}
    bare = {"type": "function_call", "name": "ping", "call_id": "1", "status": "completed"}
    assert (await proxy.review(bare))["decision"] == "approve"


async def test_what_cannot_be_read_whole_is_refused(start, backend):
    proxy, wrong, harmless = await start(), json.dumps(forms(900)[0]), json.dumps(call("close"))
    past = '{"tool_calls": [%s], "messages": [{"role": "assistant", "tool_calls": [%s]}]}'
    for body in (
        *(f'{{"tool_calls": [{each}]}}' for each in UNREADABLE),
        *(past % (harmless, each) for each in UNREADABLE),
        f'{{"tool_calls": [{wrong}], "tool_calls": []}}',
        f'{{"tool_calls": [], "toolCalls": [{wrong}]}}',
        f'{{"candidates": [{{"content": "So.", "toolCalls": [{wrong}]}}]}}',
        f'{{"candidates": [{{"tool_calls": [], "invalid_tool_calls": [{wrong}]}}]}}',
    ):
        for route in ("/v1/review", "/v1/execute"):
            assert (await proxy.send("POST", route, data=body)).status == 400, body
    assert not backend.received


async def test_history_rules_see_a_past_call_in_every_form(start):
    proxy, result = await start(RULES), {"role": "tool", "tool_call_id": "1", "content": "Paid."}
    block = {"type": "tool_result", "tool_use_id": "1", "content": "Paid."}
    for amount, decision in ((900, "deny"), (5, "approve")):
        first, _, anthropic, *_ = written = forms(amount)
        for history in (
            *([{"role": "assistant", "tool_calls": [each]}, result] for each in written),
            [{"role": "ai", "content": "So.", "toolCalls": [first]}, result],
            [{"role": "assistant", "content": [anthropic]}, {"role": "user", "content": [block]}],
        ):
            answer = await proxy.review(call("close"), messages=[user("Go."), *history])
            assert answer["decision"] == decision, history


def test_an_eval_file_takes_every_form():
    drafts = [{"tool_calls": [each], "correct": False} for each in forms(900)]
    [case] = parse_trace(json.dumps({"drafts": drafts}).encode(), "line").cases
    assert [each.draft.calls[0].arguments for each in case.drafts] == [{"amount": 900}] * len(
        drafts
    )


@pytest.mark.parametrize("key", ["args", "input", "parameters"])
def test_arguments_that_a_server_or_client_may_find_elsewhere_are_a_fault(key):
    given = {"name": "refund", key: {"amount": 900}}
    assert mcp.read_message(
        mcp.encode({"id": 1, "method": "tools/call", "params": given})
    ).call.fault
    reply = {"choices": [{"message": {"tool_calls": [{"id": "1", "function": given}]}}]}
    [attempt] = ChatExchange(b"{}").read(json.dumps(reply).encode()).attempts
    assert attempt.draft.calls[0].fault


def test_a_byte_order_mark_is_no_fault_at_the_other_entry_points():
    params = {"name": "refund", "arguments": {"amount": 5}}
    line = mcp.encode({"id": 1, "method": "tools/call", "params": params})
    assert mcp.read_message(codecs.BOM_UTF8 + line) == mcp.read_message(line)
    request = json.dumps({"messages": [user("Hi.")]}).encode("utf-8-sig")
    assert ChatExchange(request).history.opening == "Hi."
