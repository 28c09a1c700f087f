"""One client's messages to and from its own stdio server, with each `tools/call` reviewed."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence

from reviewer_proxy.clients.stdio import ServerDown, StdioServer
from reviewer_proxy.config.settings import McpConfig
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.mcp import McpCall, McpClient, McpResultReader, run_call
from reviewer_proxy.engine.results import Release
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.protocols import mcp


class StdioLink:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        settings: McpConfig,
        engine: Engine,
        keep_bytes: int,
        on_message: Callable[[bytes, mcp.Json], None],
    ) -> None:
        self._name = name
        self._settings = settings
        self._engine = engine
        self._keep_bytes = keep_bytes
        self._on_message = on_message
        self._client = McpClient(settings.trust_annotations)
        self._server = StdioServer(command, environment, self._unsolicited, settings.cwd)

    async def tell(self, message: mcp.McpMessage) -> None:
        """A notification, or a response to one of the server's requests."""
        self._client.note(message)
        with contextlib.suppress(ServerDown):
            await self._server.send(message)
        if message.cancels is not None:
            self._server.forget(message.cancels)

    async def answer(self, message: mcp.McpMessage, session: Session | None) -> bytes:
        answer = b""

        async def send(release: Release | None = None) -> Outcome:
            nonlocal answer
            try:
                is_endless = message.method == "subscriptions/listen"
                async with asyncio.timeout(None if is_endless else self._settings.timeout):
                    answer, body = await self._server.request(message)
            except TimeoutError:
                problem = "The MCP server gave no answer in time. The request may have run."
                answer = mcp.error(message.id, mcp.INTERNAL_ERROR, problem)
                return UNKNOWN
            except ServerDown as down:
                answer = mcp.error(message.id, mcp.INTERNAL_ERROR, str(down))
                return UNKNOWN if down.ran else NOT_SENT
            reader = McpResultReader(release.check if release else None, self._keep_bytes)
            outcome, answer = reader.answer(answer, body)
            return outcome

        if message.call is None:
            self._client.note(message)
            await send()
            return answer
        made = McpCall(
            server=self._name,
            message=message,
            client=self._client,
            session=session,
            needs_approval=self._settings.require_approval,
            ask=self._ask,
            send=send,
        )
        return await run_call(self._engine, made) or answer

    async def aclose(self) -> None:
        await self._server.aclose()

    async def _ask(self, message: mcp.McpMessage) -> mcp.Json:
        try:
            return (await self._server.request(message))[1]
        except ServerDown as down:
            cause = "the MCP server exited while listing its tools" if down.ran else str(down)
            raise Unavailable(cause) from None

    def _unsolicited(self, line: bytes, body: mcp.Json) -> None:
        if body.get("method") == "notifications/tools/list_changed":
            self._client.forget_tools()
        self._on_message(line, body)
