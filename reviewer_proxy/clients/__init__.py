"""What the proxy connects to: backends, MCP servers, models and the webhook."""
