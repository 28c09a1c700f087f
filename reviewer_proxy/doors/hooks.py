"""`POST /v1/hooks/AGENT`: a coding agent asks before it runs a tool.

These agents run the tool if a hook fails, so every failure here is answered as a denial.
"""

import asyncio
import os
import time
from pathlib import Path

import msgspec
import structlog
from aiohttp import web

from reviewer_proxy.domain.agents import SPELLINGS
from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.catalogue import NO_CATALOGUE
from reviewer_proxy.domain.errors import BadInput, Unavailable
from reviewer_proxy.doors.requests import (
    join_session,
    read_bytes,
    read_user,
    refuse_other_upstreams,
    session_id,
)
from reviewer_proxy.doors.responses import json_response
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.knowledge.feedback import unavailable
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER
from reviewer_proxy.wire import hooks
from reviewer_proxy.wire.decoding import decode
from reviewer_proxy.wire.transcripts import read_transcript

ROUTE = f"/v1/hooks/{{agent:{'|'.join(SPELLINGS)}}}"
# A call is held no longer than this, or the agent would give up on its hook and run the tool.
_PATIENCE_SECONDS = 45


class _Event(msgspec.Struct):
    hook_event_name: str = "PreToolUse"
    tool_name: str = ""
    tool_input: msgspec.Raw = msgspec.Raw(b"{}")
    session_id: str | None = None
    transcript_path: str | None = None
    agent_id: str | None = None


class HookDoor(msgspec.Struct, frozen=True):
    adviser: Adviser

    def routes(self) -> list[web.RouteDef]:
        return [web.post(ROUTE, self.handle)]

    async def handle(self, request: web.Request) -> web.Response:
        agent = SPELLINGS[request.match_info["agent"]]
        try:
            async with asyncio.timeout(_patience(request) + 2):
                return await self._review(request, agent)
        except TimeoutError:
            cause = "its review took longer than a hook may"
        except (BadInput, Unavailable) as error:
            cause = str(error)
        except web.HTTPError as refusal:
            cause = refusal.text or refusal.reason
        except Exception:
            structlog.get_logger().exception("request failed")
            cause = "the proxy failed; its log says where"
        if not self.adviser.handlings.enforces_some_tool(agent):
            return json_response(hooks.NO_OBJECTION)
        return denial(request, cause)

    async def _review(self, request: web.Request, agent: str) -> web.Response:
        refuse_other_upstreams(request, agent)
        body = await read_bytes(request, request.client_max_size + hooks.LONGEST_TRANSCRIPT)
        received = time.perf_counter()
        payload, enclosed, written = body.partition(hooks.SEPARATOR)
        event = decode(payload, _Event, "the hook's input")
        if event.hook_event_name not in ("PreToolUse", "BeforeTool"):
            return json_response(hooks.NO_OBJECTION)
        if not event.tool_name:
            raise BadInput("the hook's input has no tool_name")
        if not enclosed and agent == "claude-code" and event.transcript_path:
            written = await asyncio.to_thread(_read_own_transcript, event.transcript_path)

        named = event.session_id and session_id(f"{agent}:{event.session_id}")
        proposal = Proposal(
            door="hook",
            backend=agent,
            drafts=(Draft((_call(event),)),),
            catalogue=NO_CATALOGUE,
            session=await join_session(request, self.adviser.sessions, named) if named else None,
            user=read_user(request),
            patience=_patience(request),
            transcript=read_transcript(agent, written, own=not event.agent_id) if written else None,
            received=received,
        )
        review = await self.adviser.advise(proposal)
        answer = hooks.NO_OBJECTION
        if review.released is not None:
            await self.adviser.secure(review, proposal)
        elif review.verdict:
            answer = hooks.objection(agent, review.verdict.feedback)
        return json_response(answer, headers={REVIEW_ID_HEADER: review.id})


def denial(request: web.Request, cause: str) -> web.Response:
    agent = SPELLINGS[request.match_info["agent"]]
    return json_response(hooks.objection(agent, unavailable("", cause).feedback))


def _patience(request: web.Request) -> float:
    given = request.query.get("wait", "")
    return max(1, int(given)) if given.isdecimal() and len(given) < 9 else _PATIENCE_SECONDS


def _call(event: _Event) -> Call:
    given = bytes(event.tool_input)
    if given.startswith(b'"'):  # A tool that takes free text.
        given = b'{"input":%s}' % given
    return Call.parse(event.tool_name, given)


def _read_own_transcript(path: str) -> bytes:
    """A request must not be able to name just any file on the proxy's machine."""
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects")
    file = Path(path).resolve()
    is_own = file.suffix == ".jsonl" and file.is_relative_to(folder.resolve())
    return hooks.read_tail(str(file)) if is_own else b""
