"""Anthropic's Messages API, streamed or not."""

from collections.abc import Sequence

import msgspec

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.protocols import sse
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm import anthropic_blocks as blocks
from reviewer_proxy.protocols.llm.exchange import (
    Attempt,
    Ending,
    Exchange,
    Json,
    Rejected,
    Reply,
    StreamError,
    StreamReader,
)
from reviewer_proxy.protocols.llm.history import History, PrefixCache
from reviewer_proxy.protocols.llm.notes import TurnForm

_HISTORIES = PrefixCache(blocks.history)
_EXPLAINED = {"stop_reason": "end_turn", "stop_sequence": None}


class MessagesStream(StreamReader):
    def __init__(self, after: Attempt | None) -> None:
        super().__init__()
        self._continues = after is not None
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: list[Json] = []
        self._deltas: list[list[Json]] = []
        #: The client's index for each block; None for one that it will not get.
        self._indexes: list[int | None] = []
        self._next_index = self._sent = after.sent if after else 0
        self._holding = False
        self._held_events: list[Json] = []
        self._closed = False

    def _take(self, event: bytes, body: Json) -> None:
        kind = body["type"]
        if kind.startswith("content_block_"):
            self._take_block_event(event, body)
        elif kind == "message_start":
            self._start(event, body)
        elif kind == "error":
            raise StreamError(event)
        elif kind in ("message_delta", "message_stop"):
            self._message |= body.get("delta") or {}
            self._usage |= {k: v for k, v in (body.get("usage") or {}).items() if v is not None}
            self._closed = self._closed or kind == "message_stop"
            self._held.append(event)
        elif "content_block" in body:
            raise ValueError("a block comes in an event of an unknown type")
        else:
            (self._held or self._live).append(event)

    def _start(self, event: bytes, body: Json) -> None:
        if self._message:
            raise ValueError("the stream starts a second message")
        self._message = dict(body["message"])
        self._usage = dict(self._message.get("usage") or {})
        # Calls made by the provider's code execution arrive whole, inside this event.
        content = self._message.get("content") or []
        if content:
            event = sse.event(body | {"message": self._message | {"content": []}})
        if not self._continues:
            self._live.append(event)
        for index, block in enumerate(content):
            start = {"type": "content_block_start", "index": index, "content_block": block}
            for each in (start, {"type": "content_block_stop", "index": index}):
                self._take_block_event(sse.event(each), each)

    def _take_block_event(self, event: bytes, body: Json) -> None:
        index = body["index"]
        if body["type"] == "content_block_delta":
            self._deltas[index].append(body["delta"])
        elif body["type"] == "content_block_start":
            self._open_block(index, body["content_block"])
        shown_as = self._indexes[index]
        if shown_as is None:
            return
        if shown_as != index:
            body = body | {"index": shown_as}
            event = sse.event(body)
        if self._holding:
            self._held.append(event)
            self._held_events.append(body)
        else:
            self._live.append(event)
            self._sent, self.spoke = self._next_index, True

    def _open_block(self, index: int, block: Json) -> None:
        if index != len(self._blocks):
            raise ValueError("the stream's blocks are out of order")
        self._blocks.append(block)
        self._deltas.append([])
        self._holding = self._holding or blocks.is_call(block)
        # A later draft's thinking is signed over what the client does not have.
        if self._continues and blocks.is_thinking(block):
            self._indexes.append(None)
        else:
            self._indexes.append(self._next_index)
            self._next_index += 1

    def _reply(self) -> Reply:
        if not (self._closed or self._message.get("stop_reason")):
            raise ValueError("the stream ended before the reply did")
        joined = [_joined(*each) for each in zip(self._blocks, self._deltas, strict=True)]
        content = [block for block, _ in joined]
        draft = blocks.draft(content, [text for _, text in joined])
        attempt = Attempt(draft, content, self._message, self._held_events, self._sent)
        return Reply([attempt], self._usage, b"".join(self._held))


def _joined(start: Json, deltas: list[Json]) -> tuple[Json, bytes]:
    """The whole block, and its input as the model wrote it."""
    block = dict(start)
    for name in ("text", "thinking", "signature", "content"):
        if pieces := [delta[name] for delta in deltas if delta.get(name)]:
            block[name] = (block.get(name) or "") + "".join(pieces)
    if citations := [delta["citation"] for delta in deltas if "citation" in delta]:
        block["citations"] = citations
    written = "".join([delta.get("partial_json", "") for delta in deltas]).encode()
    if not written.strip():
        return block, msgspec.json.encode(block.get("input") or {})
    try:
        value = strict_json.loads(written)
    except BadInput:
        value = {}  # Review rejects it; this is only what the model is shown of its attempt.
    if start.get("input") and start["input"] != value:
        raise ValueError("a call has two different inputs")
    return block | {"input": value if isinstance(value, dict) else {}}, written


class _Inputs(msgspec.Struct):
    """A reply's tool inputs as bytes: parsing them with the rest would hide duplicate keys."""

    class Block(msgspec.Struct):
        input: msgspec.Raw = msgspec.Raw(b"")

    content: list[Block]


class MessagesTurns(TurnForm):
    def calls(self, said: Json) -> list[Json]:
        return list(filter(blocks.is_call, _blocks(said)))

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


class MessagesExchange(Exchange):
    keep_alive = sse.event({"type": "ping"})
    form = MessagesTurns()

    def refusal(self) -> str:
        return "`thread` would keep rejected calls at the provider" if self.get("thread") else ""

    @property
    def forces_call(self) -> bool:
        choice = self.get("tool_choice")
        return isinstance(choice, dict) and choice.get("type") in ("any", "tool")

    @property
    def takes_temperature(self) -> bool:
        """Newer models have none, so it is varied only for a client that sets it."""
        return self.get("temperature") is not None and not self.get("thinking")

    def is_finished(self, attempt: Attempt) -> bool:
        return attempt.envelope.get("stop_reason") in ("end_turn", "tool_use", "stop_sequence")

    def brief(self, text: str) -> None:
        self.amend("system", self.form.followed_by(self.get("system"), text))

    def call_ids(self, attempt: Attempt) -> list[str]:
        return [block.get("id", "") for block in filter(blocks.is_call, attempt.output)]

    def transcript(self, first: Attempt) -> Transcript:
        sources = blocks.hosted_sources(first) + first.unseen_sources()
        return self.history.transcript(blocks.system_messages(self.raw("system")), sources)

    def toolset(self, first: Attempt) -> ToolSet:
        return blocks.toolset(self.raw("tools"), self.history.tools)

    def stream_reader(self, after: Attempt | None = None) -> StreamReader:
        return MessagesStream(after)

    def retry(self, rejected: Sequence[Rejected]) -> bytes:
        turns = [message for each in rejected for message in self.as_told(_answered(each), each)]
        container = rejected[-1].attempt.envelope.get("container")
        # A call made by the provider's code execution can be answered only in its container.
        asked = self.get("container")
        settings = asked if isinstance(asked, dict) else {}
        resumed = {"container": settings | {"id": container["id"]}} if container else {}
        return self.patched(messages=self.extended("messages", turns), **resumed)

    def whole(self, first: Reply, endings: Sequence[Ending], usage: Json) -> Json:
        [(attempt, explanation, retried)] = endings
        if explanation:
            content = [{"type": "text", "text": explanation}]
            return attempt.envelope | _EXPLAINED | {"content": content, "usage": usage}
        content = attempt.output
        if retried:
            unsigned = [block for block in content if not blocks.is_thinking(block)]
            content = _opening(first.attempts[0]) + unsigned
        return attempt.envelope | {"content": content, "usage": usage}

    def tail(self, first: Reply, endings: Sequence[Ending], usage: Json) -> bytes:
        [(attempt, explanation, _)] = endings
        events = list(attempt.held)
        stop = {k: v for k, v in attempt.envelope.items() if k.startswith(("stop_", "container"))}
        if explanation:
            at = {"index": attempt.sent}
            text = {"type": "text_delta", "text": explanation}
            block = {"type": "text", "text": ""}
            stop = _EXPLAINED
            events = [
                {"type": "content_block_start", "content_block": block} | at,
                {"type": "content_block_delta", "delta": text} | at,
                {"type": "content_block_stop"} | at,
            ]
        events += [
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
        return b"".join(map(sse.event, events))

    @staticmethod
    def error(status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "api_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_event(self, error: Json) -> bytes:
        return sse.event(error | {"type": "error"})

    def _read_history(self) -> History:
        history = _HISTORIES.read(self.raw("messages"))
        # A summary at the very start stands for turns that the client has dropped.
        opening = (m.content for m in history.messages[:2] if isinstance(m.content, list))
        if any(part.type == "compaction" for parts in opening for part in parts):
            return msgspec.structs.replace(history, whole=False)
        return history

    def _attempts(self, reply: Json, body: bytes) -> list[Attempt]:
        if not isinstance(reply.get("content"), list):
            return []
        inputs = [bytes(each.input) for each in decode(body, _Inputs).content]
        return [Attempt(blocks.draft(reply["content"], inputs), reply["content"], reply)]


def _blocks(item: Json) -> list[Json]:
    content = item.get("content")
    return content if isinstance(content, list) else []


def _opening(first: Attempt) -> list[Json]:
    """The first draft's blocks ahead of its calls, less the text that announced them.

    A retry's thinking is signed over feedback that the client never sees, so the provider would
    refuse it on the next turn. The first draft's is signed over the client's own history.
    """
    ahead = first.output[: [*map(blocks.is_call, first.output), True].index(True)]
    signed = max((n + 1 for n, block in enumerate(ahead) if blocks.is_thinking(block)), default=0)
    return ahead[:signed] + [block for block in ahead[signed:] if block["type"] != "text"]


def _answered(rejected: Rejected) -> list[Json]:
    said = [b for b in rejected.attempt.output if b["type"] != "text" or b["text"].strip()]
    results = [
        {"type": "tool_result", "tool_use_id": call.get("id"), "is_error": True, "content": report}
        | ({"toolset_name": call["toolset_name"]} if call.get("toolset_name") else {})
        for call, report in zip(filter(blocks.is_call, said), rejected.reports, strict=True)
    ]
    return [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
