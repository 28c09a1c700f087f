"""Requests for the speed benchmark. No two are alike, so no cache can answer for the proxy."""

import itertools
import random

import orjson

_WORDS = "the order was shipped late please refund item blue small parcel thanks café check".split()  # noqa: SIM905
_LINE = {
    "type": "object",
    "required": ["sku", "quantity"],
    "properties": {
        "sku": {"type": "string"},
        "quantity": {"type": "integer", "minimum": 1},
        "note": {"type": "string"},
    },
}
REFUND = {
    "type": "object",
    "required": ["order_id", "amount"],
    "properties": {
        "order_id": {"type": "string"},
        "amount": {"type": "number"},
        "lines": {"type": "array", "items": _LINE},
    },
}
_BODY = {"content": {"application/json": {"schema": REFUND}}}
OPENAPI = {
    "openapi": "3.1.0",
    "paths": {
        f"/{name}": {"post": {"operationId": name, "requestBody": _BODY}}
        for name in ("refund", "once")
    },
}
_TURNS_PER_CONVERSATION = 20
_serial = itertools.count(1_000_000)


def prose(rng, words):
    return " ".join(rng.choices(_WORDS, k=words))


def _fill(size, make):
    items, total = [], 0
    while total < size:
        items.append(make())
        total += len(items[-1])
    return b",".join(items)


def tool_calls(size, seed):
    """Refunds whose arguments come to about `size` bytes."""
    rng = random.Random(seed)
    lines = _fill(
        size - 200,
        lambda: orjson.dumps(
            {"sku": f"S{rng.randrange(10**8)}", "quantity": 2, "note": prose(rng, 30)}
        ),
    )
    while True:
        yield b'{"order_id":"A%d","amount":%d,"lines":[%s]}' % (
            next(_serial),
            rng.randrange(1, 500),
            lines,
        )


def mcp_calls(size, seed):
    keys = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    meta = orjson.dumps({f"io.modelcontextprotocol/{key}": value for key, value in keys.items()})
    for arguments in tool_calls(size, seed):
        params = b'{"name":"refund","_meta":%s,"arguments":%s}' % (meta, arguments)
        yield b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%s}' % (
            next(_serial),
            params,
        )


def hook_events(size, seed):
    for arguments in tool_calls(size, seed):
        yield b'{"tool_name":"refund","tool_input":%s}' % arguments


def executions(size, seed):
    """Two candidates, of which a rule rejects the first."""
    for arguments in tool_calls(size, seed):
        calls = (b'{"order_id":"A1","amount":900}', arguments)
        drafts = (b'{"tool_calls":[{"name":"refund","arguments":%s}]}' % each for each in calls)
        yield b'{"candidates":[%s]}' % b",".join(drafts)


def reviews(size, seed):
    function = {"name": "refund", "parameters": REFUND}
    tools = orjson.dumps([{"type": "function", "function": function}])
    for messages, order in conversations(size, seed):
        calls = orjson.dumps([_call("call_0", order)])
        yield b'{"messages":[%s],"tools":%s,"tool_calls":%s}' % (messages, tools, calls)


def opening_turns(size, seed):
    """First requests, with a tool that is described: what the shipped scorer judges."""
    rng = random.Random(seed)
    function = {"name": "refund", "description": "Refunds an order.", "parameters": REFUND}
    tools = [{"type": "function", "function": function}]
    while True:
        order = f"A{next(_serial)}"
        messages = [{"role": "user", "content": f"Refund {order}. {prose(rng, 45)}"}]
        calls = [_call("call_0", order)]
        yield orjson.dumps({"messages": messages, "tools": tools, "tool_calls": calls})


def conversations(size, seed, convert=None):
    """Messages of about `size` bytes, and the order that the last one names.

    A conversation gains a turn with each request, and after a while a new one begins.
    """
    rng = random.Random(seed)
    convert = convert or (lambda message: message)

    def exchange():
        call_id, order = f"call_{rng.randrange(10**12)}", f"B{rng.randrange(10**7)}"
        result = {"order_id": order, "status": "delivered", "history": prose(rng, 120)}
        messages = [
            {"role": "user", "content": prose(rng, 30)},
            {"role": "assistant", "content": None, "tool_calls": [_call(call_id, order)]},
            {"role": "tool", "tool_call_id": call_id, "content": orjson.dumps(result).decode()},
        ]
        return b",".join(orjson.dumps(convert(message)) for message in messages)

    history = _fill(size - 1000, exchange)
    while True:
        opening = orjson.dumps(convert({"role": "system", "content": f"Ticket {next(_serial)}."}))
        messages = b",".join(filter(None, [opening, history]))
        for _ in range(_TURNS_PER_CONVERSATION if history else 1):
            order = f"A{next(_serial)}"
            turn = {"role": "user", "content": f"Refund {order}. {prose(rng, 45)}"}
            messages += b"," + orjson.dumps(turn)
            yield messages, order


def _call(call_id, order):
    arguments = orjson.dumps({"order_id": order, "amount": 20}).decode()
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": "refund", "arguments": arguments},
    }
