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
OPENAPI = {
    "openapi": "3.1.0",
    "paths": {
        "/refund": {
            "post": {
                "operationId": "refund",
                "requestBody": {"content": {"application/json": {"schema": REFUND}}},
            }
        }
    },
}
_TURNS_PER_CONVERSATION = 20
_serial = itertools.count(1_000_000)


def _prose(rng, words):
    return " ".join(rng.choices(_WORDS, k=words))


def _fill(size, make):
    items, total = [], 0
    while total < size:
        items.append(orjson.dumps(make()))
        total += len(items[-1])
    return b",".join(items)


def tool_calls(size, seed):
    """Refunds whose arguments come to about `size` bytes."""
    rng = random.Random(seed)
    lines = _fill(
        size - 200,
        lambda: {"sku": f"S{rng.randrange(10**8)}", "quantity": 2, "note": _prose(rng, 30)},
    )
    while True:
        yield b'{"order_id":"A%d","amount":%d,"lines":[%s]}' % (
            next(_serial),
            rng.randrange(1, 500),
            lines,
        )


def reviews(size, seed):
    """Conversations of about `size` bytes. Each gains a turn per request, then a new one begins."""
    rng = random.Random(seed)
    tools = orjson.dumps(
        [{"type": "function", "function": {"name": "refund", "parameters": REFUND}}]
    )

    def exchange():
        call_id, order = f"call_{rng.randrange(10**12)}", f"B{rng.randrange(10**7)}"
        result = {"order_id": order, "status": "delivered", "history": _prose(rng, 120)}
        return [
            {"role": "user", "content": _prose(rng, 30)},
            {"role": "assistant", "content": None, "tool_calls": [_call(call_id, order)]},
            {"role": "tool", "tool_call_id": call_id, "content": orjson.dumps(result).decode()},
        ]

    history = _fill(size - 1000, exchange).replace(b"}],[{", b"},{")[1:-1]
    while True:
        opening = orjson.dumps({"role": "system", "content": f"Ticket {next(_serial)}."})
        messages = b",".join(filter(None, [opening, history]))
        for _ in range(_TURNS_PER_CONVERSATION if history else 1):
            order = f"A{next(_serial)}"
            turn = {"role": "user", "content": f"Refund {order}. {_prose(rng, 45)}"}
            messages += b"," + orjson.dumps(turn)
            calls = orjson.dumps([_call("call_0", order)])
            yield b'{"messages":[%s],"tools":%s,"tool_calls":%s}' % (messages, tools, calls)


def _call(call_id, order):
    arguments = orjson.dumps({"order_id": order, "amount": 20}).decode()
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": "refund", "arguments": arguments},
    }
