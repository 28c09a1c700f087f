"""The logger that the package writes to."""

import logging
from typing import Any

import structlog

_PLAIN = [structlog.processors.KeyValueRenderer(key_order=["event"])]


def get_logger() -> Any:
    """Left to itself, structlog would print to the standard output of a program that imports us."""
    if structlog.is_configured():
        return structlog.get_logger()
    return structlog.wrap_logger(logging.getLogger("reviewer_proxy"), _PLAIN)
