"""The transcript files of coding agents. Their formats are not promised, so reading is lenient."""

import re
from collections.abc import Iterator

import msgspec

from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall, Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.protocols import hooks
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm import anthropic_blocks, responses_items
from reviewer_proxy.protocols.llm.exchange import BrokenReply, Json, json_text, reading
from reviewer_proxy.protocols.llm.history import History, result_message

# No transcript holds all that the agent read, so the grounding check is skipped.
_UNSEEN = [Message("system", [Part("the agent's own instructions")])]
# Gemini CLI calls a command a success however it ended, and even if it has not.
_GEMINI_EXIT = re.compile(
    r"^(Exit Code: -?[1-9]|Signal: (?!\(none\))|Command (was .*cancelled|moved to background))",
    re.MULTILINE,
)


def read_transcript(agent: str, data: bytes, *, own: bool) -> Transcript | None:
    """`own` is false for a helper agent, whose hook is given its parent's transcript."""
    try:
        with reading:
            history = _READERS[agent](_records(data))
            # The readers copy values without checking their types.
            decode(b"[%s]" % history.encoded, list[Message])
    except BrokenReply:
        return None
    whole = own and history.whole and len(data) < hooks.LONGEST_TRANSCRIPT
    transcript = msgspec.structs.replace(history, whole=whole).transcript(_UNSEEN)
    return transcript if history.messages else None


def _records(data: bytes) -> list[Json]:
    """One JSON document or JSON Lines, whose first and last lines may be cut."""
    try:
        return [decode(data, Json)]
    except BadInput:
        return list(filter(None, map(_record, data.split(b"\n"))))


def _record(line: bytes) -> Json | None:
    try:
        return decode(line, Json)
    except BadInput:
        return None


def _claude_code(records: list[Json]) -> History:
    said = (
        r for r in records if r.get("type") in ("user", "assistant") and not r.get("isSidechain")
    )
    return anthropic_blocks.history(
        msgspec.json.encode([r["message"] for r in said if "message" in r])
    )


def _codex(records: list[Json]) -> History:
    items = [record["payload"] for record in records if record.get("type") == "response_item"]
    return History.of(responses_items.messages(items))


def _gemini_cli(records: list[Json]) -> History:
    # A later record with the same id replaces the earlier.
    entries = (entry for record in records for entry in record.get("messages", [record]))
    latest = {entry.get("id", number): entry for number, entry in enumerate(entries)}
    return History.of(message for entry in latest.values() for message in _gemini_messages(entry))


def _gemini_messages(entry: Json) -> Iterator[Message]:
    if entry.get("type") not in ("user", "gemini"):
        return
    content, calls = entry.get("content") or "", entry.get("toolCalls") or []
    text = content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)
    made = [ToolCall(call.get("id"), Function(call["name"], call.get("args"))) for call in calls]
    yield Message("user" if entry["type"] == "user" else "assistant", text, made or None)
    for call in calls:
        # With neither a result nor an end, it may be the very call under review.
        if call.get("result") or call.get("status") in ("error", "cancelled"):
            result, *_ = call.get("result") or [{}]
            response = result.get("functionResponse", {}).get("response", {})
            output = json_text(response.get("output", response))
            status = "incomplete" if _GEMINI_EXIT.search(output) else call.get("status") or "error"
            yield result_message(call.get("id"), output, status, response.get("error"))


_READERS = {"claude-code": _claude_code, "codex": _codex, "gemini-cli": _gemini_cli}
