"""JSON logs on standard error. They hold no arguments unless the operator asks for them."""

import contextlib
import logging
import sys
from typing import Any, BinaryIO, cast

import msgspec
import structlog

from reviewer_proxy.config.settings import DEFAULT_TENANT, LogConfig
from reviewer_proxy.core.calls import calls_in
from reviewer_proxy.core.log import render_exception
from reviewer_proxy.core.secrets.masker import Masker, mask_text
from reviewer_proxy.telemetry.events import Event, ModelAsked, Reviewed


def configure_logs(settings: LogConfig) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            render_exception,
            _render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=structlog.BytesLoggerFactory(cast(BinaryIO, _Lossy(sys.stderr.buffer))),
    )
    # Below warning, the HTTP libraries log whole requests.
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()], force=True)


class EventLog:
    def __init__(self, settings: LogConfig, tenant: str) -> None:
        named = {} if tenant == DEFAULT_TENANT else {"tenant": tenant}
        self._log = structlog.get_logger().bind(**named)
        self._arguments = settings.arguments

    def observe(self, event: Event) -> None:
        if isinstance(event, Reviewed):
            review = event.review
            self._log.info(
                "review",
                id=review.id,
                door=review.door,
                tool=event.tool,
                mode=review.mode,
                decision=event.verdict.decision,
                reviewer=event.verdict.reviewer,
                round=review.round,
                ms=round(review.seconds * 1000, 2),
                **event.trace,
                **(_details(event) if self._arguments else {}),
            )
        elif isinstance(event, ModelAsked) and event.failure:
            self._log.warning("model unavailable", role=event.role, cause=event.failure)


def _details(event: Reviewed) -> dict[str, Any]:
    calls = [
        {"name": mask_text(call.name), "arguments": msgspec.Raw(call.shown)}
        for call in calls_in(event.review.drafts)
    ]
    return {"calls": calls, "feedback": _feedback(event)}


def _feedback(event: Reviewed) -> str:
    """It may quote an argument."""
    masker = Masker()
    for call in calls_in(event.review.drafts):
        call.masked(masker)
    return masker.text(event.verdict.feedback)


class _Lossy:
    """Drops what a full disk or a closed pipe refuses, which must not stop whatever logged it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, line: bytes) -> None:
        with contextlib.suppress(OSError):
            self._file.write(line)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._file.flush()


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The template alone: what libraries fill into it may be a URL or a header.
        template = str(record.msg).partition("\n")[0]
        structlog.get_logger().warning(template, logger=record.name, exc_info=record.exc_info)


def _render(logger: object, method: str, entry: Any) -> bytes:
    return msgspec.json.encode(entry, enc_hook=str)
