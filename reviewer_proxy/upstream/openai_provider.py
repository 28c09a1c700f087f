"""Chat Completions, at OpenAI or any compatible server."""

from typing import Any

import openai
from openai.types.chat import ChatCompletion

from reviewer_proxy.config.model import Model
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.upstream import completion
from reviewer_proxy.upstream.completion import Completion, Prompt, Refused

_DEFECTS = {"length": completion.CUT_OFF, "content_filter": completion.DECLINED}


class OpenAIProvider:
    def __init__(self, settings: Model, api_key: str) -> None:
        self._settings = settings
        self._client = openai.AsyncOpenAI(
            api_key=api_key,
            base_url=settings.base_url or "https://api.openai.com/v1",
            max_retries=settings.retries,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def complete(self, prompt: Prompt, schema: dict[str, Any] | None) -> Completion:
        body: dict[str, Any] = {
            "model": self._settings.model,
            "messages": [
                {"role": "system", "content": prompt.system},
                {"role": "user", "content": "\n\n".join(prompt.parts)},
            ],
        }
        if schema:
            wanted = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        try:
            reply = await self._client.chat.completions.create(
                **body, extra_body=self._settings.options
            )
            return _read(reply)
        except openai.APIStatusError as error:
            raise Refused(error.status_code, error.response.text) from None
        except openai.APIConnectionError:
            raise Unavailable(completion.UNREACHABLE) from None
        # The SDK does not validate replies, so a stray shape fails only where it is used.
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
            raise Unavailable(completion.MALFORMED) from None

    async def close(self) -> None:
        await self._client.close()


def _read(reply: ChatCompletion) -> Completion:
    choice, usage = reply.choices[0], reply.usage
    text = (choice.message.content or "").strip()
    defect = completion.DECLINED if choice.message.refusal else _DEFECTS.get(choice.finish_reason)
    if usage is None:
        return Completion(text, defect or "")
    cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
    counts = (usage.prompt_tokens, cached, usage.completion_tokens)
    return Completion(text, defect or "", *(int(count or 0) for count in counts))
