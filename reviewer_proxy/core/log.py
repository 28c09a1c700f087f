"""The logger that the package writes to."""

import logging
import traceback
from typing import Any

import structlog

#: Gives an exception's frames and type, but not its message, which may quote a request.
render_exception = structlog.processors.ExceptionRenderer(
    lambda info: "".join([*traceback.format_tb(info[2]), info[0].__name__])
)
_PLAIN: list[Any] = [render_exception, structlog.processors.KeyValueRenderer(key_order=["event"])]


def get_logger() -> Any:
    """Left to itself, structlog would print to the standard output of a program that imports us."""
    if structlog.is_configured():
        return structlog.get_logger()
    return structlog.wrap_logger(logging.getLogger("reviewer_proxy"), _PLAIN)
