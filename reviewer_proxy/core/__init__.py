"""Frozen types and the pure functions over them."""
