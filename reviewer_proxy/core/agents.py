"""The coding agents whose hooks the proxy answers."""

AGENTS = ("claude-code", "codex", "gemini-cli")
SPELLINGS = {name: name for name in AGENTS} | {"claude": "claude-code", "gemini": "gemini-cli"}
