"""Reviews a stdio server's calls in this process. It opens no port."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Sequence
from functools import partial

from reviewer_proxy.app.home import Home
from reviewer_proxy.config.model import Config, McpSettings
from reviewer_proxy.domain.record import new_id
from reviewer_proxy.doors.mcp_stdio import StdioLink
from reviewer_proxy.doors.mcp_wrapper import wrap
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.upstream.backends import open_client


async def wrap_mcp_server(config: Config, name: str, command: Sequence[str]) -> None:
    secrets = {each.key_variable for each in config.all_models}
    secrets |= {config.people.webhook_env, *(each.key_env for each in config.keys.values())}
    environment = {key: value for key, value in os.environ.items() if key not in secrets}
    settings, server = config.mcp.get(name) or McpSettings(), config.server
    async with contextlib.AsyncExitStack() as stack:
        home = Home(config.store.tenant, config)
        stack.push_async_callback(home.store.aclose)
        client = await stack.enter_async_context(open_client())
        admin_url = server.url(server.admin_host, server.admin_port)
        adviser = home.use(await home.equip(config, None, client, admin_url, stack))
        stack.push_async_callback(home.finish_work)

        session = await adviser.sessions.get(f"mcp:{name}:{new_id()}")
        executor, keep_bytes = Executor(adviser), server.max_result_bytes
        open_link = partial(StdioLink, name, command, environment, settings, executor, keep_bytes)
        work = asyncio.create_task(wrap(open_link, session))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await work
