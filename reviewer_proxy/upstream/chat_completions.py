"""A question and its answer in Chat Completions form, for a live server or a batch file."""

import codecs
from typing import Any

import msgspec

from reviewer_proxy.config.model import Model
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.upstream import completion
from reviewer_proxy.upstream.completion import Completion, Prompt

_DEFECTS = {"length": completion.CUT_OFF, "content_filter": completion.DECLINED}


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


def request_body(settings: Model, prompt: Prompt, schema: dict[str, Any] | None) -> dict[str, Any]:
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
        raise Unavailable(completion.MALFORMED) from None
    message = choice.message
    defect = completion.DECLINED if message.refusal else _DEFECTS.get(choice.finish_reason or "")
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
