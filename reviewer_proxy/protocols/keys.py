"""What frameworks call the parts of a tool call. Standard library only, for the hook command."""

from functools import lru_cache

ARGUMENTS = frozenset(
    ("arguments", "args", "input", "inputs", "parameters", "params", "kwargs", "argumentsjson")
) | {f"{owner}{what}" for owner in ("tool", "function") for what in ("arguments", "args", "input")}


@lru_cache(maxsize=256)
def fold(key: str) -> str:
    """`tool_input`, `toolInput` and `Tool-Input` are one key."""
    return key.strip().replace("_", "").replace("-", "").replace(" ", "").casefold()
