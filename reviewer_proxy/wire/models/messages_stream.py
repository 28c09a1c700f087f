"""Reads an Anthropic stream: blocks pass at once until the first call, and the rest wait."""

import msgspec

from reviewer_proxy.domain import strict_json
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.wire import sse
from reviewer_proxy.wire.models import messages_blocks as blocks
from reviewer_proxy.wire.models.exchange import Attempt, Json, Reply, StreamError, StreamReader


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
