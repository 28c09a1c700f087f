"""One small agent in each real framework, with a model that follows a script.

A script is a list of turns, each a list of (tool, arguments). Each function here runs one, and
returns the results that the model was shown.
"""

import asyncio
import json

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic_ai.models.function import FunctionModel

from reviewer_proxy.integrations.langchain import ReviewMiddleware
from reviewer_proxy.integrations.openai_agents import ReviewedAgent
from reviewer_proxy.integrations.pydantic_ai import ReviewCapability

INSTRUCTIONS = "You work for a shop. The standing order is S7007."
PROMPT = "Please refund my order A1001."


def numbered(script):
    return [
        [(f"call_{t}_{n}", name, arguments) for n, (name, arguments) in enumerate(turn)]
        for t, turn in enumerate(script)
    ]


class LangChainModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def langchain_model(script):
    turns = ([{"id": i, "name": n, "args": a} for i, n, a in turn] for turn in numbered(script))
    replies = [*(AIMessage("", tool_calls=calls) for calls in turns), AIMessage("Done.")]
    return LangChainModel(messages=iter(replies))


def openai_agents_model(script):
    turns = (
        [function_call(name, json.dumps(arguments), call_id=i) for i, name, arguments in turn]
        for turn in numbered(script)
    )
    return ScriptedModel([*turns, [assistant_message("Done.")]])


def pydantic_ai_model(script):
    turns = iter(numbered(script))

    def reply(messages, info):
        calls = [pydantic_ai.ToolCallPart(n, a, i) for i, n, a in next(turns, ())]
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("Done.")])

    return FunctionModel(reply)


def langchain_agent(reviewer, tools, script, **options):
    model, middleware = langchain_model(script), [ReviewMiddleware(reviewer)]
    return create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=middleware, **options)


def langgraph_graph(reviewer, tools, script):
    model, graph = langchain_model(script), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ReviewMiddleware(reviewer).tool_node(tools))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile()


def graph_runner(build, *, is_sync):
    async def run(reviewer, tools, script, session=None, user=None):
        graph, given = build(reviewer, tools, script), {"messages": [("user", PROMPT)]}
        config = {"configurable": {"thread_id": session, "user_id": user}} if session else None
        work = asyncio.to_thread(graph.invoke, given, config) if is_sync else None
        state = await (work or graph.ainvoke(given, config))
        return [message.text for message in state["messages"] if message.type == "tool"]

    return run


async def run_openai_agents(reviewer, tools, script, session=None, user=None):
    agent = ReviewedAgent(
        name="shop",
        instructions=INSTRUCTIONS,
        model=openai_agents_model(script),
        tools=[agents.function_tool(tool) for tool in tools],
        reviewer=reviewer,
    )
    config = agents.RunConfig(tracing_disabled=True, group_id=session)
    result = await agents.Runner.run(agent, PROMPT, context={"user_id": user}, run_config=config)
    return [item["output"] for item in result.to_input_list() if "output" in item]


async def run_pydantic_ai(reviewer, tools, script, session=None, user=None):
    agent = pydantic_ai.Agent(
        pydantic_ai_model(script),
        instructions=INSTRUCTIONS,
        tools=tools,
        capabilities=[ReviewCapability(reviewer)],
    )
    result = await agent.run(PROMPT, conversation_id=session, user_id=user)
    parts = (part for message in result.all_messages() for part in message.parts)
    return [part.model_response_str() for part in parts if part.part_kind == "tool-return"]


FRAMEWORKS = {
    "langchain": graph_runner(langchain_agent, is_sync=False),
    "langchain-sync": graph_runner(langchain_agent, is_sync=True),
    "tool_node": graph_runner(langgraph_graph, is_sync=False),
    "tool_node-sync": graph_runner(langgraph_graph, is_sync=True),
    "openai-agents": run_openai_agents,
    "pydantic-ai": run_pydantic_ai,
}
