"""`reviewer-proxy mcp`: stands in for a stdio server on this process's own input and output."""

import asyncio
import contextlib
import os
import stat
import sys
from collections.abc import Callable

from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.doors.mcp_stdio import StdioLink
from reviewer_proxy.flows.background import Background
from reviewer_proxy.flows.session import Session
from reviewer_proxy.upstream.stdio import LONGEST_LINE
from reviewer_proxy.wire import mcp

_LAST_ANSWERS_SECONDS = 5


async def wrap(
    open_link: Callable[[Callable[[bytes, mcp.Json], None]], StdioLink], session: Session
) -> None:
    """Runs until the client closes our input."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or sys.stdin.isatty()):
        raise SetupError("the input of `mcp` must be a pipe from an MCP client, not a file")
    lines = asyncio.StreamReader(LONGEST_LINE)
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    requests = Background()
    wanted: set[mcp.RequestId | None] = set()

    async def answer(message: mcp.Message) -> None:
        line = await link.answer(message, session)
        if message.id in wanted:
            wanted.remove(message.id)
            _write(line)

    async with contextlib.aclosing(open_link(lambda line, _: _write(line))) as link:
        try:
            while line := await _next_line(lines):
                try:
                    message = mcp.read_message(line) if line.strip() else None
                except mcp.Refusal as refusal:
                    _write(refusal.body)
                    continue
                if message and message.is_request:
                    wanted.add(message.id)
                    requests.start(answer(message))
                    await asyncio.sleep(0)  # Let it reach the server ahead of what follows it.
                elif message:
                    wanted.discard(message.cancels)
                    await link.tell(message)
            await requests.drain(_LAST_ANSWERS_SECONDS)
        finally:
            await requests.drain(0)


async def _next_line(lines: asyncio.StreamReader) -> bytes:
    try:
        return await lines.readline()
    except ValueError:
        raise SetupError(f"the client sent a line of more than {LONGEST_LINE} bytes") from None


def _write(line: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
