"""OpenAI's Chat Completions, and the servers that copy it."""

from collections.abc import Sequence

from msgspec import Raw

from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.protocols import sse
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm.chat_stream import SENT_TEXT, ChatStream, attempt_of, chunk
from reviewer_proxy.protocols.llm.exchange import (
    Attempt,
    Ending,
    Exchange,
    Json,
    Rejected,
    Reply,
    StreamReader,
)
from reviewer_proxy.protocols.llm.history import History, PrefixCache
from reviewer_proxy.protocols.llm.notes import TurnForm
from reviewer_proxy.protocols.review_api import read_toolset, read_transcript

# Some servers need their reasoning back, and others refuse any field that they do not know.
_SENT_BACK = ("content", "reasoning", "reasoning_content", "reasoning_details", "extra_content")
_PLAIN_FIELDS = {"role", "content", "name", "tool_calls", "function_call", "refusal", "annotations"}
_PLAIN_CALL_FIELDS = {"id", "type", "index", "function", "custom"}


def _converted(data: bytes) -> History:
    read = read_transcript(data)
    assert read.source
    return History.of(read.messages, whole=read.whole, encoded=read.source.data[1:-1].strip())


_HISTORIES = PrefixCache(_converted)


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


class ChatExchange(Exchange):
    form = ChatTurns()

    @property
    def forces_call(self) -> bool:
        choice = self.get("tool_choice") or self.get("function_call")
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            choice = (choice.get("allowed_tools") or {}).get("mode")
        return choice not in (None, "auto", "none")

    @property
    def takes_temperature(self) -> bool:
        return self.get("reasoning_effort") in (None, "none")

    def is_finished(self, attempt: Attempt) -> bool:
        return attempt.output[0].get("finish_reason") not in ("length", "content_filter", "error")

    def brief(self, text: str) -> None:
        first, *rest = messages = decode(self.outgoing("messages"), list[Raw])
        opening = decode(bytes(first), Json)
        if opening.get("role") in ("system", "developer"):
            content = self.form.followed_by(opening.get("content"), text)
            self.amend("messages", [opening | {"content": content}, *rest])
        else:
            self.amend("messages", [{"role": "system", "content": text}, *messages])

    def call_ids(self, attempt: Attempt) -> list[str]:
        return [str(call.get("id")) for call in self.form.calls(attempt.output[0]["message"])]

    def transcript(self, first: Attempt) -> Transcript:
        return self.history.transcript()

    def toolset(self, first: Attempt) -> ToolSet:
        tools = self.raw("tools")
        return read_toolset(self.raw("functions") if tools == b"[]" else tools)

    def stream_reader(self, after: Attempt | None = None) -> StreamReader:
        return ChatStream(after)

    def retry(self, rejected: Sequence[Rejected]) -> bytes:
        turns = [message for each in rejected for message in self.as_told(_answered(each), each)]
        return self.patched(n=None, messages=self.extended("messages", turns))

    def whole(self, first: Reply, endings: Sequence[Ending], usage: Json) -> Json:
        choices = [
            _signed_as(original, ending) | {"index": original.index}
            for original, ending in zip(first.attempts, endings, strict=True)
        ]
        return first.attempts[0].envelope | {"choices": choices, "usage": usage or None}

    def tail(self, first: Reply, endings: Sequence[Ending], usage: Json) -> bytes:
        envelope = first.attempts[0].envelope
        # Only a client that asked for it expects a chunk with no choices.
        apart = (self.get("stream_options") or {}).get("include_usage")
        events = []
        for ending in endings:
            index = ending.attempt.index
            counted = {"usage": usage} if usage and not apart and ending is endings[-1] else {}
            events += [chunk(envelope, index, delta) for delta in _last_deltas(ending)]
            events.append(
                chunk(envelope | counted, index, {}, _choice(ending).get("finish_reason"))
            )
        if usage and apart:
            events.append(sse.event(envelope | {"choices": [], "usage": usage}, named=False))
        return b"".join(events) + b"data: [DONE]\n\n"

    def error_event(self, error: Json) -> bytes:
        return sse.event(error, named=False)

    def _read_history(self) -> History:
        return _HISTORIES.read(self.raw("messages"))

    def _attempts(self, reply: Json, body: bytes) -> list[Attempt]:
        choices = enumerate(reply.get("choices") or ())
        return [attempt_of(choice, reply, choice.get("index", n)) for n, choice in choices]


def _choice(ending: Ending) -> Json:
    if not ending.explanation:
        return ending.attempt.output[0]
    message = {"role": "assistant", "content": ending.explanation}
    return {"message": message, "logprobs": None, "finish_reason": "stop"}


def _signed_as(first: Attempt, ending: Ending) -> Json:
    """A gateway passes on Anthropic's signatures, and a retry's is over hidden feedback."""
    choice = _choice(ending)
    details = choice["message"].get("reasoning_details") or ()
    if not (ending.retried and any(detail.get("signature") for detail in details)):
        return choice
    original = {
        key: first.output[0]["message"].get(key) for key in ("reasoning", "reasoning_details")
    }
    return choice | {"message": choice["message"] | original}


def _last_deltas(ending: Ending) -> list[Json]:
    attempt = ending.attempt
    role = [] if attempt.sent else [{"role": "assistant"}]
    if ending.explanation:
        gap = "\n\n" if attempt.sent == SENT_TEXT else ""
        return [*role, {"content": gap + ending.explanation}]
    message = attempt.output[0]["message"]
    calls = enumerate(message.get("tool_calls") or ())
    legacy = [{"function_call": message["function_call"]}] if "function_call" in message else []
    return [*role, *attempt.held, *({"tool_calls": [c | {"index": n}]} for n, c in calls), *legacy]


def _answered(rejected: Rejected) -> list[Json]:
    """The attempt, and a tool message for each call: some servers refuse a late system message."""
    message, calls = rejected.attempt.output[0]["message"], rejected.attempt.draft.calls
    said: Json = {"role": "assistant", "content": None}
    said |= {name: message[name] for name in _SENT_BACK if message.get(name)}
    answers = []
    for number, made in enumerate(message.get("tool_calls") or ()):
        made = {k: v for k, v in made.items() if k != "index"}
        made["id"] = made.get("id") or f"call_{number:04}"
        if not made.get("custom"):
            made["type"] = "function"
            made["function"] = _parsable(made.get("function") or {}, calls[number].fault)
        said.setdefault("tool_calls", []).append(made)
        answers.append({"role": "tool", "tool_call_id": made["id"]})
    if len(answers) < len(calls):
        said["function_call"] = _parsable(message["function_call"], calls[-1].fault)
        answers.append({"role": "function", "name": calls[-1].name})
    reports = zip(answers, rejected.reports, strict=True)
    return [said, *(answer | {"content": report} for answer, report in reports)]


def _parsable(function: Json, fault: str) -> Json:
    """Servers parse the arguments in a history, and would refuse the request over broken ones."""
    arguments = "{}" if fault else function.get("arguments") or "{}"
    return {"name": function.get("name") or "unnamed", "arguments": arguments}
