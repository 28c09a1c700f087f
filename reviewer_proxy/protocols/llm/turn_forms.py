"""The three APIs' ways of writing turns and results."""

from reviewer_proxy.protocols.llm import anthropic_blocks, responses_items
from reviewer_proxy.protocols.llm.notes import Json, TurnForm

_PLAIN_FIELDS = {"role", "content", "name", "tool_calls", "function_call", "refusal", "annotations"}
_PLAIN_CALL_FIELDS = {"id", "type", "index", "function", "custom"}


class ChatTurns(TurnForm):
    def calls(self, said: Json) -> list[Json]:
        return said.get("tool_calls") or list(filter(None, [said.get("function_call")]))

    def is_signed(self, said: Json) -> bool:
        """Servers put signatures in fields of their own, so any such field counts."""
        calls = said.get("tool_calls") or ()
        return any(said[key] for key in said.keys() - _PLAIN_FIELDS) or any(
            call[key] for call in calls for key in call.keys() - _PLAIN_CALL_FIELDS
        )

    def results(self, item: Json) -> list[Json]:
        return [item] if item.get("role") in ("tool", "function") else []


class MessagesTurns(TurnForm):
    def calls(self, said: Json) -> list[Json]:
        return list(filter(anthropic_blocks.is_call, _blocks(said)))

    def is_signed(self, said: Json) -> bool:
        return any(block["type"] not in ("text", "tool_use") for block in _blocks(said))

    def results(self, item: Json) -> list[Json]:
        return [block for block in _blocks(item) if block["type"] == "tool_result"]

    def accounts(self, answers: list[Json], texts: list[str]) -> list[Json]:
        """The user's own words and cache markers may share a message with the results."""
        waiting = iter(texts)

        def told(block: Json) -> Json:
            if block["type"] != "tool_result":
                return block
            marker = {key: block[key] for key in block.keys() & {"cache_control"}}
            return {"type": "text", "text": next(waiting)} | marker

        return [answer | {"content": list(map(told, answer["content"]))} for answer in answers]


class ResponsesTurns(TurnForm):
    field = "input"
    text_type = "input_text"

    def is_said(self, item: Json) -> bool:
        return item.get("role") in (None, "assistant")

    def calls(self, said: Json) -> list[Json]:
        return [said] if responses_items.is_call(said) else []

    def is_signed(self, said: Json) -> bool:
        return responses_items.kind_of(said) not in ("message", "function_call", "custom_tool_call")

    def results(self, item: Json) -> list[Json]:
        return [item] if responses_items.kind_of(item).endswith("_call_output") else []

    def content_key(self, result: Json) -> str | None:
        return None if result["type"] in ("shell_call_output", "computer_call_output") else "output"


def _blocks(item: Json) -> list[Json]:
    content = item.get("content")
    return content if isinstance(content, list) else []
