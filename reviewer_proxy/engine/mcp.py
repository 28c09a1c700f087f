"""Reviews an MCP `tools/call` against the server's own tool list, whatever the transport."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from reviewer_proxy.clients.stdio import own_id
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.outcome import NOT_SENT, SHORT_RESULT, Outcome
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.results import Release, Send
from reviewer_proxy.engine.review import ReviewRequest
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.prompting.feedback import in_place_of_a_result, unavailable
from reviewer_proxy.protocols import mcp
from reviewer_proxy.receipts.check import ResultCheck
from reviewer_proxy.reviewers.schema import fits

#: Sends one of the proxy's own requests, and returns the response. Raises Unavailable.
Ask = Callable[[mcp.McpMessage], Awaitable[mcp.Json]]

_SHORTEST_LIFE, _LONGEST_LIFE = 5.0, 60.0
_LIST_SECONDS = 60
_MOST_PAGES = 1000


class McpClient:
    """What the proxy keeps for one client of one server. Servers may list tools per client."""

    def __init__(self, trust_annotations: bool) -> None:
        self.trust_annotations = trust_annotations
        self._toolset = NO_TOOLSET
        self._fresh_until = 0.0
        self._listed_at = 0.0
        self._listing = asyncio.Lock()
        #: By id, the calls under review, and whether the client has since cancelled each.
        self.cancelled: dict[mcp.RequestId | None, bool] = {}
        #: What ends the wait of each, if it is held for a person.
        self.withdrawals: dict[mcp.RequestId | None, Callable[[], None]] = {}

    def note(self, message: mcp.McpMessage) -> None:
        """Call with each message of the client's that is relayed."""
        if message.method == "tools/list":
            self.forget_tools()
        elif message.cancels is not None and message.cancels in self.cancelled:
            self.cancelled[message.cancels] = True
            self.withdrawals.get(message.cancels, lambda: None)()

    def forget_tools(self) -> None:
        self._fresh_until = 0.0

    async def toolset(self, message: mcp.McpMessage, ask: Ask) -> ToolSet:
        """Listed afresh if the call does not fit, so that an old list never blocks a good call."""
        assert message.call
        asked_at = time.monotonic()
        if asked_at < self._fresh_until and fits(message.call, self._toolset):
            return self._toolset
        async with self._listing:
            if self._listed_at < asked_at:
                try:
                    async with asyncio.timeout(_LIST_SECONDS):
                        await self._list(message, ask)
                except TimeoutError:
                    raise Unavailable("the MCP server did not list its tools in time") from None
                except (AttributeError, TypeError):
                    raise Unavailable("the MCP server's tool list cannot be read") from None
        return self._toolset

    async def _list(self, beside: mcp.McpMessage, ask: Ask) -> None:
        started, cursor = time.monotonic(), None
        tools: list[mcp.Json] = []
        for _ in range(_MOST_PAGES):
            request = mcp.read_message(mcp.list_request(beside, own_id(), cursor))
            response = await ask(request)
            if "result" not in response:
                if not mcp.blames_client(response):
                    raise Unavailable("the MCP server failed to list its tools")
                # It refuses this client, so let it say why in answer to the client's own call.
                self._toolset, self._fresh_until = NO_TOOLSET, 0.0
                return
            page = response["result"]
            tools += page.get("tools") or ()
            # An empty cursor means more pages, unless a server gives it for ever.
            cursor, previous = page.get("nextCursor"), cursor
            if cursor in (None, previous):
                break
        self._toolset = mcp.toolset(tools, trust_annotations=self.trust_annotations)
        given = page.get("ttlMs")
        life = given / 1000 if isinstance(given, int | float) else _LONGEST_LIFE
        self._listed_at = started
        self._fresh_until = started + min(max(life, _SHORTEST_LIFE), _LONGEST_LIFE)


class McpResultReader:
    """Reads a server's response over either transport, and adds a call's receipt to it."""

    def __init__(self, check: ResultCheck | None = None, limit: int = 0) -> None:
        self._check = check
        self.hold_bytes = limit if check and check.shows_receipts else 0
        is_wanted = check and (check.is_remembered or check.checks_body)
        self._keep_bytes = limit if is_wanted else min(limit, SHORT_RESULT) if check else 0

    def outcome(self, response: mcp.Json) -> Outcome:
        return mcp.outcome_of(response, self._keep_bytes)

    def answer(self, data: bytes, response: mcp.Json) -> tuple[Outcome, bytes]:
        outcome = self.outcome(response)
        is_result = "result" in response and outcome.text is not None
        receipt = self._check.text_for(outcome) if self._check and is_result else ""
        return outcome, mcp.with_block(data, receipt) if receipt else data


class McpCall(msgspec.Struct, frozen=True, kw_only=True):
    server: str
    message: mcp.McpMessage
    client: McpClient
    session: Session | None
    user: str | None = None
    needs_approval: bool = False
    ask: Ask
    #: Sends the message on, and relays the answer.
    send: Send
    #: May raise a Refusal, once the tool is known.
    vet: Callable[[ToolSet], None] = lambda toolset: None


async def run_call(engine: Engine, made: McpCall) -> bytes | None:
    """Returns the proxy's own answer where the call was not sent."""
    message, client = made.message, made.client
    assert message.call
    received, sent = time.perf_counter(), False

    async def send(release: Release) -> Outcome:
        nonlocal sent
        sent = not client.cancelled.get(message.id)
        return await made.send(release) if sent else NOT_SENT

    client.cancelled[message.id] = False
    try:
        enforced = engine.pipeline.tool_policies.of(made.server, NO_TOOLSET, message.call).mode
        toolset = await _toolset(made, enforced == "enforce")
        asked = ReviewRequest(
            door="mcp",
            backend=made.server,
            drafts=(Draft((message.call,)),),
            toolset=toolset,
            session=made.session,
            user=made.user,
            needs_approval=made.needs_approval,
            received=received,
        )
        client.withdrawals[message.id] = partial(engine.approvals.wake, asked.id)
        review = await engine.submit(asked, send)
    except Unavailable as error:
        return mcp.rejection(
            message, unavailable("", str(error)).feedback, {"decision": "unavailable"}
        )
    finally:
        client.cancelled.pop(message.id, None)
        client.withdrawals.pop(message.id, None)
    if sent:
        return None
    if review.released is not None or review.verdict is None:
        return mcp.error(message.id, mcp.INTERNAL_ERROR, "The call was cancelled and did not run.")
    details = {"id": review.id, "decision": review.verdict.decision}
    return mcp.rejection(message, in_place_of_a_result(message.call, review.verdict), details)


async def _toolset(made: McpCall, enforced: bool) -> ToolSet:
    try:
        toolset = await made.client.toolset(made.message, made.ask)
    except Unavailable:
        if enforced:
            raise
        return NO_TOOLSET
    if enforced:
        made.vet(toolset)
    return toolset
