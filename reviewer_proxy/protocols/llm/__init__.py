"""The model APIs: Chat Completions, Responses and Anthropic Messages."""
