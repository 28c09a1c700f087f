"""The route that a LiteLLM proxy calls as its `generic_guardrail_api`."""

import contextlib
import hashlib
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from aiohttp import web
from msgspec import Raw
from msgspec.structs import replace

from reviewer_proxy.clients.backends import REVIEW_ID_HEADER, SESSION_HEADER
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.core.record import Review
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.review_api import ReviewBody, read_toolset, read_transcript
from reviewer_proxy.web.requests import read_plain_bytes, read_user
from reviewer_proxy.web.responses import json_response

#: LiteLLM adds all but the first segment to its `api_base`.
ROUTE = "/litellm/beta/litellm_basic_guardrail_api"
_NULL = Raw(b"null")
_PASS = {"action": "NONE"}
#: Kinds of tool that the agent runs, and whose calls LiteLLM does not show a guardrail.
_UNSEEN_TYPES = (
    "custom",
    "local_shell",
    "shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
)
_UNSEEN = (
    "LiteLLM does not show reviewer-proxy the calls of `{}` tools, so they could not be reviewed. "
    "Declare it as a function, or use reviewer-proxy's model proxy."
)


class _Caller(msgspec.Struct):
    user_api_key_hash: str | None = None
    user_api_key_user_id: str | None = None
    user_api_key_end_user_id: str | None = None


class _Event(msgspec.Struct):
    input_type: Literal["request", "response"]
    litellm_call_id: str | None = None
    structured_messages: Raw = _NULL
    tools: Raw = _NULL
    request_data: _Caller = msgspec.field(default_factory=_Caller)
    request_headers: dict[str, str] | None = None

    @property
    def exchange(self) -> str | None:
        """A name that a request and its response share."""
        both = msgspec.json.encode([self.request_data.user_api_key_hash, self.litellm_call_id])
        return self.litellm_call_id and f"litellm-{hashlib.sha256(both).hexdigest()[:32]}"

    @property
    def unseen_tool(self) -> str | None:
        tools = b"[]" if self.tools == _NULL else bytes(self.tools)
        types = (tool.get("type") for tool in decode(tools, list[dict[str, Any]], "tools"))
        return next((each for each in types if each in _UNSEEN_TYPES), None)

    @property
    def session(self) -> str | None:
        headers = {name.lower(): value for name, value in (self.request_headers or {}).items()}
        named = headers.get(SESSION_HEADER.lower())
        # That is all LiteLLM says of a header that is not among its `extra_headers`.
        return None if named == "[present]" else named

    @property
    def user(self) -> str | None:
        name = self.request_data.user_api_key_end_user_id or self.request_data.user_api_key_user_id
        if name and not (name.isascii() and name.isprintable()):
            name = quote(name)
        return name and name[:256]


class LiteLlmRoute(msgspec.Struct, frozen=True):
    """LiteLLM sends the conversation before the model runs, and only the calls afterwards.

    In between it waits in a session of its own, where any replica can find it.
    """

    engine: Engine

    def routes(self) -> list[web.RouteDef]:
        return [web.post(ROUTE, self.handle)]

    async def handle(self, request: web.Request) -> web.Response:
        data = await read_plain_bytes(request)
        event = decode(data, _Event)
        user = read_user(request) or event.user
        if event.input_type == "request":
            unseen = event.unseen_tool
            if unseen and self.engine.pipeline.tool_policies.enforces_some_tool(""):
                return json_response(_blocked(_UNSEEN.format(unseen)))
            # Any other fault is left to the review, which will know what is missing.
            with contextlib.suppress(BadInput, Unavailable):
                await self._keep_conversation(event, user)
            return json_response(_PASS)
        calls = ReviewBody.read(data).tool_calls
        if not calls:
            return json_response(_PASS)
        review = await self._review(event, ReviewBody(tool_calls=calls), user)
        answer = _blocked(review.told.feedback) if review.released is None else _PASS
        return json_response(answer, headers={REVIEW_ID_HEADER: review.id})

    async def _keep_conversation(self, event: _Event, user: str | None) -> None:
        if event.exchange and _NULL not in (event.tools, event.structured_messages):
            transcript = read_transcript(bytes(event.structured_messages))
            toolset = read_toolset(bytes(event.tools))
            kept = await self.engine.sessions.join(event.exchange, user)
            await self.engine.sessions.supply(kept, transcript, toolset)

    async def _review(self, event: _Event, body: ReviewBody, user: str | None) -> Review:
        engine = self.engine
        kept = await engine.sessions.join(event.exchange, user) if event.exchange else None
        if not (kept and kept.transcript.messages):
            # In a session, a rule would take the missing history for an empty one.
            return await engine.submit(await engine.request_for(body, "review", None, user))
        asked = await engine.request_for(body, "review", event.session, user)
        # LiteLLM's list of tools leaves out the names of some that are built in.
        toolset = replace(kept.toolset, closed=False)
        return await engine.submit(replace(asked, transcript=kept.transcript, toolset=toolset))


def _blocked(reason: str) -> dict[str, str]:
    return {"action": "BLOCKED", "blocked_reason": reason}
