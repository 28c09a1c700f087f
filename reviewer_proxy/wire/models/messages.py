"""Anthropic's Messages API."""

from collections.abc import Sequence

import msgspec

from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Transcript
from reviewer_proxy.wire import sse
from reviewer_proxy.wire.decoding import decode
from reviewer_proxy.wire.models import messages_blocks as blocks
from reviewer_proxy.wire.models.exchange import (
    Attempt,
    Ending,
    Exchange,
    Json,
    Rejected,
    Reply,
    StreamReader,
)
from reviewer_proxy.wire.models.history import GrowingLists, History
from reviewer_proxy.wire.models.messages_stream import MessagesStream
from reviewer_proxy.wire.models.turn_forms import MessagesTurns

_HISTORIES = GrowingLists(blocks.history)
_EXPLAINED = {"stop_reason": "end_turn", "stop_sequence": None}


class _Inputs(msgspec.Struct):
    """A reply's tool inputs as bytes: parsing them with the rest would hide duplicate keys."""

    class Block(msgspec.Struct):
        input: msgspec.Raw = msgspec.Raw(b"")

    content: list[Block]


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

    def catalogue(self, first: Attempt) -> Catalogue:
        return blocks.catalogue(self.raw("tools"), self.history.tools)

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
            content = _opening(first.attempts[0]) + [
                b for b in content if not blocks.is_thinking(b)
            ]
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
