"""HTTP requests as tool calls, with or without an OpenAPI document."""
