"""Anthropic's Messages API."""

from typing import Any

import anthropic
from anthropic.types import Message

from reviewer_proxy.clients import completion
from reviewer_proxy.clients.completion import Completion, Prompt, Refused
from reviewer_proxy.config.settings import LlmConfig
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.telemetry.tracing import trace_headers

# The API demands a limit, and thinking counts against it.
_MAX_TOKENS = 4096
_CACHED = {"cache_control": {"type": "ephemeral"}}
_DEFECTS = {"end_turn": "", "stop_sequence": "", "refusal": completion.DECLINED}


class AnthropicProvider:
    def __init__(self, settings: LlmConfig, api_key: str) -> None:
        self._settings = settings
        self._client = anthropic.AsyncAnthropic(
            api_key=api_key,
            base_url=(settings.base_url or "https://api.anthropic.com").removesuffix("/v1"),
            max_retries=settings.retries,
            # A redirect would carry `x-api-key` to another host.
            http_client=anthropic.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        if settings.base_url:
            # The SDK fills these from the environment, and has no option to stop it.
            self._client._custom_headers = {}

    async def complete(self, prompt: Prompt, schema: dict[str, Any] | None) -> Completion:
        stable, *changing = ({"type": "text", "text": part} for part in prompt.parts)
        body: dict[str, Any] = {
            "model": self._settings.model,
            "max_tokens": _MAX_TOKENS,
            "system": [{"type": "text", "text": prompt.system} | _CACHED],
            "messages": [{"role": "user", "content": [stable | _CACHED, *changing]}],
        }
        options = self._settings.options
        if schema:
            wanted = {"format": {"type": "json_schema", "schema": schema}}
            options = options | {"output_config": options.get("output_config", {}) | wanted}
        try:
            return _read(
                await self._client.messages.create(
                    **body, extra_body=options, extra_headers=trace_headers()
                )
            )
        except anthropic.APIStatusError as error:
            raise Refused(error.status_code, error.response.text) from None
        except anthropic.APIConnectionError:
            raise Unavailable(completion.UNREACHABLE) from None
        # The SDK does not validate replies, so a stray shape fails only where it is used.
        except (anthropic.AnthropicError, AttributeError, LookupError, TypeError, ValueError):
            raise Unavailable(completion.MALFORMED) from None

    async def close(self) -> None:
        await self._client.close()


def _read(reply: Message) -> Completion:
    usage = reply.usage
    cached = usage.cache_read_input_tokens or 0
    return Completion(
        text="".join(block.text for block in reply.content if block.type == "text").strip(),
        defect=_DEFECTS.get(reply.stop_reason or "", completion.CUT_OFF),
        input_tokens=int(usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)),
        cached_tokens=int(cached),
        output_tokens=int(usage.output_tokens),
    )
