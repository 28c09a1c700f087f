"""`POST /v1/hooks/AGENT`: a coding agent asks before it runs a tool.

These agents run the tool if a hook fails, so every failure here is answered as a denial.
"""

import asyncio
import os
import re
import time
from pathlib import Path

import msgspec
from aiohttp import web

from reviewer_proxy.clients.backends import REVIEW_ID_HEADER
from reviewer_proxy.core.agents import SPELLINGS
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.errors import BadInput, Unavailable
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.review import ReviewRequest
from reviewer_proxy.prompting.feedback import in_place_of_a_result, unavailable
from reviewer_proxy.protocols import hooks
from reviewer_proxy.protocols.decoding import decode, members
from reviewer_proxy.protocols.keys import ARGUMENTS, fold
from reviewer_proxy.protocols.tool_calls import (
    NAMES,
    WRAPPERS,
    AnyCall,
    Fields,
    sounds_like_arguments,
    unread_arguments,
)
from reviewer_proxy.protocols.transcripts import read_transcript
from reviewer_proxy.web.requests import read_bytes, read_user, refuse_other_upstreams
from reviewer_proxy.web.responses import json_response

ROUTE = f"/v1/hooks/{{agent:{'|'.join(SPELLINGS)}}}"
# A call is held no longer than this, or the agent would give up on its hook and run the tool.
_TIMEOUT_SECONDS = 45
_EVENT = web.RequestKey("hook_event", str)
# Events that come before a call, and so must name it. No name at all counts as one.
_BEFORE_A_CALL = re.compile("|permissionrequest|(pre|before).*(tool|tooluse|call|execution)")


class HookRoute(msgspec.Struct, frozen=True):
    engine: Engine

    def routes(self) -> list[web.RouteDef]:
        return [web.post(ROUTE, self.handle)]

    async def handle(self, request: web.Request) -> web.Response:
        agent = SPELLINGS[request.match_info["agent"]]
        try:
            async with asyncio.timeout(_timeout(request) + 2):
                return await self._review(request, agent)
        except TimeoutError:
            cause = "its review took longer than a hook may"
        except (BadInput, Unavailable) as error:
            cause = str(error)
        except web.HTTPError as refusal:
            cause = refusal.text or refusal.reason
        except Exception:
            get_logger().exception("request failed")
            cause = "the proxy failed; its log says where"
        if not self.engine.pipeline.tool_policies.enforces_some_tool(agent):
            return json_response(hooks.NO_OBJECTION)
        return denial(request, cause)

    async def _review(self, request: web.Request, agent: str) -> web.Response:
        refuse_other_upstreams(request, agent)
        body = await read_bytes(request, request.client_max_size + hooks.LONGEST_TRANSCRIPT)
        received = time.perf_counter()
        payload, enclosed, written = body.partition(hooks.SEPARATOR)
        given = members(payload, "the hook's input")
        names = ((k, decode(bytes(v), object)) for k, v in given if fold(k) in hooks.EVENT_KEYS)
        event = request[_EVENT] = hooks.event_among(names)
        if hooks.is_over(event):
            return json_response(hooks.NO_OBJECTION)
        fields = Fields().adding(given, "the hook's input")
        if not (calls := _pending_calls(event, fields)):
            return json_response(hooks.NO_OBJECTION)
        if not enclosed and agent == "claude-code" and (path := fields.text("transcriptpath")):
            written = await asyncio.to_thread(_read_own_transcript, path)

        session, is_own = fields.text("sessionid"), not fields.text("agentid")
        named = session and f"{agent}:{session}"
        asked = ReviewRequest(
            door="hook",
            backend=agent,
            drafts=(Draft(calls),),
            toolset=NO_TOOLSET,
            session=await self.engine.sessions.join(named, read_user(request)) if named else None,
            user=read_user(request),
            timeout=_timeout(request),
            transcript=read_transcript(agent, written, own=is_own) if written else None,
            received=received,
        )
        review = await self.engine.submit(asked)
        answer = hooks.NO_OBJECTION
        if review.released is None and review.verdict:
            answer = hooks.objection(agent, in_place_of_a_result(calls[0], review.verdict), event)
        return json_response(answer, headers={REVIEW_ID_HEADER: review.id})


def denial(request: web.Request, cause: str) -> web.Response:
    agent = SPELLINGS[request.match_info["agent"]]
    reason = unavailable("", cause).feedback
    return json_response(hooks.objection(agent, reason, request.get(_EVENT, "")))


def _timeout(request: web.Request) -> float:
    given = request.query.get("wait", "")
    return max(1, int(given)) if given.isdecimal() and len(given) < 9 else _TIMEOUT_SECONDS


def _pending_calls(event: str, fields: Fields) -> tuple[Call, ...]:
    """Whatever the event is called: a new one may be all that stands before a call."""
    listed = decode(fields.get("toolcalls", b"[]"), list[msgspec.Raw], "`tool_calls`")
    nested = [key for key in ("tool", *sorted(WRAPPERS)) if fields.get(key, b"").startswith(b"{")]
    calls = [AnyCall.read(each) for each in (*listed, *map(fields.pop, nested))]
    is_named = not (NAMES - {"name"}).isdisjoint(fields)
    if is_named or not ARGUMENTS.isdisjoint(fields):
        calls.append(AnyCall.of(fields))
        for key in fields.keys() - ARGUMENTS:
            if sounds_like_arguments(key) and not calls[-1].arguments:
                raise unread_arguments(key)
    if not calls and _BEFORE_A_CALL.fullmatch(event):
        raise BadInput("the hook's input has no tool_name")
    return tuple(call.as_call() for call in calls)


def _read_own_transcript(path: str) -> bytes:
    """A request must not be able to name just any file on the proxy's machine."""
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects")
    file = Path(path).resolve()
    is_own = file.suffix == ".jsonl" and file.is_relative_to(folder.resolve())
    return hooks.read_tail(str(file)) if is_own else b""
