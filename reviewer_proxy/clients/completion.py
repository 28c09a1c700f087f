"""What the proxy asks of a model and what comes back, also in Chat Completions form."""

import codecs
from typing import Any, Protocol

import msgspec

from reviewer_proxy.config.settings import LlmConfig
from reviewer_proxy.core.errors import Unavailable

UNREACHABLE = "its server cannot be reached"
MALFORMED = "its server's reply has the wrong shape"
CUT_OFF = "its reply was cut off"
DECLINED = "it refused to answer"

_DEFECTS = {"length": CUT_OFF, "content_filter": DECLINED}
_HINTS = {401: "; check its key", 404: "; check `model`, and that `base_url` has any /v1"}


class Prompt(msgspec.Struct, frozen=True):
    system: str
    #: The user message, from its most stable part to its least, so that prefix caches hit.
    parts: tuple[str, ...]


class Completion(msgspec.Struct, frozen=True):
    text: str
    #: Why the text is not an answer, such as a refusal, or "".
    defect: str = ""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


class Refused(Unavailable):
    """An HTTP error. The body may echo a key or a prompt, so it stays out of the message."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"its server answered {status}{_HINTS.get(status, '')}")
        self.body = body


class Provider(Protocol):
    async def complete(self, prompt: Prompt, schema: dict[str, Any] | None) -> Completion: ...

    async def close(self) -> None: ...


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Reply(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


def request_body(
    settings: LlmConfig, prompt: Prompt, schema: dict[str, Any] | None
) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": settings.model,
        "messages": [
            {"role": "system", "content": prompt.system},
            {"role": "user", "content": "\n\n".join(prompt.parts)},
        ],
    }
    if schema:
        wanted = {"name": "answer", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    return body | settings.options


def read_reply(body: bytes) -> Completion:
    try:
        reply = msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=_Reply, strict=False)
        choice, usage = reply.choices[0], reply.usage or _Usage()
    except (ValueError, IndexError, RecursionError):
        raise Unavailable(MALFORMED) from None
    message = choice.message
    defect = DECLINED if message.refusal else _DEFECTS.get(choice.finish_reason or "")
    return Completion(
        text=(message.content or "").strip(),
        defect=defect or "",
        input_tokens=usage.prompt_tokens or 0,
        cached_tokens=(usage.prompt_tokens_details or _Details()).cached_tokens or 0,
        output_tokens=usage.completion_tokens or 0,
    )


def reply_body(answer: Any) -> bytes:
    """How any provider's JSON answer is kept beside those from batch files."""
    return msgspec.json.encode(_Reply([_Choice(_Message(msgspec.json.encode(answer).decode()))]))
