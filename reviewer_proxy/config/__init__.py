"""Validated TOML."""
