"""A scripted provider that enforces the pairing, signature and chaining rules of three APIs."""

import asyncio
import hashlib
import itertools
import json
from typing import NamedTuple

from aiohttp import web

from tests.servers import Recorder


class Turn(NamedTuple):
    """What the model says next: text, and calls as (name, arguments)."""

    text: str = ""
    calls: tuple = ()


def calling(name, text="", /, **arguments):
    return Turn(text, ((name, json.dumps(arguments)),))


class Invalid(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Invalid(message)


def frame(data, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Provider(Recorder):
    def __init__(self):
        super().__init__()
        #: Each is a Turn, an HTTP response, or a function of the request's body that gives one.
        self.script = []
        self.sent = []
        self.refused = []
        #: Awaited before each event of a stream.
        self.pace = lambda event: asyncio.sleep(0)
        self.conversations = {}
        self._stored = {}
        self._reasoning = {}
        self._numbers = itertools.count(1)

    async def reply(self, received):
        request, path = self.request, received.target.partition("?")[0]
        api = {"completions": self._chat, "messages": self._messages, "responses": self._responses}
        if path.endswith("/items") and received.method == "POST":
            self.conversations[path.split("/")[-2]] += received.json["items"]
        if received.method != "POST" or path.split("/")[-1] not in api:
            return web.json_response({"relayed": path})
        body = received.json
        turn = self.script.pop(0) if self.script[1:] else self.script[0]
        turn = turn(body) if callable(turn) else turn
        if isinstance(turn, web.StreamResponse):
            return turn
        try:
            whole, events = api[path.split("/")[-1]](body, turn)
        except Invalid as error:
            self.refused.append(str(error))
            return web.json_response({"error": {"message": str(error)}}, status=400)

        headers = {"x-ratelimit-remaining-requests": str(100 - len(self.received))}
        self.sent.append(b"".join(events) if body.get("stream") else json.dumps(whole).encode())
        if not body.get("stream"):
            return web.Response(
                body=self.sent[-1], content_type="application/json", headers=headers
            )
        response = web.StreamResponse(headers=headers | {"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await self.pace(event)
            await response.write(event)
        return response

    def _id(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def _chat(self, body, turn):
        waiting = set()
        for position, message in enumerate(body["messages"]):
            require(message["role"] != "system" or position == 0, "a late system message")
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a result for no call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "a call has no result")
            for call in message.get("tool_calls") or ():
                require("NaN" not in call["function"]["arguments"], "arguments are not JSON")
                waiting.add(call["id"])
        require(not waiting, "a call has no result")

        calls = [
            {"id": self._id("call"), "type": "function", "function": {"name": n, "arguments": a}}
            for n, a in turn.calls
        ]
        finish = "tool_calls" if calls else "stop"
        head = {"id": self._id("chat"), "created": 1, "model": "m"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        message = {"role": "assistant", "content": turn.text or None}
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": finish}

        deltas = [{"role": "assistant"}, *({"content": t} for t in halves(turn.text) if t)]
        for index, call in enumerate(calls):
            function = call["function"]
            pieces = [call | {"function": function | {"arguments": ""}}]
            pieces += [{"function": {"arguments": half}} for half in halves(function["arguments"])]
            deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish})
        chunks = [*({"choices": [each]} for each in choices), {"choices": [], "usage": usage}]
        events = [frame(head | {"object": "chat.completion.chunk"} | c, False) for c in chunks]
        whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        return whole, [*events, b"data: [DONE]\n\n"]

    def _messages(self, body, turn):
        def sign(before, thought):
            prefix = [body.get("system"), body.get("tools"), before, thought]
            return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

        waiting, before = [], []
        for message in body["messages"]:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            answered = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            require(answered == waiting, "results must come first, one for each call")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            if waiting and body.get("thinking"):
                require(
                    blocks[0]["type"] == "thinking", "a turn with calls must open with thinking"
                )
            for block in blocks:
                require(block.get("text") != "", "an empty text block")
                if block["type"] == "thinking":
                    require(block["signature"] == sign(before, block["thinking"]), "bad signature")
                before.append([block.get(key) for key in ("thinking", "text", "input", "content")])
        require(not waiting, "a call has no result")

        parts = []
        if body.get("thinking"):
            thought = self._id("thought")
            block = {"type": "thinking", "thinking": thought, "signature": sign(before, thought)}
            deltas = [{"type": f"{k}_delta", k: block[k]} for k in ("thinking", "signature")]
            parts.append((block, {"thinking": "", "signature": ""}, deltas))
        if turn.text:
            deltas = [{"type": "text_delta", "text": half} for half in halves(turn.text)]
            parts.append(({"type": "text", "text": turn.text}, {"text": ""}, deltas))
        for name, text in turn.calls:
            block = {"type": "tool_use", "id": self._id("toolu"), "name": name}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(text)]
            parts.append((block | {"input": json.loads(text)}, {"input": {}}, deltas))

        stop = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}
        usage = {"input_tokens": 100, "output_tokens": 10}
        head = {"id": self._id("msg"), "type": "message", "role": "assistant", "model": "m"}
        opening = head | {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}]
        for index, (block, emptied, deltas) in enumerate(parts):
            stages = [("start", {"content_block": block | emptied})]
            stages += [*(("delta", {"delta": delta}) for delta in deltas), ("stop", {})]
            events += [{"type": f"content_block_{s}", "index": index} | more for s, more in stages]
        events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}})
        whole = head | stop | {"content": [part[0] for part in parts], "usage": usage}
        return whole, [*map(frame, [*events, {"type": "message_stop"}])]

    def _responses(self, body, turn):
        given = body["input"]
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        parent, conversation = body.get("previous_response_id"), body.get("conversation")
        require(not parent or parent in self._stored, "no such previous response")
        kept = self.conversations.setdefault(conversation, []) if conversation else []
        history = [*kept, *self._stored.get(parent, ()), *given]
        for item, following in zip(history, [*history[1:], {}], strict=True):
            require("_rp_" not in item.get("id", ""), "no such item")
            if item.get("type") == "reasoning":
                paired = self._reasoning.get(item.get("encrypted_content"))
                require(paired == following.get("id"), "reasoning without its following item")
        asked, answered = (
            sorted(item["call_id"] for item in history if item.get("type") == kind)
            for kind in ("function_call", "function_call_output")
        )
        require(asked == answered, "calls and outputs do not pair up")

        part = {"type": "output_text", "text": turn.text, "annotations": []}
        message = {"type": "message", "id": self._id("msg"), "role": "assistant", "content": [part]}
        output = [message | {"status": "completed"}] if turn.text else []
        for name, text in turn.calls:
            call = {"type": "function_call", "id": self._id("fc"), "call_id": self._id("call")}
            output.append(call | {"name": name, "arguments": text, "status": "completed"})
        secret = self._id("encrypted")
        self._reasoning[secret] = output[0]["id"]
        reasoning = {"type": "reasoning", "id": self._id("rs"), "summary": []}
        output.insert(0, reasoning | {"encrypted_content": secret})
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 4}
        whole = {"id": self._id("resp"), "object": "response", "created_at": 1, "model": "m"}
        whole |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        events = [("created", {"response": whole | {"status": "in_progress", "output": []}})]
        whole = whole | {"status": "completed", "output": output, "usage": usage}
        self._stored[whole["id"]] = [*history, *output]
        kept += [*given, *output]

        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"]}
            emptied = {k: v for k, v in (("arguments", ""), ("content", [])) if k in item}
            events.append(("output_item.added", at | {"item": item | emptied}))
            if "content" in item:
                at["content_index"] = 0
                events.append(("content_part.added", at | {"part": part | {"text": ""}}))
                texts = ({"delta": half, "logprobs": []} for half in halves(turn.text))
                events += [("output_text.delta", at | text) for text in texts]
            for half in halves(item["arguments"]) if "arguments" in item else ():
                events.append(("function_call_arguments.delta", at | {"delta": half}))
            events.append(("output_item.done", at | {"item": item}))
        events.append(("completed", {"response": whole}))
        return whole, [
            frame({"type": f"response.{kind}", "sequence_number": number} | fields)
            for number, (kind, fields) in enumerate(events)
        ]
