"""Requests and replies of the three model APIs, for the speed benchmark."""

import itertools
import time

import orjson

from benchmarks.workloads import REFUND, conversations

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
_WORDS = ["Certainly, ", "one ", "moment ", "please. "] * 5
_PIECES = 10
_serial = itertools.count()


def _as_responses(message):
    if message["role"] == "tool":
        output = {"call_id": message["tool_call_id"], "output": message["content"]}
        return {"type": "function_call_output"} | output
    if calls := message.get("tool_calls"):
        return {"type": "function_call", "call_id": calls[0]["id"]} | calls[0]["function"]
    return message


def _as_messages(message):
    if message["role"] == "tool":
        result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [{"type": "tool_result"} | result]}
    if calls := message.get("tool_calls"):
        given = orjson.loads(calls[0]["function"]["arguments"])
        use = {"type": "tool_use", "id": calls[0]["id"], "name": "refund", "input": given}
        return {"role": "assistant", "content": [use]}
    return message | {"role": "user"}


def requests(api, stream):
    """A workload: growing conversations, each asking to refund the order in its last turn."""
    function = {"name": "refund", "parameters": REFUND}
    key, convert, fields = {
        "chat": ("messages", None, {"tools": [{"type": "function", "function": function}]}),
        "responses": ("input", _as_responses, {"tools": [{"type": "function"} | function]}),
        "messages": (
            "messages",
            _as_messages,
            {"max_tokens": 999, "tools": [{"name": "refund", "input_schema": REFUND}]},
        ),
    }[api]
    head = orjson.dumps({"model": api, "stream": stream} | fields)[:-1]

    def workload(size, seed):
        for messages, _ in conversations(size, seed, convert):
            yield b'%s,"%s":[%s]}' % (head, key.encode(), messages)

    return workload


def reply(path, order, stream, stamped=False):
    """A sentence and a call: as one body, or as events of which each is sent on its own."""
    arguments = orjson.dumps({"order_id": order, "amount": 20}).decode()
    step = -(-len(arguments) // _PIECES)
    pieces = [arguments[start : start + step] for start in range(0, len(arguments), step)]
    words = (f"@{time.monotonic_ns()}@" if stamped else word for word in _WORDS)
    speak = _chat if "chat" in path else _responses if "responses" in path else _messages
    events = speak(f"{next(_serial)}", arguments, words, pieces)
    whole = next(events)
    return map(_frame, events) if stream else orjson.dumps(whole)


def _frame(event):
    if event is None:
        return b"data: [DONE]\n\n"
    name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
    return b"%sdata: %s\n\n" % (name, orjson.dumps(event))


def _chat(serial, arguments, words, pieces):
    head = {"id": f"chatcmpl-{serial}", "created": 1, "model": "chat"}
    call = {"id": f"call_{serial}", "type": "function"}
    made = call | {"function": {"name": "refund", "arguments": arguments}}
    message = {"role": "assistant", "content": "".join(_WORDS), "tool_calls": [made]}
    usage = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    yield head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    yield chunk({"role": "assistant"})
    yield from (chunk({"content": word}) for word in words)
    yield chunk({"tool_calls": [call | {"index": 0, "function": {"name": "refund"}}]})
    yield from (chunk({"tool_calls": [{"index": 0, "function": {"arguments": p}}]}) for p in pieces)
    yield from (chunk({}, "tool_calls") | {"usage": usage}, None)


def _messages(serial, arguments, words, pieces):
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "messages"}
    head["usage"] = {"input_tokens": 100, "output_tokens": 30}
    text = {"type": "text", "text": ""}
    use = {"type": "tool_use", "id": f"toolu_{serial}", "name": "refund", "input": {}}
    content = [text | {"text": "".join(_WORDS)}, use | {"input": orjson.loads(arguments)}]
    stop = {"stop_reason": "tool_use", "stop_sequence": None}
    yield head | stop | {"content": content}

    yield {"type": "message_start", "message": head | {"content": []}}
    said = ({"type": "text_delta", "text": word} for word in words)
    given = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    for index, (block, deltas) in enumerate([(text, said), (use, given)]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 30}}
    yield {"type": "message_stop"}


def _responses(serial, arguments, words, pieces):
    head = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": "gpt-4o"}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    part = {"type": "output_text", "text": "".join(_WORDS), "annotations": []}
    message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": [part]}
    call = {"type": "function_call", "id": f"fc_{serial}", "call_id": f"call_{serial}"}
    call |= {"name": "refund", "arguments": arguments}
    output = [item | {"status": "completed"} for item in (message, call)]
    usage = {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130}
    whole = head | {"status": "completed", "output": output, "usage": usage}
    yield whole

    begun = head | {"status": "in_progress", "output": []}
    yield {"type": "response.created", "response": begun}
    kinds = [
        ("output_text", words, {"content": []}),
        ("function_call_arguments", pieces, {"arguments": ""}),
    ]
    for index, (item, (kind, deltas, emptied)) in enumerate(zip(output, kinds, strict=True)):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        yield {"type": "response.output_item.added", "item": item | emptied} | at
        yield from ({"type": f"response.{kind}.delta", "delta": delta} | at for delta in deltas)
        yield {"type": "response.output_item.done", "item": item} | at
    yield {"type": "response.completed", "response": whole}
