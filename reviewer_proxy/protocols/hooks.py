"""The hook formats of coding agents. Standard library only, so that the hook starts quickly."""

import json
from collections.abc import Iterable
from typing import Any

from reviewer_proxy.protocols.keys import fold

#: Between the agent's own JSON and its transcript, in what the command posts.
SEPARATOR = b"\0"
LONGEST_TRANSCRIPT = 8 * 2**20
EVENT_KEYS = ("hookeventname", "hookevent", "eventname")

#: Anything more would skip the permission prompt that the user would otherwise get.
NO_OBJECTION: dict[str, Any] = {}


def event_in(payload: bytes) -> str:
    """The event's name, folded. It is "" where the payload gives none, or two, or is not JSON."""
    try:
        return event_among(json.loads(payload, object_pairs_hook=tuple))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return ""


def event_among(members: Iterable[tuple[str, object]]) -> str:
    given = [value for key, value in members if value and fold(key) in EVENT_KEYS]
    names = {fold(each) if isinstance(each, str) else "" for each in given}
    return names.pop() if len(names) == 1 else ""


def is_over(event: str) -> bool:
    """Whether the event tells of a call that has already run, or been refused."""
    return event.startswith(("post", "after")) or event == "permissiondenied"


def objection(agent: str, reason: str, event: str = "") -> dict[str, Any]:
    """Always a plain denial: to Codex, `ask` is a failed hook, and the tool would run."""
    if agent == "gemini-cli":
        return {"decision": "deny", "reason": reason}
    if event == "permissionrequest":
        decision = {"behavior": "deny", "message": reason}
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}
    denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse"} | denial}


def reason_in(denial: dict[str, Any]) -> str:
    """The reverse of `objection`."""
    if reason := denial.get("reason"):
        return str(reason)
    specific = denial["hookSpecificOutput"]
    return str(specific.get("permissionDecisionReason") or specific["decision"]["message"])


def read_tail(path: str) -> bytes:
    """The end of a transcript, or nothing where it cannot be read."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            file.seek(max(0, file.seek(0, 2) - LONGEST_TRANSCRIPT))
            return file.read(LONGEST_TRANSCRIPT)
    except (OSError, ValueError):
        return b""
