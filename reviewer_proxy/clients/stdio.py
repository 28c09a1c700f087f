"""One client's own copy of a stdio MCP server. It is started again if it dies."""

import asyncio
import contextlib
import os
import secrets
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from reviewer_proxy.core.log import get_logger
from reviewer_proxy.protocols import mcp

LONGEST_LINE = 64 * 2**20
_OWN_PREFIX = "reviewer-proxy-"
_GRACE_SECONDS = 1
_START_SECONDS = 60
_POLL_SECONDS = 0.2
# Its input closes when the proxy ends, even by SIGKILL, and it then ends the server's group.
_WATCHDOG = ("/bin/sh", "-c", 'read _; kill -KILL "-$0" 2>/dev/null')


class ServerDown(Exception):
    """`ran` says whether the request may have reached the server."""

    def __init__(self, message: str, *, ran: bool) -> None:
        super().__init__(message)
        self.ran = ran


class StdioServer:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_message: Callable[[bytes, mcp.Json], None],
        folder: Path | None = None,
    ) -> None:
        self._command = command
        self._environment = environment
        self._folder = folder
        #: Gets all that is not the answer to a `request`.
        self._on_message = on_message
        self._process: asyncio.subprocess.Process | None = None
        self._readers: set[asyncio.Task[None]] = set()
        self._starting = asyncio.Lock()
        self._waiting: dict[mcp.RequestId, asyncio.Future[tuple[bytes, mcp.Json]]] = {}
        self._handshake: mcp.Json | None = None

    async def send(self, message: mcp.McpMessage) -> None:
        await self._ensure_running()
        await self._write(message.line)

    async def request(self, message: mcp.McpMessage) -> tuple[bytes, mcp.Json]:
        assert message.id is not None
        await self._ensure_running()
        answer = await self._exchange(message.id, message.line)
        if message.method == "initialize" and "result" in answer[1]:
            self._handshake = message.params
        return answer

    def forget(self, request_id: mcp.RequestId) -> None:
        """A server need not answer a request that was cancelled."""
        if (waiter := self._waiting.get(request_id)) and not waiter.done():
            waiter.set_exception(ServerDown("The request was cancelled.", ran=True))

    async def aclose(self) -> None:
        if process := self._process:
            assert process.stdin
            process.stdin.close()
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
                _signal_group(process, number)
        await asyncio.gather(*self._readers)

    async def _ensure_running(self) -> None:
        async with self._starting:
            if self._process:
                return
            try:
                self._process = await asyncio.create_subprocess_exec(
                    *self._command,
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    env=self._environment,
                    cwd=self._folder,
                    limit=LONGEST_LINE,
                    start_new_session=True,  # So that its own children can be ended with it.
                )
            except OSError as error:
                problem = f"The MCP server `{self._command[0]}` cannot start: {error.strerror}."
                raise ServerDown(problem, ran=False) from None
            reader = asyncio.create_task(self._supervise(self._process))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
            if self._handshake is not None:
                await self._shake_hands_again(self._handshake)

    async def _shake_hands_again(self, params: mcp.Json) -> None:
        request_id = own_id()
        line = mcp.encode({"id": request_id, "method": "initialize", "params": params})
        try:
            await asyncio.wait_for(self._exchange(request_id, line), _START_SECONDS)
        except (ServerDown, TimeoutError):
            raise ServerDown(
                "The MCP server exited and would not start again.", ran=False
            ) from None
        await self._write(mcp.encode({"method": "notifications/initialized"}))
        # It may have come back with other tools.
        changed = {"method": "notifications/tools/list_changed"}
        self._on_message(mcp.encode(changed), changed)

    async def _exchange(self, request_id: mcp.RequestId, line: bytes) -> tuple[bytes, mcp.Json]:
        if request_id in self._waiting:
            raise ServerDown("A request with this id is still under way.", ran=False)
        self._waiting[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self._write(line)
            return await self._waiting[request_id]
        finally:
            del self._waiting[request_id]

    async def _write(self, line: bytes) -> None:
        if not (self._process and self._process.stdin):
            raise ServerDown(
                "The MCP server exited. It starts again on the next request.", ran=False
            )
        # If the pipe is broken, the reader is about to report the server's exit.
        with contextlib.suppress(ConnectionError, RuntimeError):
            self._process.stdin.write(line + b"\n")
            await self._process.stdin.drain()

    async def _read(self, output: asyncio.StreamReader) -> None:
        with contextlib.suppress(ValueError):  # A line past the limit ends this server.
            while line := await output.readline():
                self._deliver(line.strip())

    async def _supervise(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        reader = asyncio.create_task(self._read(process.stdout))
        watchdog = await asyncio.create_subprocess_exec(
            *_WATCHDOG,
            str(process.pid),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        # A child of the server may hold its output open after it has gone.
        while not reader.done() and process.returncode is None:
            await asyncio.wait([reader], timeout=_POLL_SECONDS)
        await asyncio.wait([reader], timeout=_POLL_SECONDS)
        reader.cancel()
        self._process = None
        waiters = list(self._waiting.values())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        await watchdog.communicate(b"\n")
        code = await process.wait()
        problem = (
            f"The MCP server exited with status {code} before it answered, so the request may "
            "have run. The server starts again on the next request."
        )
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(ServerDown(problem, ran=True))

    def _deliver(self, line: bytes) -> None:
        body = mcp.server_message(line)
        request_id = None if "method" in body else body.get("id")
        waiter = self._waiting.get(request_id) if isinstance(request_id, mcp.RequestId) else None
        if waiter and not waiter.done():
            waiter.set_result((line, body))
        elif body and not str(request_id).startswith(_OWN_PREFIX):
            self._on_message(line, body)
        elif line and not body:
            get_logger().warning("an MCP server wrote a line that is not a message")


def own_id() -> str:
    return _OWN_PREFIX + secrets.token_hex(8)


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
