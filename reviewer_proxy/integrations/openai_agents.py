"""Reviews the tool calls of an agent of the OpenAI Agents SDK."""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec

from reviewer_proxy.api.base import GuardedCall, Guards
from reviewer_proxy.api.values import encode
from reviewer_proxy.core.conversation import Message
from reviewer_proxy.core.errors import SetupError, needing_extra
from reviewer_proxy.integrations.common import UNSEEN_INSTRUCTIONS, declaration, member
from reviewer_proxy.protocols.llm import responses_items

with needing_extra("openai-agents"):
    import agents
    from agents import FunctionTool, RunContextWrapper, ToolGuardrailFunctionOutput

_Context = TypeVar("_Context")
#: These run in this process, and the SDK has no guardrails for them.
_UNGUARDABLE = (
    agents.LocalShellTool,
    agents.ShellTool,
    agents.ApplyPatchTool,
    agents.ComputerTool,
    agents.CustomTool,
)


@dataclass
class _Run:
    """What a tool's own context does not say about the run."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    instructions: str | None = None
    items: Sequence[object] | None = None


_runs: WeakKeyDictionary[RunContextWrapper[Any], _Run] = WeakKeyDictionary()


@dataclass(kw_only=True)
class ReviewedAgent(agents.Agent[_Context]):
    """An `Agent` whose function tools and MCP tools are reviewed."""

    reviewer: Guards
    backend: str = ""
    #: False where OpenAI keeps the earlier turns, as with `previous_response_id`.
    complete: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        if not isinstance(self.hooks, _Hooks):
            self.hooks = _Hooks(self.hooks or agents.AgentHooks())

    async def get_all_tools(self, run_context: RunContextWrapper[_Context]) -> list[agents.Tool]:
        tools = await super().get_all_tools(run_context)
        for tool in tools:
            if isinstance(tool, _UNGUARDABLE):
                raise SetupError(f"a {type(tool).__name__} can be reviewed only by the model proxy")
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        guardrails = _Guardrails(self, _runs.setdefault(run_context, _Run()), functions)
        return [guardrails.added_to(t) if isinstance(t, FunctionTool) else t for t in tools]


class _Hooks(agents.AgentHooks[Any]):
    """Notes what the model is about to read, and leaves the rest to the agent's own hooks."""

    def __init__(self, own: agents.AgentHooks[Any]) -> None:
        self.own = own
        for name in dir(agents.lifecycle.AgentHooksBase):
            if name.startswith("on_") and name != "on_llm_start":
                setattr(self, name, getattr(own, name))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        run = _runs.setdefault(context, _Run())
        run.instructions, run.items = system_prompt, list(input_items)
        await self.own.on_llm_start(context, agent, system_prompt, input_items)


class _Guardrails:
    def __init__(self, agent: ReviewedAgent[Any], run: _Run, tools: list[FunctionTool]) -> None:
        self._agent, self._run = agent, run
        self._tools = [
            declaration(t.qualified_name, t.description, t.params_json_schema) for t in tools
        ]
        self._under_way: dict[RunContextWrapper[Any], _AgentsCall] = {}

    def added_to(self, tool: FunctionTool) -> FunctionTool:
        """Ours come nearest to the tool, so an approved call runs and its real result is kept."""
        before = agents.ToolInputGuardrail[Any](self._before, "reviewer-proxy")
        after = agents.ToolOutputGuardrail[Any](self._after, "reviewer-proxy")
        tool = copy.copy(tool)
        tool.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), before]
        tool.tool_output_guardrails = [after, *(tool.tool_output_guardrails or ())]
        return tool

    async def _before(self, data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context, run = data.context, self._run
        # A resumed run has made no request to the model yet.
        opening = UNSEEN_INSTRUCTIONS if run.items is None else Message("system", run.instructions)
        items = msgspec.json.decode(encode(run.items or context.turn_input))
        call = _AgentsCall(
            self._agent.reviewer,
            context.tool_name,
            context.tool_arguments,
            namespace=context.tool_namespace,
            session=member(context.run_config, "group_id") or run.id,
            user=member(context.context, "user_id"),
            messages=[*([opening] if opening.content else []), *responses_items.messages(items)],
            complete=self._agent.complete and responses_items.are_whole(items),
            tools=self._tools,
            backend=self._agent.backend,
        )
        if feedback := await call.objection():
            return ToolGuardrailFunctionOutput.reject_content(feedback)
        self._under_way[context] = call
        return ToolGuardrailFunctionOutput.allow()

    async def _after(self, data: agents.ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        if call := self._under_way.pop(data.context, None):
            await call.returned(data.output)
        return ToolGuardrailFunctionOutput.allow()


class _AgentsCall(GuardedCall[Any]):
    def read(self, value: Any) -> tuple[object, bool]:
        """By now the SDK has put its own words in place of an exception."""
        text = member(value, "text") if member(value, "type") == "text" else value
        return text, isinstance(text, str) and text.startswith("An error occurred while running")
