"""What an agent proposes: calls, and the drafts that hold them."""

import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, Self

import msgspec

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.schema import ANY, Schema
from reviewer_proxy.core.secrets.echoes import Known
from reviewer_proxy.core.secrets.marks import NO_MARKS, Marks
from reviewer_proxy.core.secrets.masker import Masker, holds_a_credential
from reviewer_proxy.core.secrets.text import may_hold_secrets

_FORMATS = ("json", "xml", "html", "js", "txt")
#: The argument that holds a request body which is neither a JSON object nor a form.
WHOLE_BODY = "body"
#: In `Call.unclear`: any name at all might be in such a body.
EVERY_ARGUMENT = "*"


@lru_cache(maxsize=1024)
def canonical_name(name: str) -> str:
    """A tool's name, less the differences that common routers ignore."""
    folded = _fold(name).rstrip(". ")
    stem, _, suffix = folded.rpartition(".")
    return stem if stem and suffix in _FORMATS else folded


@lru_cache(maxsize=4096)
def matches(name: str, glob: str, *, any_format: bool = True) -> bool:
    """With `any_format`, the glob `refund.json` covers `refund` and `refund.xml` too."""
    written, shortened = _fold(glob), canonical_name(glob)
    # After a wildcard the ending is all that narrows the glob: `*.html` must not become `*`.
    if any_format and not shortened.endswith(("*", "?", "]")):
        written = shortened
    return fnmatchcase(_fold(name), written) or fnmatchcase(canonical_name(name), written)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


class Body(msgspec.Struct, frozen=True):
    """A parsed request body, which OpenAPI describes apart from the parameters."""

    media_type: str
    value: Any


class Call(msgspec.Struct, frozen=True, dict=True):
    name: str
    arguments: dict[str, Any]
    #: The arguments as JSON, credentials and all.
    exact: bytes
    #: The HTTP method, or "" for a call that is not an HTTP request.
    method: str = ""
    #: Why the call could not be read. Such a call is never approved.
    fault: str = ""
    #: Arguments that a backend may read otherwise than we did, so that no rule can rely on them.
    unclear: frozenset[str] = frozenset()
    body: Body | None = None
    #: The namespace, toolset or MCP server that a model API puts the tool in.
    namespace: str = ""
    #: What tells two requests apart besides their arguments: the names of their headers.
    variant: str = ""
    #: Arguments that are credentials, whatever their names look like.
    secrets: Collection[str] = ()
    #: What the tool's schema and the operator say is secret, and what is not.
    marks: Marks = NO_MARKS
    #: Whether it was read from the store, so that a placeholder in it stands for a secret.
    is_stored: bool = False
    #: Secrets from earlier in its conversation that it may repeat.
    known: Known = ()

    @classmethod
    def of(cls, name: str, arguments: dict[str, Any], **more: Any) -> Self:
        return cls(name, arguments, strict_json.dumps(arguments), **more)

    @classmethod
    def unreadable(cls, name: str, fault: str, method: str = "") -> Self:
        return cls(name, {}, b"null", method, fault)

    @classmethod
    def parse(cls, name: str, arguments: bytes, namespace: str = "") -> Self:
        """Read a model's arguments. Models send empty text to tools that take none."""
        try:
            value = strict_json.loads(arguments) if arguments.strip() else {}
            if not isinstance(value, dict):
                raise BadInput("the arguments are not a JSON object")
            return cls.of(name, value, namespace=namespace)
        except BadInput as error:
            return cls.unreadable(name, str(error))

    @property
    def full_name(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name

    @cached_property
    def shown(self) -> bytes:
        """The arguments as JSON, without credentials: all that a log or a person gets to see."""
        if self.arguments and (self.is_marked_secret or may_hold_secrets(self.exact)):
            masker = Masker()
            return strict_json.dumps(masker.throughout(lambda: self.masked(masker)))
        return self.exact

    @property
    def is_marked_secret(self) -> bool:
        """Whether it may hold a secret of which its arguments alone give no sign."""
        return bool(self.secrets or self.marks.secret or self.known) or holds_a_credential(
            self.name
        )

    def masked(self, masker: Masker) -> Any:
        masker.echoes.update(self.known)
        marks = self.marks.overridden(set(self.secrets) - self.marks.visible, set())
        return masker.arguments(f"{self.method} {self.full_name}", self.arguments, marks)

    @cached_property
    def fingerprint(self) -> bytes:
        """Equal for calls that differ only in key order and white space."""
        parts = (self.full_name, self.method, self.variant, self.fault, self.arguments)
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).digest()


class Draft(msgspec.Struct, frozen=True):
    """All that the agent proposes in one turn: no call, one, or several in parallel."""

    calls: tuple[Call, ...]
    content: str | None = None

    @property
    def fingerprint(self) -> tuple[bytes, ...]:
        return tuple(call.fingerprint for call in self.calls)


def calls_in(drafts: Iterable[Draft]) -> list[Call]:
    return [call for draft in drafts for call in draft.calls]


def leaves(value: Any, name: str = "", schema: Schema = ANY) -> Iterator[tuple[str, Any, Schema]]:
    """Each scalar inside a value, with the nearest key above it and its schema."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, key, schema.field(key))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, name, schema.items)
    else:
        yield name, value, schema
