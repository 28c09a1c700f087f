"""Finds the identifiers in a call, and the tools by which an agent can look them up."""

import re
from collections.abc import Callable, Iterator, Set
from functools import lru_cache
from typing import Literal, NamedTuple

from reviewer_proxy.core.calls import Call, leaves
from reviewer_proxy.core.schema import ANY, Schema
from reviewer_proxy.core.secrets.names import is_secret
from reviewer_proxy.core.secrets.placeholders import PLACEHOLDER, REDACTED
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.core.words import split_name

#: A `code` may be reformatted, a `word` may not, and an `address` may be put together from parts.
Shape = Literal["code", "word", "address"]

LOOKING = {"get", "find", "search", "list", "lookup", "look", "query", "fetch"}
_CREATING = {"create", "add", "new", "register", "insert", "upsert", "put", "save", "start", "open"}
_AGENTS_OWN = {"idempotency", "request", "correlation", "trace", "span", "nonce", "dedup"}

_DEPLOYMENT = {"client", "app", "application", "tenant", "org", "organization", "workspace"}
_DEPLOYMENT |= {"session", "device"}

_ID_WORDS = {"id", "uuid", "guid", "identifier", "sku"}
# `order_number` is an identifier and `page_number` is not.
_NUMBERED = {"order", "account", "invoice", "ticket", "tracking", "confirmation", "serial", "card"}
_NUMBERED |= {"booking", "reservation", "policy", "reference", "customer", "flight"}
_CREDENTIALS = {("password",), ("api", "key"), ("apikey",), ("auth", "token")}

# Names such as `primary`, `USD` or `gpt-4` may be common knowledge, and 2 may mean "the second".
_OPAQUE = re.compile(r"\d{3}|^(?=.*\d)[A-Z\d]{6,}$|\d[A-Za-z]+\d[A-Za-z]+\d")
_PLACEHOLDER = re.compile(r"your[_-][\w-]+|<(your|insert)[\w -]+>|\w+_placeholder", re.I)
_ID_PLACEHOLDER = re.compile(
    r"<[\w -]+>|\{+[\w -]+\}+|your .*|.*placeholder.*|.*[_ -](id|here)([_ -]?\d+)?|unknown|tbd",
    re.I,
)
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")
_RESERVED_HOST = re.compile(r"https?://(?:[\w-]+\.)*(example\.(?:com|org|net))(?:[/:?]\S*)?")
_TO_INVENT = re.compile(
    r"\b(generate|choose|pick|invent|make up|random|arbitrary|of your choice|idempoten|to assign"
    r"|(client|caller)[- ](generated|supplied|chosen|defined|provided|assigned)"
    r"|(a|any) (new |fresh )?unique|a (new|fresh) |(for|of) the new(ly created)? \w+\.?$)",
    re.I,
)
_EXAMPLE = re.compile(r"(such as|e\.g\.?|example|like|format)[^.]*$", re.I)
_LONGEST = 200
_MOST_TOOLS = 3
_NOUNS_TOO = {"list", "query", "view", "check", "show"}
_READING = LOOKING | _NOUNS_TOO | {"read", "grep", "glob", "describe", "calculate", "think"}
_VAGUE = LOOKING | {"by", "to", "for", "of", "all", "id", "detail", "info", "api"}


class Identifier(NamedTuple):
    argument: str
    text: str
    shape: Shape


def identifiers(
    call: Call, tool: Tool | None, is_given: Callable[[str], bool]
) -> Iterator[Identifier]:
    """`is_given` is a quick way to pass over the many that are plainly in the conversation."""
    for argument, whole in call.arguments.items():
        declared = tool.argument(argument) if tool else ANY
        # Where a tool's documentation is silent on an argument, it may take anything there.
        if declared is None or (call.method and _is_set_by_code(argument, whole)):
            continue
        for name, value, schema in leaves(whole, argument, declared):
            found = _recognise(name, str(value)) if type(value) in (str, int) else None
            if found is None or is_given(found.text):
                continue
            described = str(schema.get("description") or declared.get("description") or "")
            if _is_offered(found.text, schema, f"{described}. {tool.description if tool else ''}"):
                continue
            if found.shape == "address" or not _is_agents_own(name, described, call):
                yield found


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`orderIDs` and `order_id` both give (order, id). Numbers and lone capitals are dropped."""
    found = (w for w in split_name(name[:_LONGEST]) if w.islower() or w[1:].isalpha())
    return tuple(word.lower().removesuffix("s") for word in found)


def subject(name: str) -> set[str]:
    """What an identifier identifies: `new_item_ids` gives {item}."""
    return set(words(name)[:-1]) - {"new"}


def _recognise(name: str, text: str) -> Identifier | None:
    if not 0 < len(text) <= _LONGEST or text == REDACTED:  # A stored call is being replayed.
        return None
    if _EMAIL.fullmatch(text):
        return Identifier(name, text, "address")
    if found := _RESERVED_HOST.fullmatch(text):
        return Identifier(name, found[1], "word")
    if _PLACEHOLDER.fullmatch(text):
        return Identifier(name, text, "word")
    parts = words(name) or ("",)
    if parts[-1] in _ID_WORDS or (parts[-1] in ("number", "no") and _NUMBERED.intersection(parts)):
        if _ID_PLACEHOLDER.fullmatch(text) or PLACEHOLDER.fullmatch(text):
            return Identifier(name, text, "word")
        return Identifier(name, text, "code") if _OPAQUE.search(text) else None
    return Identifier(name, text, "word") if parts in _CREDENTIALS else None


def _is_set_by_code(name: str, value: object) -> bool:
    """An HTTP client adds its credentials and its account without the model's knowing."""
    return is_secret(name, value) or bool(subject(name) & _DEPLOYMENT) or name.lower() == "appid"


def _is_offered(text: str, schema: Schema, documentation: str) -> bool:
    """Whether the tool lists the value as a real one, and not as an example of the format."""
    options = schema.get("enum")
    fixed = [schema.get("default"), schema.get("const")]
    if text in map(str, fixed + options if isinstance(options, list) else fixed):
        return True
    lead, found, _ = documentation.partition(text)
    return bool(found) and not _EXAMPLE.search(lead)


def _is_agents_own(name: str, description: str, call: Call) -> bool:
    """Whether the call is meant to invent this value."""
    about, tool = subject(name), set(words(call.name))
    if about & _AGENTS_OWN and about.isdisjoint(tool):
        return True
    # `add_item_to_order` creates no order, and `create_order_note` only a note.
    phrase = "_".join(words(call.name))
    if call.method:
        phrase = phrase.removesuffix(f"_{call.method.lower()}")  # As FastAPI names operations.
    created = re.split(r"_(?:to|for|from|in|on)_", phrase)[0].split("_")[-1]
    to_collection = call.method == "POST" and re.search(r"(^|/)[a-z]+s$", call.name)
    creates = tool & _CREATING or call.method == "PUT" or to_collection
    if creates and (not about or created in about or "external" in about):
        return True
    return bool(_TO_INVENT.search(description)) and tool.isdisjoint(LOOKING)


def lookups_of(argument: str, toolset: ToolSet) -> list[str]:
    """Tools that read about an identifier's subject without needing the identifier."""
    others = [tool for tool in toolset.tools.values() if not tool.argument(argument)]
    return _reads_about(subject(argument), others)


def related_reads(call: Call, toolset: ToolSet) -> list[str]:
    """Other tools that read about what this call is about."""
    about = set(words(call.name)).union(*map(subject, call.arguments)) - _VAGUE
    return _reads_about(about, [tool for tool in toolset.tools.values() if tool.name != call.name])


def looks_like_a_read(name: str, method: str) -> bool:
    """By its method or its verb, which may follow a prefix, for where no setting says."""
    first, second, *_ = (*words(name.rpartition("__")[2]), "", "")
    return method in ("GET", "HEAD") or first in _READING or second in _READING - _NOUNS_TOO


def _reads_about(about: Set[str], tools: list[Tool]) -> list[str]:
    scores = {
        tool.name: 2 * len(about & set(words(tool.name)))
        + sum(word in tool.description.lower() for word in about)
        for tool in tools
        if tool.reads or LOOKING.intersection(words(tool.name))
    }
    return sorted(filter(scores.get, scores), key=lambda tool: -scores[tool])[:_MOST_TOOLS]
