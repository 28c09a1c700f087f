"""Loopback servers that stand in for a tool backend and for the reviewer's model, in tests."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

from aiohttp import web

from reviewer_proxy.core.verdict import Decision


class Received(NamedTuple):
    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Recorder:
    """Keeps each request, and answers with what `reply` makes of it.

    `reply` is a plain or an async function. It gives a value to send as JSON, or a response.
    """

    url: str
    port: int

    def __init__(self, reply: Callable[[Received], Any] | None = None) -> None:
        self.received: list[Received] = []
        if reply:
            self.reply = reply  # type: ignore[method-assign,assignment]

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    async def start(self) -> Self:
        app = web.Application(client_max_size=2**25)
        app.router.add_route("*", r"/{rest:[\s\S]*}", self._handle)
        self._runner = web.AppRunner(app, auto_decompress=False, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def stop(self) -> None:
        await self._runner.cleanup()

    def reply(self, received: Received) -> Any:
        return {"ok": True}

    def wrap(self, reply: Any, received: Received) -> web.StreamResponse:
        return web.json_response(reply)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        self.request = request
        received = Received(request.method, request.raw_path, request.headers, await request.read())
        self.received.append(received)
        reply = self.reply(received)
        reply = await reply if inspect.isawaitable(reply) else reply
        return reply if isinstance(reply, web.StreamResponse) else self.wrap(reply, received)


class ToolBackend(Recorder):
    """Answers `{"ok": true}` to every call, unless given a `reply`."""


class Said(NamedTuple):
    """A model's reply as raw text, which need not be a verdict or be finished."""

    text: str
    stop: Literal["done", "cut", "refusal"] = "done"


def verdict(decision: Decision, feedback: str = "") -> dict[str, Any]:
    """What a reviewer's model answers."""
    risk = 0.1 if decision == "approve" else 0.9
    return {"verdict": decision, "risk": risk, "feedback": feedback}


class ModelServer(Recorder):
    """Speaks Chat Completions and Anthropic Messages. It approves all, unless given a `reply`."""

    def reply(self, received: Received) -> Any:
        return verdict("approve")

    def wrap(self, reply: Any, received: Received) -> web.StreamResponse:
        said = reply if isinstance(reply, Said) else Said(json.dumps(reply))
        shape = _message if received.target.endswith("/v1/messages") else _completion
        return web.json_response(shape(said))

    def prompt(self, index: int = -1) -> list[str]:
        """The system text and the user text of a Chat Completions request."""
        return [message["content"] for message in self.received[index].json["messages"]]

    def settings(self, section: str = "reviewer", provider: str = "openai", **more: Any) -> str:
        """The section of a config file that points at this server."""
        base_url = self.url + ("/v1" if provider == "openai" else "")
        values = {"provider": provider, "model": "m", "base_url": base_url, "retries": 0} | more
        return f"[{section}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in values.items())


def _completion(said: Said) -> dict[str, Any]:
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


def _message(said: Said) -> dict[str, Any]:
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": said.text}],
        "stop_reason": {"done": "end_turn", "cut": "max_tokens", "refusal": "refusal"}[said.stop],
        "usage": {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7},
    }
