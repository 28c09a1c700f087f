"""Finds secrets in free text, by their format or by the name in front of them.

In a call's text a secret never takes in a path, nor a space or an operator unless that is inert, so
that no command can hide as one. Nor does any take in a `"` or a backslash, so that JSON stays JSON.
"""

import re
import string
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import re2

from reviewer_proxy.core.secrets.commands import PROGRAMS, Command
from reviewer_proxy.core.secrets.names import (
    PREFIXES,
    STEMS,
    Kind,
    Span,
    fits,
    is_mixed,
    is_name,
    is_opaque,
    is_path,
    kind_of,
)
from reviewer_proxy.core.secrets.prose import NOUNS, in_prose

_LONG = 100
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-"
_KEY_FORMATS = (
    rf"(?:^|[^\w\\-]|\\[nrt])((?:{PREFIXES})[\w-]{{20,}}|A[KS]IA[A-Z0-9]{{16}}|eyJ[\w-]+\.eyJ[\w.-]+)",
    r"""(?:(?i:bearer)|(?i:authorization)[\\"': =]{1,12}(?i:basic|token)) ([\w.~+/=-]{8,})""",
    r"""://[\w.%-]*:([^\s"'\\@/;`|&<>()#?]+)@""",
    r""" (?:-u|--user)[ =][\\"']*[\w.@-]+:([\w!#%^+.=-]+)""",
)
_PEM = r"PRIVATE KEY-----((?:[A-Za-z0-9+/=\r\n]|\\+[nr/]){40,})"
_NAMES = (
    rf"""(?:{STEMS})[\w.-]*\]?(?:\\*["']|>|[ \t]*[:=]| is[ :])""",
    r"(?i:--[\w-]*(?:pass|pwd|secret|token|key|pin|otp)[\w-]*|pass(?:word|phrase|code)) ",
    r"(?i:api.key|secret|token) for ",
)
_BYTEWISE = re2.Options()
_BYTEWISE.encoding = re2.Options.Encoding.LATIN1
# RE2 reads this forty times faster than the standard engine, and never in more than linear time.
_OTHER_HINTS = (rf"(?:\b|\\[nrt]){NOUNS}", PROGRAMS, r"\[redacted[:#]")
_SUSPECT = re2.compile("|".join([*_KEY_FORMATS, _PEM, *_NAMES, *_OTHER_HINTS]).encode(), _BYTEWISE)
_NAME = re2.compile("|".join(_NAMES).encode(), _BYTEWISE)
_KEY_FORMAT = re2.compile("|".join([*_KEY_FORMATS, _PEM]).encode(), _BYTEWISE)

_NAMED = re.compile(
    r"""(?P<name>[\w.-]++)\]?(?:\\*+["']\]?)?"""
    r"""(?=(?P<sign>[ \t]*+[:=][ \t]*+|(?: (?:for|of|to)(?: [\w@.-]++){1,4}?)?(?: is:?|:) |>"""
    r"""|(?P<space> ))(?P<quote>\\*+["'])?)"""
)
_BARE = re.compile(r"""(?:[^\s"'\\,;`|&<>(){}\[\]$]|\$(?![A-Z_]{3})){1,4096}+""")
# An `&` is part of the value, unless the next field of a form follows.
_BARE_IN_PROSE = re.compile(rf"{_BARE.pattern}(?:&[\w!#%^*+@$-]{{1,100}}+(?![=\[;]))*")
_QUOTED = re.compile(r"""(?! )[^\n"'\\]{1,4096}+(?=\\*["'])""")
_LINE = re.compile(r"(?:\\+[nr]|[\r\n])*+((?:[A-Za-z0-9+/=]|\\+/)+)")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_NOT_A_VALUE = re.compile(
    r"str|string|text|int|bool|bytes|any|required|optional|missing|invalid|incorrect|expired"
    r"|hidden|undefined|yes|bearer|basic|token|digest|(self|args|cls|this|settings|config)\..*",
    re.I,
)


def may_hold_secrets(data: bytes, start: int = 0) -> bool:
    """False where no name or format in this text or JSON could be a secret's. It is very quick."""
    return _SUSPECT.search(data, start) is not None


def suspects_among(texts: Sequence[bytes]) -> set[bytes]:
    """Those that may hold secrets. One scan of them all is quicker than one of each."""
    joined, ends = b"\n".join([b"", *texts]), list(accumulate(len(each) + 1 for each in texts))
    suspects, start = set(), 0
    while found := _SUSPECT.search(joined, start):
        number = bisect_right(ends, found.start())
        suspects.add(texts[number])
        start = ends[number]
    return suspects


def secrets_in(text: str, *, in_call: bool) -> list[Span]:
    data = text.encode("ascii", "replace")  # So that RE2's positions are the text's.
    if not may_hold_secrets(data):
        return []
    command = Command(text)
    spans = [*_by_format(text, data), *_by_name(text, data, command if in_call else None)]
    return [*spans, *command.passwords(data, in_call), *(() if in_call else in_prose(text, data))]


def _by_format(text: str, data: bytes) -> Iterator[Span]:
    for found in _KEY_FORMAT.finditer(data):
        start, end = found.span(found.lastindex)
        value = text[start:end]
        if found.lastindex > len(_KEY_FORMATS):
            yield from _key_lines(text, start, end)
        elif found.lastindex > 2:
            if is_mixed(value) or (text[end : end + 1] == "@" and value[0] != "$"):
                yield start, end
        elif re.search(r"\d|[A-Za-z]{16}|[a-z][A-Z]", value) and not is_path(value):
            yield start, start + len(value.rstrip("."))


def _key_lines(text: str, start: int, end: int) -> Iterator[Span]:
    """The body of a private key, up to any line that could be a command."""
    spans = []
    while (line := _LINE.match(text, start, end)) and re.search("[A-Z=+]", line[1]):
        spans.append(line.span(1))
        start = line.end()
    if spans:
        yield spans[0][0], spans[-1][1]


def _names(text: str, data: bytes) -> Iterator[re.Match[str]]:
    """Each name that may be a secret's, with the sign and the quote that follow it."""
    for hint in _NAME.finditer(data):
        inside = hint.start() + (4 if hint[0][:4].lower() == b"api " else 2)
        before = text[max(0, inside - _LONG) : inside]
        if found := _NAMED.match(text, inside - len(before) + len(before.rstrip(_NAME_CHARACTERS))):
            yield found


def _by_name(text: str, data: bytes, command: Command | None) -> Iterator[Span]:
    """`command` is given where the text is a call's."""
    in_call = command is not None
    variables = set(_VARIABLE.findall(text)) if in_call else set()
    reached = 0
    for found in _names(text, data):
        name, start = found["name"], max(found.end("sign"), found.end("quote"))
        if found.start() < reached or not (kind := _kind_at(text, found)):
            continue
        whole = _QUOTED.match(text, start) if found["quote"] else None
        if whole and command:
            is_plain = name not in variables and name.lstrip("-") != "secret"
            is_inert = is_plain and command.is_inert(found.start(), *whole.span())
            if is_inert and fits(kind, whole[0]) and whole[0][0] not in "$-":
                reached = whole.end()
                yield whole.span()
                continue
            whole = None
        if not (matched := whole or (_BARE if in_call else _BARE_IN_PROSE).match(text, start)):
            continue
        value = matched[0] if found["quote"] or found["sign"] == "=" else matched[0].rstrip(".!?:")
        end = start + len(value)
        reached = end if len(value) > _LONG else reached  # Or the time would not be linear.
        if not fits(kind, value) or (len(value) < 4 and kind != "pin"):
            continue
        if not whole and (value[0] in "$-" or _is_code(value, text[end : end + 1])):
            continue
        if in_call and (name in variables or "/" in value) and not is_mixed(value):
            continue  # The command may go on to run it.
        if in_call and "/" in value and not is_opaque(value):
            continue
        if in_call and name.lstrip("-") == "secret" and "-" in value and is_name(value):
            continue  # It says which secret is meant.
        is_number = value.isdigit() and (name[:2] == "--" or not found["space"])
        if _is_assigned(found, text[end : end + 1], in_call) or is_mixed(value) or is_number:
            reached = end
            yield start, end


def _kind_at(text: str, found: re.Match[str]) -> Kind | None:
    name = found["name"]
    if found["sign"] == text[found.start() - 1 : found.start()] == ":":
        return None  # Part of an ARN.
    if found["space"] and name[:2] != "--":
        return "password" if name.lower() in ("password", "passphrase", "passcode") else None
    if name.lower() in ("key", "token", "code", "phrase"):  # As in "my API key is".
        before = text[max(0, found.start() - 20) : found.start()].split(" ")
        return kind_of(" ".join(before[-2:]) + name) or kind_of(name)
    return kind_of(name)


def _is_code(value: str, following: str) -> bool:
    """As in `password=password`, `password: str` and `password=read(file)`."""
    is_variable = not is_mixed(value) and kind_of(value) is not None
    return is_variable or following in ("(", "[") or bool(_NOT_A_VALUE.fullmatch(value))


def _is_assigned(found: re.Match[str], following: str, in_call: bool) -> bool:
    """Whether even a plain word would be the value, and not the rest of a sentence."""
    sign = found["sign"].strip()
    if found["quote"]:
        return not (found["space"] and (in_call or found["name"][:2] != "--"))
    if sign == ":" or (found["sign"] == " = " and found["name"].isupper()):
        indented = found.string[max(0, found.start() - _LONG) : found.start()].rpartition("\n")[2]
        return following in ("", "\r", "\n") and not (in_call and indented.strip(" -"))
    return found["sign"] == "=" or (sign == ">" and following == "<")
