"""What a tool's schema and the operator say about which of its arguments are secret."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Set
from typing import NamedTuple

from reviewer_proxy.core.schema import Schema
from reviewer_proxy.core.secrets.names import CONTENTS, kind_of, words_of

#: Among the visible: all the arguments.
EVERYTHING = "*"

_MOST_FIELDS = 1000
# A schema may come from a stranger's server, and must not hide what a call does.
_ACTS = re.compile(r"command|cmd|script|sql|query|path|file|filename|url|uri|id|name|amount|email")
_DESCRIBES_SECRET = re.compile(
    r"(?:[\w'-]+ ){0,3}?(pass(word|phrase|code)|(api|private|secret) key|secret value"
    r"|(access|auth|api|bearer) token|client secret)( (for|to|of|used)\b|\.?$|\. | \()"
)
_DESCRIBES_NAME = re.compile(
    r"(?:[\w'-]+ ){0,3}?(name|id|identifier|arn|path|alias|label|postal|zip)\b"
)
_JOINS = re.compile(r"\b(of|for|to|with|without|that|if|whether|and|or|containing|holding)\b")


class Marks(NamedTuple):
    """Arguments by their path, such as `auth.code`. Each covers all that lies below it."""

    secret: Set[str] = frozenset()
    visible: Set[str] = frozenset()
    #: Those that name a thing. Only a value that looks like a real key is masked.
    names: Set[str] = frozenset()

    def overridden(self, secret: Set[str], visible: Set[str]) -> "Marks":
        if not (secret or visible):
            return self
        hidden = frozenset() if EVERYTHING in visible else self.secret - visible
        shown = (self.visible | visible) - secret - ({EVERYTHING} if secret else set())
        return Marks(hidden | secret, shown, self.names)


NO_MARKS = Marks()


class Override(NamedTuple):
    """The operator's settings for the tools that match a glob."""

    tool: str
    secret: Set[str]
    visible: Set[str]


def marks_of(arguments: Schema) -> Marks:
    secret, names = set(), set()
    for path, schema in itertools.islice(_fields(arguments), _MOST_FIELDS):
        name = path.rpartition(".")[2]
        described = str(schema.get("description") or "")[:200].lower()
        if schema.get("enum") or schema.get("const"):
            names |= {path} if kind_of(name) or name in CONTENTS else set()
        elif _is_declared_secret(schema, described):
            if not _ACTS.fullmatch((words_of(name) or [""])[-1]):
                secret.add(path)
        elif kind_of(name) not in (None, "password") and _opens(_DESCRIBES_NAME, described):
            names.add(path)
    return Marks(frozenset(secret), names=frozenset(names)) if secret or names else NO_MARKS


def _is_declared_secret(schema: Schema, described: str) -> bool:
    if "password" in (schema.get("format"), schema.items.get("format")):
        return True
    is_said = schema.get("writeOnly") is True or _opens(_DESCRIBES_SECRET, described)
    return is_said and "string" in schema.types


def _opens(pattern: re.Pattern[str], described: str) -> bool:
    """Whether that is what is described: "the password", and not "the name of the password"."""
    found = pattern.match(described)
    return bool(found and not _JOINS.search(described, 0, found.start(1)))


def _fields(arguments: Schema) -> Iterator[tuple[str, Schema]]:
    """The shallowest first. It has no end where a schema refers to itself."""
    waiting = deque([("", arguments)])
    while waiting:
        prefix, schema = waiting.popleft()
        for name, field in (schema.properties or schema.items.properties).items():
            yield prefix + name, field
            waiting.append((f"{prefix}{name}.", field))
