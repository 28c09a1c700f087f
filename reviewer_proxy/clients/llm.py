"""Asks a model for a JSON answer, within a deadline and a daily budget, with a fallback."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast

import msgspec

from reviewer_proxy.clients.completion import Completion, Prompt, Provider, Refused
from reviewer_proxy.config.settings import LlmConfig, ReviewerLlmConfig
from reviewer_proxy.core import strict_json
from reviewer_proxy.core.errors import BadInput, SetupError, Unavailable
from reviewer_proxy.store.activity import DAY
from reviewer_proxy.telemetry.events import Emit, Event, ModelAsked

if TYPE_CHECKING:
    from reviewer_proxy.clients.openai_provider import OpenAIProvider

_T = TypeVar("_T")

_ABOUT_FORMAT = re.compile(r"response_format|json_schema|output_config|structured output", re.I)
ROLES = ["reviewer", "fallback"]


@dataclass(frozen=True)
class Question(Generic[_T]):
    prompt: Prompt
    schema: dict[str, Any]
    #: Turns the parsed JSON into an answer, or raises ValueError.
    read: Callable[[Any], _T]


class LlmClient(Protocol):
    async def ask(self, question: Question[_T]) -> _T:
        """Raises Unavailable."""


@dataclass
class _Flight:
    task: asyncio.Task[Any]
    waiters: int = 0


class ModelClient:
    def __init__(
        self, settings: LlmConfig, role: str, emit: Emit, fallback: "ModelClient | None" = None
    ) -> None:
        self._provider = _connect(settings, role)
        self._timeout = settings.timeout
        self._structured = settings.structured_output
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._flights: dict[Prompt, _Flight] = {}
        self._role = role
        self._emit = emit
        self._fallback = fallback

    async def ask(self, question: Question[_T]) -> _T:
        """Raises Unavailable. Identical questions in flight share one request."""
        flight = self._flights.get(question.prompt)
        if flight is None:
            flight = _Flight(asyncio.create_task(self._ask_either(question)))
            self._flights[question.prompt] = flight
        flight.waiters += 1
        try:
            return cast(_T, await asyncio.shield(flight.task))
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                del self._flights[question.prompt]
                flight.task.cancel()

    async def post(self, body: dict[str, Any]) -> bytes:
        """Sends a whole Chat Completions request. Its deadline starts once it has a slot."""
        async with self._slots:
            return await self._in_time(cast("OpenAIProvider", self._provider).post(body))

    async def aclose(self) -> None:
        await self._provider.close()

    async def _ask_either(self, question: Question[_T]) -> _T:
        try:
            return await self._ask_once(question)
        except Unavailable:
            if self._fallback is None:
                raise
            return await self._fallback.ask(question)

    async def _ask_once(self, question: Question[_T]) -> _T:
        reply = Completion("")
        try:
            reply = await self._in_time(self._complete(question))
            answer = read_answer(reply, question, structured=self._structured)
        except Unavailable as error:
            self._report(reply, str(error))
            raise
        self._report(reply, "")
        return answer

    async def _in_time(self, work: Awaitable[_T]) -> _T:
        try:
            async with asyncio.timeout(self._timeout):
                return await work
        except TimeoutError:
            raise Unavailable(f"it gave no answer within {self._timeout:g} s") from None

    async def _complete(self, question: Question[Any]) -> Completion:
        async with self._slots:
            if self._structured:
                try:
                    return await self._provider.complete(question.prompt, question.schema)
                except Refused as error:
                    if not _ABOUT_FORMAT.search(error.body):
                        raise
            reply = await self._provider.complete(question.prompt, None)
            self._structured = False
            return reply

    def _report(self, reply: Completion, failure: str) -> None:
        tokens = (reply.input_tokens, reply.cached_tokens, reply.output_tokens)
        self._emit(ModelAsked(self._role, failure, *(max(0, count) for count in tokens)))


async def open_model(
    settings: LlmConfig, role: str, emit: Emit, stack: contextlib.AsyncExitStack
) -> ModelClient:
    fallback = None
    if isinstance(settings, ReviewerLlmConfig) and settings.fallback:
        fallback = await open_model(settings.fallback, "fallback", emit, stack)
    client = ModelClient(settings, role, emit, fallback)
    return await stack.enter_async_context(contextlib.aclosing(client))


def read_answer(reply: Completion, question: Question[_T], *, structured: bool) -> _T:
    if reply.defect:
        raise Unavailable(reply.defect)
    text = reply.text
    if not structured:
        text = _unwrapped(text)
    elif text.startswith(("```", "<think>")):
        # A server that honours the schema cannot send this; it may be a quotation.
        raise Unavailable(
            "its reply was fenced; if its server ignores JSON schemas, "
            "set structured_output = false"
        )
    try:
        return question.read(strict_json.loads(text.encode()))
    except (BadInput, msgspec.ValidationError, ValueError):
        raise Unavailable("its reply was not the JSON that was asked for") from None


def _unwrapped(text: str) -> str:
    """Less a leading thought, and a fence around all the rest."""
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    if text.startswith("```") and text.endswith("```"):
        text = text[3:-3].removeprefix("json")
    return text


def _connect(settings: LlmConfig, role: str) -> Provider:
    """Imports only the SDK that is used: each takes a good part of a second."""
    key = _api_key(settings, role)
    if settings.provider == "anthropic":
        from reviewer_proxy.clients.anthropic_provider import AnthropicProvider

        return AnthropicProvider(settings, key)
    from reviewer_proxy.clients.openai_provider import OpenAIProvider

    return OpenAIProvider(settings, key)


def _api_key(settings: LlmConfig, role: str) -> str:
    variable = settings.key_variable
    if variable is None:
        return "none"  # Given no key at all, the SDK would look for the provider's own.
    if key := os.environ.get(variable, "").strip():
        return key
    # A key pasted in by mistake must not be echoed.
    named = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable) else "that api_key_env names"
    raise SetupError(f"the {role} model needs a key, but the variable {named} is not set")


class Budget:
    def __init__(self) -> None:
        self._spent: dict[int, int] = {}

    @property
    def spent(self) -> int:
        return self._spent.get(today(), 0)

    def observe(self, event: Event) -> None:
        if type(event) is ModelAsked and event.role in ROLES:
            self._spent = {today(): self.spent + event.input_tokens + event.output_tokens}

    def take_in(self, day: int, stored: int) -> None:
        """The store's sum counts other processes too, but lags a second behind this one."""
        if day == today():
            self._spent = {day: max(self.spent, stored)}


class Budgeted(msgspec.Struct, frozen=True):
    model: LlmClient
    budget: Budget
    limit: int

    async def ask(self, question: Question[_T]) -> _T:
        if self.budget.spent >= self.limit:
            raise Unavailable("limits.reviewer_tokens_per_day is spent until midnight UTC")
        return await self.model.ask(question)


def today() -> int:
    return int(time.time() // DAY)
