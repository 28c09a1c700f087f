"""Reads and writes each protocol. Nothing here does I/O."""
