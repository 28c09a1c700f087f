"""`reviewer-proxy mcp`: stands in for a stdio server, and reviews its calls in this process."""

import asyncio
import contextlib
import os
import signal
import stat
import sys
from collections.abc import Callable, Sequence
from functools import partial
from string import Template

from reviewer_proxy.clients.stdio import LONGEST_LINE
from reviewer_proxy.config.settings import Config, McpConfig
from reviewer_proxy.core.background import Background
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.record import new_id
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.protocols import mcp
from reviewer_proxy.server.routes.mcp.stdio import StdioLink
from reviewer_proxy.telemetry.logs import EventLog

_LAST_ANSWERS_SECONDS = 5
# What the providers' SDKs read besides the key, after `OPENAI_` or `ANTHROPIC_`.
_ACCOUNT_VARIABLES = (
    *("ADMIN_KEY", "AUTH_TOKEN", "CUSTOM_HEADERS", "WEBHOOK_SECRET", "WEBHOOK_SIGNING_KEY"),
    *("ORG_ID", "ORGANIZATION_ID", "PROJECT_ID", "WORKSPACE_ID", "PROFILE", "CONFIG_DIR"),
    *("IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE", "FEDERATION_RULE_ID", "SERVICE_ACCOUNT_ID"),
)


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

    async def answer(message: mcp.McpMessage) -> None:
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


async def wrap_mcp_server(config: Config, name: str, command: Sequence[str]) -> None:
    environment = _environment(config, name)
    settings, keep_bytes = config.mcp.get(name) or McpConfig(), config.server.max_result_bytes
    async with Engine.open(config, [EventLog(config.log, config.store.tenant).observe]) as engine:
        session = await engine.sessions.get(f"mcp:{name}:{new_id()}")
        open_link = partial(StdioLink, name, command, environment, settings, engine, keep_bytes)
        work = asyncio.create_task(wrap(open_link, session))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await work


def _environment(config: Config, name: str) -> dict[str, str]:
    """The client meant its variables for the server, apart from those that the config uses."""
    secrets = {config.people.webhook_env, *(each.key_env for each in config.keys.values())}
    for model in config.all_models:
        secrets.add(model.key_variable)
        secrets.update(f"{model.provider.upper()}_{each}" for each in _ACCOUNT_VARIABLES)
    for upstream in (*config.tools.values(), *config.models.values(), *config.mcp.values()):
        for template in upstream.credentials.values():
            secrets.update(Template(template).get_identifiers())
    if own := config.mcp.get(name):
        secrets.difference_update(own.pass_env)
    return {key: value for key, value in os.environ.items() if key not in secrets}
