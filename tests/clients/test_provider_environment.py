"""What the providers' SDKs find in the environment goes to the provider alone."""

import asyncio
import contextlib
import json
import os
import sys

import pytest

from reviewer_proxy.clients.anthropic_provider import AnthropicProvider
from reviewer_proxy.clients.batch import open_offline
from reviewer_proxy.clients.openai_provider import OpenAIProvider
from reviewer_proxy.config.settings import AgentConfig, LlmConfig
from tests.client import call

ACCOUNT = {
    **dict.fromkeys(("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"), "private"),
    **dict.fromkeys(("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_WORKSPACE_ID"), "private"),
    "ANTHROPIC_PROFILE": "private",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: private\nAuthorization: Bearer private",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: private\nAuthorization: Bearer private",
}


@pytest.fixture(autouse=True)
def account(monkeypatch):
    for name, value in ACCOUNT.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_base_url_gets_none_of_it(start, model, second_model, provider):
    model.reply = lambda _: "not a verdict"
    fallback = second_model.settings("reviewer.fallback", provider)
    proxy = await start(model.settings(provider=provider) + fallback)
    assert (await proxy.review(call("refund")))["decision"] == "approve"
    for server in (model, second_model):
        assert "private" not in str(list(server.received[0].headers.values()))
    assert ACCOUNT.items() <= os.environ.items()


async def test_nor_does_the_agents_stand_in(model):
    async with contextlib.AsyncExitStack() as stack:
        agent = await open_offline(AgentConfig(model="m", base_url=model.url), "agent", None, stack)
        await agent.complete({"messages": []}, bytes)
    assert "private" not in str(list(model.received[0].headers.values()))


@pytest.mark.parametrize("kind", [OpenAIProvider, AnthropicProvider])
async def test_the_providers_own_server_would_get_it(kind):
    provider = kind(LlmConfig(model="m"), "key")
    assert provider._client.default_headers["X-Gateway"] == "private"
    await provider.close()


async def test_a_wrapped_server_gets_none_of_it(write_config, model, tmp_path):
    models = model.settings() + model.settings("reviewer.fallback", "anthropic")
    config = write_config(models, shop='credentials = {X-Key = "${SHOP_KEY}"}')
    server = "import json, os; print(json.dumps({'method': 'env', 'params': dict(os.environ)}))"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reviewer_proxy", "mcp", "--config", config),
        *("--", sys.executable, "-c", server),
        env=os.environ | {"SHOP_KEY": "private", "ITS_OWN": "kept"},
        **dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE),
    )
    out, _ = await process.communicate(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    given = json.loads(out.splitlines()[0])["params"]
    assert given["ITS_OWN"] == "kept"
    assert given.keys().isdisjoint([*ACCOUNT, "SHOP_KEY"])
