"""The coding agents whose hooks the proxy answers."""

AGENTS = ("claude-code", "codex", "gemini-cli")
