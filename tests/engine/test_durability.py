"""A write's record is on disk before the write is released, at every entry point."""

import pytest

from tests.client import call
from tests.provider import calling
from tests.sdk_agents import ChatAgent, MessagesAgent, ResponsesAgent
from tests.server.test_mcp_messages import start_mcp, tools_call  # noqa: F401

pytestmark = pytest.mark.both_stores

APPROVED = "SELECT count(*) FROM reviews WHERE decision = 'approve'"


@pytest.fixture(autouse=True)
def only_a_sync_commits(monkeypatch):
    monkeypatch.setattr("reviewer_proxy.store.writer._LINGER_SECONDS", 60)


async def test_the_review_api_syncs_before_it_answers(start, sql):
    assert (await (await start()).review(call("refund")))["decision"] == "approve"
    assert sql(APPROVED) == [(1,)]


async def test_a_hook_syncs_before_it_answers(start, sql):
    event = {"tool_name": "Bash", "tool_input": {"command": "touch a"}}
    assert (await (await start()).send("POST", "/v1/hooks/codex", json=event)).json == {}
    assert sql(APPROVED) == [(1,)]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("agent", [ChatAgent, MessagesAgent, ResponsesAgent])
async def test_a_model_proxy_syncs_before_it_releases(start_models, provider, sql, agent, streams):
    provider.script = [calling("refund", amount=5)]
    proxy = await start_models()
    assert (await agent(proxy.models_url, streams).say("Refund.")).calls
    assert sql(APPROVED) == [(1,)]


async def test_execute_and_mcp_sync_before_they_send(start_mcp, sql):  # noqa: F811
    proxy = await start_mcp("")
    await proxy.execute(call("refund", amount=5))
    assert sql(APPROVED) == [(1,)]
    await proxy.post(tools_call(arguments={"amount": 5}))
    assert sql(APPROVED) == [(2,)]
