"""Masks one record, with its conversation and its results, on its way into the store."""

from collections.abc import Sequence
from functools import cached_property, partial

import sqlalchemy as sa

from reviewer_proxy.core.secrets.echoes import Echoes, Known
from reviewer_proxy.core.secrets.marks import Override
from reviewer_proxy.core.secrets.masker import Masker
from reviewer_proxy.core.secrets.placeholders import Keyed
from reviewer_proxy.core.secrets.text import may_hold_secrets
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.store.tables import facts


def mask_key(connection: sa.Connection) -> str:
    return str(connection.scalar(sa.select(facts.c.mask_key)))


class Masking:
    def __init__(
        self,
        keyed: Keyed,
        toolset: ToolSet = NO_TOOLSET,
        overrides: Sequence[Override] = (),
        known: Echoes | None = None,
    ) -> None:
        """`known` are the secrets of the record's session."""
        self._known = known
        self._keyed = keyed
        self._toolset = toolset
        self._overrides = overrides
        self.may_know_secrets = False

    @cached_property
    def masker(self) -> Masker:
        self.may_know_secrets = True
        return Masker(self._keyed, partial(self._toolset.marks, self._overrides))

    def document(self, data: bytes, start: int = 0) -> bytes:
        """The same object if there is nothing to mask. New secrets are sought from `start` on."""
        is_suspect = (
            self.recall(data)
            or may_hold_secrets(data, start)
            or (self.may_know_secrets and self.masker.echoes.may_be_in(data))
            or self._has_marks(data)
        )
        return self.masker.document(data, self._has_marks) if is_suspect else data

    def recall(self, data: bytes) -> Known:
        """The session's secrets that may be in this JSON. The masker knows them from now on."""
        known = self._known.among(data) if self._known else ()
        if known:
            self.masker.echoes.update(known)
        return known

    def _has_marks(self, data: bytes) -> bool:
        return any(map(data.__contains__, self._marked_keys))

    @cached_property
    def _marked_keys(self) -> list[bytes]:
        paths = self._toolset.secret_arguments.union(*(each.secret for each in self._overrides))
        return [
            f"{path.rpartition('.')[2]}{end}".encode() for path in paths for end in ('"', '\\"')
        ]
