"""The same promises, held in each real framework with an engine and with a client."""

import contextlib
import sys
import time

import agents
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from reviewer_proxy import BadInput, Client, SetupError, conversation
from reviewer_proxy.integrations.openai_agents import ReviewedAgent
from reviewer_proxy.integrations.pydantic_ai import ReviewCapability
from reviewer_proxy.testing import Said
from tests import mcp_server
from tests.api.rules import ONCE, RULES
from tests.client import LIMIT_RULE
from tests.integrations import frameworks
from tests.integrations.frameworks import FRAMEWORKS, INSTRUCTIONS, PROMPT
from tests.processes import free_port

QUIET = agents.RunConfig(tracing_disabled=True)


@pytest.fixture(params=FRAMEWORKS)
def run(request):
    return FRAMEWORKS[request.param]


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def tools(refunds):
    def refund(order_id: str, amount: int) -> str:
        """Refund an order."""
        refunds.append((order_id, amount))
        time.sleep(0.03)  # So that a parallel duplicate is reviewed before this has a result.
        if amount == 13:
            raise RuntimeError("the till jammed")
        return f"Refunded {amount}."

    def lookup(order_id: str) -> dict:
        """Read an order."""
        return {"paid": 40, "linked_order": "L5005"}

    return [refund, lookup]


def refund(amount, order_id="A1001"):
    return "refund", {"order_id": order_id, "amount": amount}


async def test_a_denied_call_does_not_run_and_its_correction_does(run, reviewer, tools, refunds):
    script = [[refund(900)], [refund(800)], [refund(40)], [refund(30)]]
    denied, _, corrected, again = await run(reviewer, tools, script)
    assert refunds == [("A1001", 40)]
    assert "Refunds over 500 need a manager." in denied
    assert corrected == "Refunded 40."
    assert ONCE in again


async def test_only_one_of_parallel_duplicates_runs(run, reviewer, tools, refunds):
    results = await run(reviewer, tools, [[refund(40), refund(40), refund(41)]])
    assert len(refunds) == 1
    assert sum(ONCE in result for result in results) == 2


async def test_an_outage_of_the_model_runs_nothing(run, connect, model, tools, refunds):
    model.reply = lambda _: Said("nonsense")
    [result] = await run(await connect(model.settings()), tools, [[refund(40)]])
    assert (refunds, "could not be reviewed" in result) == ([], True)


async def test_an_unreachable_proxy_runs_nothing(run, tools, refunds):
    async with Client(f"http://127.0.0.1:{free_port()}") as client:
        [result] = await run(client, tools, [[refund(40)]])
    assert (refunds, "could not be reached" in result) == ([], True)


async def test_the_reviewer_sees_the_conversation_and_schemas(run, connect, model, tools, refunds):
    script = [[("lookup", {"order_id": "A1001"})], [refund(4, "L5005")], [refund(5, "S7007")]]
    await run(await connect(model.settings()), tools, script)
    assert refunds == [("L5005", 4), ("S7007", 5)]
    prompt = "".join(model.prompt())
    assert all(text in prompt for text in (PROMPT, "linked_order", "Refund an order."))


@pytest.mark.parametrize("name", ["langchain", "openai-agents", "pydantic-ai"])
async def test_an_identifier_that_nobody_gave_is_blocked(name, reviewer, tools, refunds):
    [result] = await FRAMEWORKS[name](reviewer, tools, [[refund(40, "Z9381")]])
    assert (refunds, "order_id" in result) == ([], True)


async def test_the_session_the_user_and_the_results_are_kept(run, connect, tools, refunds):
    reviewer = await connect("""
        [[rules]]
        tool = "refund"
        deny_if = 'args.amount > latest("lookup").paid'
    """)
    await run(reviewer, tools, [[("lookup", {"order_id": "A1001"})]], "s", "ann")
    await run(reviewer, tools, [[refund(41)], [refund(40)]], "s", "ann")
    await run(reviewer, tools, [[refund(39)]], "other", "ann")
    with conversation("s"):
        await run(reviewer, tools, [[refund(38)]], "outranked", "ann")
    assert refunds == [("A1001", 40), ("A1001", 38)]
    with pytest.raises(BadInput, match="belongs to another"):
        await reviewer.review([], session="s", user="bob")


@pytest.mark.parametrize(("effect", "amounts"), [("unknown", [13]), ("none", [13, 40])])
async def test_a_tools_exception_is_recorded(run, start, tools, refunds, effect, amounts):
    proxy = await start(f'{RULES}\n[[review.tools]]\ntool = "refund"\nerror_effect = "{effect}"')
    async with Client(proxy.url) as client:
        with contextlib.suppress(RuntimeError):  # Some frameworks end the run with it.
            await run(client, tools, [[refund(13)]], "s")
        await run(client, tools, [[refund(40)]], "s")
    assert [amount for _, amount in refunds] == amounts


async def test_a_langgraph_tool_that_was_interrupted_runs_when_resumed(reviewer):
    def refund_(order_id: str, amount: int) -> str:
        """Refund an order."""
        return f"Refunded, said {interrupt('Sure?')}."

    tools, config = [tool("refund")(refund_)], {"configurable": {"thread_id": 7}}
    agent = frameworks.langchain_agent(
        reviewer, tools, [[refund(40)]], checkpointer=InMemorySaver()
    )
    await agent.ainvoke({"messages": [("user", PROMPT)]}, config)
    state = await agent.ainvoke(Command(resume="yes"), config)
    assert state["messages"][-2].text == "Refunded, said yes."
    assert state.keys() == {"messages"}


async def test_a_pydantic_ai_tool_that_asked_for_approval_runs_when_resumed(reviewer):
    agent = pydantic_ai.Agent(
        frameworks.pydantic_ai_model([[refund(40)]]),
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[ReviewCapability(reviewer)],
    )
    ran = []

    @agent.tool(name="refund")
    def refund_(ctx: pydantic_ai.RunContext, order_id: str, amount: int) -> None:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        ran.append(amount)

    async def resume(paused, answer):
        results = pydantic_ai.DeferredToolResults(approvals={"call_0_0": answer})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)

    paused = await agent.run(PROMPT)
    await resume(
        paused, pydantic_ai.ToolApproved(override_args={"order_id": "A1001", "amount": 900})
    )
    await resume(paused, True)
    assert ran == [40]


async def test_a_reviewed_agent_keeps_its_hooks_and_its_review_when_cloned(
    reviewer, tools, refunds
):
    heard = []

    class Hooks(agents.AgentHooks):
        async def on_start(self, context, agent):
            heard.append("start")

        async def on_llm_start(self, context, agent, system_prompt, input_items):
            heard.append(system_prompt)

    original = ReviewedAgent(name="a", instructions=INSTRUCTIONS, hooks=Hooks(), reviewer=reviewer)
    agent = original.clone(model=frameworks.openai_agents_model([[refund(900), refund(40)]]))
    agent.tools.append(agents.function_tool(tools[0]))
    await agents.Runner.run(agent, PROMPT, run_config=QUIET)
    assert (refunds, heard) == ([("A1001", 40)], ["start", INSTRUCTIONS, INSTRUCTIONS])


async def test_a_reviewed_agent_covers_its_mcp_servers(connect, tmp_path):
    ledger, script = tmp_path / "ledger", [[("refund", {"amount": n})] for n in (900, 40)]
    program = {"command": sys.executable, "args": [mcp_server.__file__]}
    async with MCPServerStdio(
        program | {"env": {"LEDGER": str(ledger)}}, client_session_timeout_seconds=60
    ) as server:
        model, reviewer = frameworks.openai_agents_model(script), await connect(LIMIT_RULE)
        agent = ReviewedAgent(name="a", model=model, mcp_servers=[server], reviewer=reviewer)
        await agents.Runner.run(agent, PROMPT, run_config=QUIET)
    assert ledger.read_text() == "40\n"


async def test_a_reviewed_agent_refuses_a_tool_that_it_cannot_guard(reviewer):
    shell = agents.LocalShellTool(executor=lambda request: "")
    model = frameworks.openai_agents_model([])
    agent = ReviewedAgent(name="a", model=model, tools=[shell], reviewer=reviewer)
    with pytest.raises(SetupError, match="LocalShellTool"):
        await agents.Runner.run(agent, PROMPT, run_config=QUIET)


async def test_each_framework_builds_its_tool_from_a_guarded_function(reviewer, refunds):
    guard, script = reviewer.guard(name="refund"), [[refund(900)], [refund(40)]]

    @tool("refund")
    @guard
    async def first(order_id: str, amount: int, runtime: ToolRuntime) -> None:
        """Refund an order."""
        refunds.append(amount)

    @agents.function_tool(name_override="refund")
    @guard
    def second(context: agents.RunContextWrapper, order_id: str, amount: int) -> None:
        refunds.append(amount)

    @guard
    def third(context: pydantic_ai.RunContext, order_id: str, amount: int) -> None:
        refunds.append(amount)

    with conversation("first"):
        agent = frameworks.create_agent(frameworks.langchain_model(script), [first])
        await agent.ainvoke({"messages": [("user", PROMPT)]})
    with conversation("second"):
        agent = agents.Agent("a", model=frameworks.openai_agents_model(script), tools=[second])
        await agents.Runner.run(agent, PROMPT, run_config=QUIET)
    with conversation("third"):
        tools = [pydantic_ai.Tool(third, name="refund")]
        await pydantic_ai.Agent(frameworks.pydantic_ai_model(script), tools=tools).run(PROMPT)
    assert refunds == [40, 40, 40]
