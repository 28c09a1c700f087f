"""Reviews the tool calls of a Pydantic AI agent."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

from reviewer_proxy.api.base import GuardedCall, Guards
from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall
from reviewer_proxy.core.errors import needing_extra
from reviewer_proxy.integrations.common import declaration

with needing_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai import messages as parts
    from pydantic_ai.capabilities import (
        AbstractCapability,
        CapabilityOrdering,
        WrapToolExecuteHandler,
    )


@dataclass
class ReviewCapability(AbstractCapability[Any]):
    """Covers function tools, toolsets and MCP servers: `Agent(..., capabilities=[this])`."""

    reviewer: Guards
    _: KW_ONLY
    backend: str = ""

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # An agent spec cannot hold an open engine.

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: parts.ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        tools = ctx.tools | {call.tool_name: tool_def}
        return await _PydanticAiCall(
            self.reviewer,
            call.tool_name,
            call.args,  # As the model wrote them: `args` has Python objects that fit no schema.
            session=ctx.conversation_id,
            user=ctx.user_id,
            messages=list(_conversation(ctx.messages)),
            tools=[
                declaration(n, t.description, t.parameters_json_schema) for n, t in tools.items()
            ],
            backend=self.backend,
        ).run(lambda: handler(args))


class _PydanticAiCall(GuardedCall[Any]):
    pauses = (ApprovalRequired,)

    def blocked(self, feedback: str) -> NoReturn:
        raise ToolFailed(feedback)  # ModelRetry would end the run at the second rejection.

    def read(self, value: Any) -> tuple[object, bool]:
        return value.return_value if isinstance(value, parts.ToolReturn) else value, False


def _conversation(messages: Sequence[parts.ModelMessage]) -> Iterator[Message]:
    requests = [each for each in messages if isinstance(each, parts.ModelRequest)]
    if instructions := next((r.instructions for r in reversed(requests) if r.instructions), None):
        yield Message("system", instructions)
    # The last response is the draft under review, and no part of what led up to it.
    has_draft = messages and isinstance(messages[-1], parts.ModelResponse)
    for message in messages[:-1] if has_draft else messages:
        yield from filter(None, map(_message, message.parts))


def _message(part: object) -> Message | None:
    match part:
        case parts.SystemPromptPart():
            return Message("system", part.content)
        case parts.UserPromptPart():
            items = [part.content] if isinstance(part.content, str) else part.content
            return Message("user", list(map(_content, items)))
        case parts.TextPart():
            return Message("assistant", part.content)
        case parts.ToolCallPart():
            function = Function(part.tool_name, part.args_as_json_str())
            return Message("assistant", None, [ToolCall(part.tool_call_id, function)])
        case parts.ToolReturnPart():
            text = Part(text=part.model_response_str(wrap_if_error=False))
            content = [text, *map(_content, part.files)]
            status = {"success": None, "denied": "denied", "skipped": "denied"}.get(
                part.outcome, "error"
            )
            return Message("tool", content, tool_call_id=part.tool_call_id, status=status)
        case parts.ThinkingPart() | parts.NativeToolCallPart():
            return None
    return Message("assistant", [_content(part)])


def _content(item: object) -> Part:
    """What is not text is marked, so that grounding knows the model has read more than it has."""
    text = item.content if isinstance(item, parts.TextContent) else item
    return Part(text=text) if isinstance(text, str) else Part("attachment")
