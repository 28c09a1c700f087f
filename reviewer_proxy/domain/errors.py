"""Failures whose message is written for the person or agent who caused them."""


class SetupError(Exception):
    """A config, rule, OpenAPI or data file that the operator must mend."""


class BadInput(Exception):
    """A request, or part of one, that cannot be read."""


class TooLarge(BadInput):
    """Input past a stated limit."""


class Unavailable(Exception):
    """A model or the store gave no usable answer. This is never a verdict."""
