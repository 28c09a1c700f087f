"""Codecs. Nothing here does I/O."""
