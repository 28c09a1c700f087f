"""Reviews a stdio server's calls in this process. It opens no port."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Sequence
from functools import partial
from string import Template

from reviewer_proxy.app.home import Home
from reviewer_proxy.config.model import Config, McpSettings
from reviewer_proxy.domain.record import new_id
from reviewer_proxy.doors.mcp_stdio import StdioLink
from reviewer_proxy.doors.mcp_wrapper import wrap
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.upstream.backends import open_client

# What the providers' SDKs read besides the key, after `OPENAI_` or `ANTHROPIC_`.
_ACCOUNT_VARIABLES = (
    *("ADMIN_KEY", "AUTH_TOKEN", "CUSTOM_HEADERS", "WEBHOOK_SECRET", "WEBHOOK_SIGNING_KEY"),
    *("ORG_ID", "ORGANIZATION_ID", "PROJECT_ID", "WORKSPACE_ID", "PROFILE", "CONFIG_DIR"),
    *("IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE", "FEDERATION_RULE_ID", "SERVICE_ACCOUNT_ID"),
)


async def wrap_mcp_server(config: Config, name: str, command: Sequence[str]) -> None:
    environment = _environment(config, name)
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
