"""A codec for each model API: its requests, replies, streams and errors."""
