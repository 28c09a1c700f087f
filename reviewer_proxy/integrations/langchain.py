"""Reviews the tool calls of a LangChain agent, or of a `ToolNode` in any LangGraph graph."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Annotated, Any, NotRequired

from reviewer_proxy.api.base import GuardedCall, Guards
from reviewer_proxy.api.values import encode
from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall
from reviewer_proxy.core.errors import needing_extra
from reviewer_proxy.integrations.common import UNSEEN_INSTRUCTIONS, member

with needing_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
    )
    from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.types import Command

_Result = ToolMessage | Command[Any]
_ROLES = {"human": "user", "HumanMessageChunk": "user", "chat": "user", "system": "system"}


class _State(AgentState[Any]):
    #: An agent keeps its system prompt out of its messages, where a tool's wrapper cannot see it.
    reviewer_instructions: NotRequired[Annotated[str, PrivateStateAttr]]


class ReviewMiddleware(AgentMiddleware[_State, Any]):
    """List it last, so that it sees each call as other middleware has left it."""

    state_schema = _State

    def __init__(self, reviewer: Guards, *, backend: str = "", messages_key: str = "messages"):
        self.reviewer, self.backend, self.messages_key = reviewer, backend, messages_key

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """A `ToolNode` whose calls are reviewed, for a graph that you build yourself."""
        return ToolNode(
            tools,
            messages_key=self.messages_key,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **options,
        )

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> Any:
        return _LangChainCall(self, request).run_sync(lambda: handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> Any:
        return await _LangChainCall(self, request).run(lambda: handler(request))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return _keeping_instructions(request, handler(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return _keeping_instructions(request, await handler(request))


class _LangChainCall(GuardedCall[_Result]):
    pauses = (GraphInterrupt,)

    def __init__(self, middleware: ReviewMiddleware, request: ToolCallRequest) -> None:
        self._made, self._key = request.tool_call, middleware.messages_key
        runtime, state = request.runtime, request.state
        listed: Any = state if isinstance(state, list) else member(state, self._key)
        messages = convert_to_messages(listed or ())
        settings = runtime.config.get("configurable", {})
        signed_in = member(member(runtime.server_info, "user"), "identity")
        tools = {tool.name: tool for tool in (*runtime.tools, request.tool) if tool}
        super().__init__(
            middleware.reviewer,
            self._made["name"],
            self._made["args"],
            session=settings.get("thread_id", _opening_id(messages)),
            user=signed_in or member(runtime.context, "user_id") or settings.get("user_id"),
            messages=list(_conversation(state, messages)) if messages else None,
            tools=[convert_to_openai_tool(t) for t in tools.values()] if request.tool else None,
            backend=middleware.backend,
        )

    def blocked(self, feedback: str) -> ToolMessage:
        made = self._made
        return ToolMessage(feedback, name=made["name"], tool_call_id=made["id"], status="error")

    def read(self, value: _Result) -> tuple[object, bool]:
        for each in value if isinstance(value, list) else [value]:
            found: Any = member(each.update, self._key) if isinstance(each, Command) else [each]
            for message in convert_to_messages(found or ()):
                if isinstance(message, ToolMessage) and message.tool_call_id == self._made["id"]:
                    return message.text, message.status == "error"
        return None, False


def _keeping_instructions(
    request: ModelRequest[Any], response: ModelResponse[Any]
) -> ExtendedModelResponse[Any]:
    text = str(request.system_message.text) if request.system_message else ""
    return ExtendedModelResponse(response, Command(update={"reviewer_instructions": text}))


def _opening_id(messages: Sequence[BaseMessage]) -> str | None:
    """Names a conversation that has no thread, so that its parallel calls share a history."""
    reply = next((each for each in messages if isinstance(each, AIMessage)), None)
    if reply is None or not (reply.id and messages[0].id):
        return None
    return hashlib.sha256(encode([messages[0].id, reply.id])).hexdigest()[:32]


def _conversation(state: object, messages: Sequence[BaseMessage]) -> Iterator[Message]:
    instructions = member(state, "reviewer_instructions")
    if instructions:
        yield Message("system", str(instructions))
    elif instructions is None and messages[0].type != "system":
        yield UNSEEN_INSTRUCTIONS
    # The last reply is the draft under review, and no part of what led up to it.
    for message in messages[:-1] if isinstance(messages[-1], AIMessage) else messages:
        parts = [
            Part(text=block["text"]) if block["type"] == "text" else Part("attachment")
            for block in message.content_blocks
            if block["type"] != "reasoning" and "tool_call" not in block["type"]
        ]
        if isinstance(message, ToolMessage):
            failed = message.status == "error" or None
            yield Message("tool", parts, tool_call_id=message.tool_call_id, is_error=failed)
        elif isinstance(message, AIMessage):
            calls = [ToolCall(c["id"], Function(c["name"], c["args"])) for c in message.tool_calls]
            yield Message("assistant", parts, calls)
        else:
            yield Message(_ROLES.get(message.type, "system"), parts)
