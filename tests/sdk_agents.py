"""Small agents on the official SDKs, with one interface over the three APIs."""

import json
from typing import NamedTuple

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}}
NAMES = ("refund", "wipe", "look")


class Heard(NamedTuple):
    text: str
    calls: list
    input_tokens: int
    output_tokens: int


class Agent:
    """`say` sends the results of the last calls, if any, and then the user's text, if any."""

    def __init__(self, url, stream, **options):
        self.url = url
        self.stream = stream
        self.options = {"api_key": "k", "max_retries": 0} | options
        self.history = []
        self.unanswered = []
        self.result = "ok"


class ChatAgent(Agent):
    forced = "required"

    async def say(self, text=None, **more):
        self.history += [
            {"role": "tool", "tool_call_id": i, "content": self.result} for i in self.unanswered
        ]
        self.history += [{"role": "user", "content": text}] if text else []
        functions = ({"name": name, "parameters": SCHEMA, "strict": True} for name in NAMES)
        tools = [{"type": "function", "function": function} for function in functions]
        request = {"model": "m", "messages": self.history, "tools": tools} | more
        async with openai.AsyncOpenAI(base_url=f"{self.url}/v1", **self.options) as client:
            if self.stream:
                async with client.chat.completions.stream(**request) as stream:
                    reply = await stream.get_final_completion()
            else:
                reply = await client.chat.completions.create(**request)
        [choice] = reply.choices
        calls = choice.message.tool_calls or []
        assert choice.message.role == "assistant"
        assert choice.finish_reason == ("tool_calls" if calls else "stop")
        self.history.append(choice.message.model_dump())
        self.unanswered = [call.id for call in calls]
        made = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
        usage = reply.usage
        return Heard(
            choice.message.content or "", made, usage.prompt_tokens, usage.completion_tokens
        )


class MessagesAgent(Agent):
    forced = {"type": "any"}  # noqa: RUF012

    async def say(self, text=None, **more):
        content = [
            {"type": "tool_result", "tool_use_id": i, "content": self.result}
            for i in self.unanswered
        ]
        content += [{"type": "text", "text": text}] if text else []
        self.history.append({"role": "user", "content": content})
        request = {"model": "m", "max_tokens": 99, "system": "Help.", "messages": self.history}
        request["tools"] = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
        request |= {"thinking": {"type": "adaptive"}} | more
        async with anthropic.AsyncAnthropic(base_url=self.url, **self.options) as client:
            if self.stream:
                async with client.messages.stream(**request) as stream:
                    reply = await stream.get_final_message()
            else:
                reply = await client.messages.create(**request)
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        self.history.append({"role": "assistant", "content": reply.content})
        self.unanswered = [call.id for call in calls]
        said = " ".join(block.text for block in reply.content if block.type == "text")
        made = [(call.name, call.input) for call in calls]
        return Heard(said, made, reply.usage.input_tokens, reply.usage.output_tokens)


class ResponsesAgent(Agent):
    """Sends the whole history each time, encrypted reasoning included."""

    forced = "required"

    async def say(self, text=None, **more):
        outputs = ({"call_id": i, "output": self.result} for i in self.unanswered)
        self.history += [{"type": "function_call_output"} | output for output in outputs]
        self.history += [{"role": "user", "content": text}] if text else []
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]
        request = {"model": "m", "input": self.history, "tools": tools} | self.state() | more
        async with openai.AsyncOpenAI(base_url=f"{self.url}/v1", **self.options) as client:
            if self.stream:
                async with client.responses.stream(**request) as stream:
                    reply = await stream.get_final_response()
            else:
                reply = await client.responses.create(**request)
        self.remember(reply)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.unanswered = [call.call_id for call in calls]
        made = [(call.name, json.loads(call.arguments)) for call in calls]
        return Heard(reply.output_text, made, reply.usage.input_tokens, reply.usage.output_tokens)

    def state(self):
        return {"store": False}

    def remember(self, reply):
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]


class ChainingAgent(ResponsesAgent):
    previous = None

    def state(self):
        return {"previous_response_id": self.previous} if self.previous else {}

    def remember(self, reply):
        self.history, self.previous = [], reply.id


class ConversationAgent(ChainingAgent):
    def state(self):
        return {"conversation": "conv_1"}
