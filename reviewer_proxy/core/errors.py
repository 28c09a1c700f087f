"""Failures whose message is written for the person or agent who caused them."""

import contextlib
from collections.abc import Iterator


class SetupError(Exception):
    """A config, rule, OpenAPI or data file that the operator must fix."""


class BadInput(Exception):
    """A request, or part of one, that cannot be read."""


class TooLarge(BadInput):
    """Input past a stated limit."""


class NotFound(Exception):
    """No record has that name."""


class Conflict(Exception):
    """What was asked for no longer applies, or not yet."""


class Unavailable(Exception):
    """A model or the store gave no usable answer. This is never a verdict."""


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Put around the import of a part whose libraries are installed only on request."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"this needs {error.name}, from the `{extra}` extra: "
            f'in the checkout, run pip install ".[{extra}]"'
        ) from None
