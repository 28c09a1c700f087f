"""Reviews an AI agent's tool calls and forwards only the approved ones."""
