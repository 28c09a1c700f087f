"""Each coding agent's way of hearing "no". Standard library only, so the hook starts quickly."""

from typing import Any

#: Between the agent's own JSON and its transcript, in what the command posts.
SEPARATOR = b"\0"
LONGEST_TRANSCRIPT = 8 * 2**20

#: Anything more would skip the permission prompt that the user would otherwise get.
NO_OBJECTION: dict[str, Any] = {}


def objection(agent: str, reason: str) -> dict[str, Any]:
    """Always a plain denial: to Codex, `ask` is a failed hook, and the tool would run."""
    if agent == "gemini-cli":
        return {"decision": "deny", "reason": reason}
    denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse"} | denial}


def read_tail(path: str) -> bytes:
    """The end of a transcript, or nothing where it cannot be read."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            file.seek(max(0, file.seek(0, 2) - LONGEST_TRANSCRIPT))
            return file.read(LONGEST_TRANSCRIPT)
    except (OSError, ValueError):
        return b""
