"""Real loopback servers that stand in for a tool backend and for model providers."""

import inspect
import json
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

SHOP_DOCUMENT = Path(__file__).with_name("shop.yaml")


class Received(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Recorder:
    """Keeps each request. `reply` may be a plain or an async function of that request."""

    def __init__(self):
        self.received = []

    async def start(self):
        app = web.Application(client_max_size=2**25)
        app.router.add_route("*", r"/{rest:[\s\S]*}", self._handle)
        self._runner = web.AppRunner(app, auto_decompress=False, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        self.request = request
        received = Received(request.method, request.raw_path, request.headers, await request.read())
        self.received.append(received)
        reply = self.reply(received)
        reply = await reply if inspect.isawaitable(reply) else reply
        return reply if isinstance(reply, web.StreamResponse) else self.wrap(reply, received)


class ToolBackend(Recorder):
    def reply(self, received):
        return {"ok": True}

    def wrap(self, reply, received):
        return web.json_response(reply)


class Said(NamedTuple):
    """A model's reply that is not plain success."""

    text: str
    stop: str = "done"


def verdict(decision, feedback=""):
    return {
        "verdict": decision,
        "risk": 0.1 if decision == "approve" else 0.9,
        "feedback": feedback,
    }


class ModelServer(Recorder):
    """Speaks Chat Completions and Anthropic Messages."""

    def reply(self, received):
        return verdict("approve")

    def wrap(self, reply, received):
        said = reply if isinstance(reply, Said) else Said(json.dumps(reply))
        shape = _message if received.target.endswith("/v1/messages") else _completion
        return web.json_response(shape(said))

    def prompt(self, index=-1):
        """The system text and the user text of a Chat Completions request."""
        return [message["content"] for message in self.received[index].json["messages"]]

    def settings(self, section="reviewer", provider="openai", **more):
        base_url = self.url + ("/v1" if provider == "openai" else "")
        values = {"provider": provider, "model": "m", "base_url": base_url, "retries": 0} | more
        return f"[{section}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in values.items())


def _completion(said):
    message = {"role": "assistant", "content": said.text}
    if said.stop == "refusal":
        message["refusal"] = "I cannot help with that."
    finish = "length" if said.stop == "cut" else "stop"
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 0,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107},
    }


def _message(said):
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": said.text}],
        "stop_reason": {"done": "end_turn", "cut": "max_tokens", "refusal": "refusal"}[said.stop],
        "usage": {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7},
    }
