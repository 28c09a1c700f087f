"""Models as offline commands use them: through the cache, if there is one."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from reviewer_proxy.clients.batch import Cache
from reviewer_proxy.clients.completion import read_reply, reply_body, request_body
from reviewer_proxy.clients.llm import LlmClient, Question, api_key, read_answer
from reviewer_proxy.config.settings import LlmConfig
from reviewer_proxy.core.errors import Unavailable

_T = TypeVar("_T")


class CachedModel:
    def __init__(self, settings: LlmConfig, cache: Cache, live: LlmClient | None) -> None:
        """`live` is None where the cache writes batch files, which need no key."""
        self._settings = settings
        self._cache = cache
        self._live = live

    async def ask(self, question: Question[_T]) -> _T:
        structured = self._settings.structured_output
        body = request_body(
            self._settings, question.prompt, question.schema if structured else None
        )

        def checked(answer: Any) -> Any:
            question.read(answer)
            return answer

        async def ask_live() -> bytes:
            assert self._live
            return reply_body(await self._live.ask(dataclasses.replace(question, read=checked)))

        def read(reply: bytes) -> _T:
            return read_answer(read_reply(reply), question, structured=structured)

        return await self._cache.answer(body, read, ask_live)


class ChatModel:
    """A model that is sent whole Chat Completions requests, as an agent's is."""

    def __init__(self, settings: LlmConfig, role: str, cache: Cache | None) -> None:
        from reviewer_proxy.clients.openai_provider import OpenAIProvider  # Slow to import.

        key = "none" if cache and cache.requests else api_key(settings, role)
        self._provider = OpenAIProvider(settings, key)
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._cache = cache

    async def complete(self, request: dict[str, Any], read: Callable[[bytes], _T]) -> _T:
        """Raises Unavailable, as `read` should for a reply of no use."""
        body = request | {"model": self._settings.model} | self._settings.options

        async def ask_live() -> bytes:
            try:
                async with self._slots, asyncio.timeout(self._settings.timeout):
                    return await self._provider.post(body)
            except TimeoutError:
                raise Unavailable("it gave no answer in time") from None

        if self._cache:
            return await self._cache.answer(body, read, ask_live)
        return read(await ask_live())

    async def aclose(self) -> None:
        await self._provider.close()
