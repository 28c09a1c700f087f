"""Says whose conversation the calls in a block of code belong to."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from reviewer_proxy.core.errors import BadInput

# What a header carries unchanged, so that an engine and a client agree.
_ID = re.compile(r"(?! )[ -~]{1,256}(?<! )")


class Scope(NamedTuple):
    session: str | None = None
    user: str | None = None
    messages: Sequence[object] | None = None


_scope: ContextVar[Scope | None] = ContextVar("reviewer_proxy_scope", default=None)


@contextlib.contextmanager
def conversation(
    session: str | None = None,
    *,
    user: str | None = None,
    messages: Sequence[object] | None = None,
) -> Iterator[None]:
    """Applies to every review in the block, and in the tasks that start there.

    `messages` is read at each call, so the list may grow. An inner block replaces an outer one.
    """
    token = _scope.set(Scope(session, user, messages))
    try:
        yield
    finally:
        _scope.reset(token)


def current_scope() -> Scope:
    return _scope.get() or Scope()


def identify(session: str | None, user: str | None) -> tuple[str | None, str | None]:
    """The session and the user that were given, or else those of the block."""
    scope = current_scope()
    names = session or scope.session, user or scope.user
    for what, name in zip(("session", "user"), names, strict=True):
        if name and not (isinstance(name, str) and _ID.fullmatch(name)):
            raise BadInput(
                f"a {what} id is 1 to 256 printable ASCII characters, with no space at either end"
            )
    return names
