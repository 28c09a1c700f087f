"""Chat Completions, at OpenAI or any compatible server."""

from typing import Any

import openai

from reviewer_proxy.clients import completion
from reviewer_proxy.clients.completion import Completion, Prompt, Refused, read_reply, request_body
from reviewer_proxy.config.settings import LlmConfig
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.telemetry.tracing import trace_headers


class OpenAIProvider:
    def __init__(self, settings: LlmConfig, api_key: str) -> None:
        self._settings = settings
        self._client = openai.AsyncOpenAI(
            api_key=api_key,
            base_url=settings.base_url or "https://api.openai.com/v1",
            max_retries=settings.retries,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        if settings.base_url:
            # The SDK fills these from the environment, and has no option to stop it.
            self._client.organization = self._client.project = self._client.admin_api_key = None
            self._client._custom_headers = {}

    async def complete(self, prompt: Prompt, schema: dict[str, Any] | None) -> Completion:
        return read_reply(await self.post(request_body(self._settings, prompt, schema)))

    async def post(self, body: dict[str, Any]) -> bytes:
        try:
            return await self._client.post(
                "/chat/completions", body=body, cast_to=bytes, options={"headers": trace_headers()}
            )
        except openai.APIStatusError as error:
            raise Refused(error.status_code, error.response.text) from None
        # On uvloop, a connection that is reset as it opens makes anyio raise AttributeError.
        except (openai.APIConnectionError, AttributeError):
            raise Unavailable(completion.UNREACHABLE) from None
        except openai.OpenAIError:
            raise Unavailable(completion.MALFORMED) from None

    async def close(self) -> None:
        await self._client.close()
