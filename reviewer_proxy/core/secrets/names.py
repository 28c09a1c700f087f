"""Tells a secret from its name and its value: `password`, but not `password_hint`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from reviewer_proxy.core.words import split_name

#: A `password` is always secret. A `credential` may instead be named, as in `secret: prod/db`.
#: The rest also mean other things, so their values must look like secrets.
Kind = Literal["password", "credential", "pin", "pass", "token", "key"]
Span = tuple[int, int]

#: How the keys of well-known services begin.
PREFIXES = "sk-|[rs]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|hf_|npm_|rpk_"
#: For RE2. Each name that has a kind holds one of these.
STEMS = (
    r"(?i:pass(?:w|.?phrase|.?code)|secret|token|credential|authorization|cookie|mnemonic"
    r"|security.?answer|(?:seed|recovery).?phrase"
    r"|(?:verification|security|recovery|backup|fa|time).?code)"
    # The short ones turn up in other words and in random ids, so they must stand apart.
    r"|(?:(?:^|[^A-Za-z0-9]|\\[nrt])(?i:pin|pass|pw|[th]?otp|auth|sig|jwt)|(?i:key|pwd|cv[vc])"
    r"|Pin|Pass|Pw|Otp|[TH]otp|Jwt|PIN|OTP|JWT)(?:[_.-]|[A-Z][a-z]{2}|\d*s?\b|(?i:code))"
)
_KINDS: dict[Kind, str] = {
    "password": r"pass(word|wd|_?phrase|_?code)|(^|_)(pwd|mnemonic|authorization)"
    r"|(seed|recovery)_?phrase|(secret|security)_answer",
    "credential": r"secret|credential|(api|access|auth|private|secret|signing|encryption|master"
    r"|subscription|license)_?key|(api|access|auth|bearer|refresh|private|session|(^|_)id)_?token",
    "pin": r"(^|_)(pin|pincode|[th]?otp|cvv|cvc)"
    r"|(verification|security|recovery|backup|mfa|2_fa|one_time)_?code",
    "pass": r"(^|(?<!boarding)_)(pass|pw)",
    "token": r"token|(^|_)(jwt|cookie)",
    "key": r"^(key|auth|sig)",
}
_FORMS = (
    "confirm|confirmation|confirmed|again|repeat|repeated|retype|verify|verification|check|new|old"
    "|current|value|string|str|text|plain|plaintext|raw|hash|base|b|binary|data|list|code|number"
    "|input|field|textbox|header|pem|json|conf|prod|production|staging|dev|test|live|for_[a-z]+"
)
_NAMED = {kind: re.compile(rf"({it})s?(_(\d+|({_FORMS})s?))*$") for kind, it in _KINDS.items()}
_QUALIFIED = re.compile(rf"({_KINDS['password']}|{_KINDS['credential']}|token)_")
_ABOUT = re.compile(
    r"_(name|id|arn|ref|hint|path|file|url|uri|type|version|label|alias|address|prefix|sha)s?(_|$)"
)
_NOT_SECRET = re.compile(
    r"(^|_)(page|next|continuation|pagination|cursor|sync|idempotency|client|max|min|num|total"
    r"|input|output|prompt|completion)_token|^(is|has|use|no|show|require|ask)_"
)
_RUN = re.compile(r"[A-Za-z0-9]+")
_NAME_PART = re.compile(
    r"(?:[A-Z]?[a-z]{1,15}){1,2}\d{0,4}|(?:[A-Z][a-z]{2,15})+|[A-Z]{1,15}\d?|[A-Z]{2,8}\d{2,4}"
)
_PREFIXED = re.compile(PREFIXES)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_REFERENCE = re.compile(r"arn:[\w-]+:\S+|projects/[\w.-]+/\S*secrets/\S+|\$\{\{?[\w. ]+\}\}?")
_COMMAND = re.compile(r"\$\([\w./]+[ )]|`[\w./]+ |[;&|\n] ?[\w./]{1,40} ([-/~]|https?:)")
# A reviewer must see that the agent sent `YOUR_API_KEY`.
_NO_VALUE = re.compile(
    r"\**|\[redacted\]|(?-i:\$[A-Z_]+)|none|null|nil|true|false"
    r"|(bearer )?(<[a-z_ -]+>|your[_ -][a-z_ -]{0,20}(key|token|password|secret)([_ -]here)?)",
    re.I,
)
_ACTS_ON = re.compile(
    r"\b(get|read|fetch|describe|show|view|list|access|reveal|retrieve|delete|remove|destroy|purge"
    r"|revoke|disable|enable|deactivate|activate|expire|rotate|regenerate|roll|restore|recover"
    r"|undelete|rename|copy|move|share|grant|tag|export|invalidate|drop|rm)\b"
)
#: Arguments that say which thing is meant, and those that hold its content.
LABELS = ("name", "key", "id", "path", "header", "field", "variable", "label")
CONTENTS = ("value", "values", "val", "new", "old", "current", "plaintext", "payload")
_LONGEST_NAME, _LONGEST_SCAN = 100, 500


def words_of(name: str) -> list[str]:
    return [word.lower() for word in split_name(name[-_LONGEST_NAME:])]


def kind_of(name: str) -> Kind | None:
    return _kind_of(name[-_LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> Kind | None:
    spelt = "_".join(words_of(name))
    if _NOT_SECRET.search(spelt):
        return None
    for kind, pattern in _NAMED.items():
        if pattern.search(spelt):
            return kind
    # As in `API_KEY_EUROPE`, but also `password_policy`.
    return "key" if _QUALIFIED.search(spelt) and not _ABOUT.search(spelt) else None


def is_secret(name: str, value: Any) -> bool:
    return fits(kind_of(name), value)


def fits(kind: Kind | None, value: Any) -> bool:
    """Whether a value is a secret, under a name of this kind."""
    if kind is None or type(value) not in (str, int):
        return False
    text = str(value)
    if _NO_VALUE.fullmatch(text) or _COMMAND.search(text) or _REFERENCE.fullmatch(text):
        return False
    match kind:
        case "password":
            return not (is_path(text) and text[0] in "/~.")  # `pwd` is also a directory.
        case "credential":
            return not is_path(text)
        case "pin":
            return 3 <= len(text) <= 40 and any(map(str.isdigit, text))
        case "pass":
            return len(text) >= 6 and not (text.isdigit() or is_path(text))
        case "token":
            is_address = text.startswith("0x") and len(text) == 42
            return is_mixed(text) and not (is_path(text) or is_address)
        case "key":
            runs = _RUN.findall(text[:_LONGEST_SCAN])
            return "/" not in text and any(len(run) >= 20 and not run.isalpha() for run in runs)


def is_mixed(text: str) -> bool:
    """Neither words nor a number, so that it would not turn up by chance."""
    text = text[:_LONGEST_SCAN]
    if len(text) < 6 or not re.search("[A-Za-z]", text):
        return False
    return is_opaque(text) or (bool(re.search(r"[\d!@#%^*+]", text)) and " " not in text)


def is_opaque(text: str) -> bool:
    """Random through and through, so that reading it would tell a reviewer nothing."""
    text = text[:_LONGEST_SCAN]
    if not re.fullmatch(r"[\w.+/=-]{12,}", text) or is_path(text):
        return False
    odd = sum(len(run) for run in _RUN.findall(text) if not _is_name_part(run))
    return 2 * odd >= len(text) or bool(_UUID.fullmatch(text))


def is_name(text: str) -> bool:
    """Such as `ci-deploy` or `prod/db-master`, which a person chose and no generator made."""
    return _is_spelt_as_name(text) and all(map(_is_name_part, _RUN.findall(text)))


def may_be_name(text: str) -> bool:
    """Enough where a call acts on the value: it is no key that a generator made."""
    is_in_folder = bool(re.match(r"[a-z][a-z_-]{2,}/", text))
    return _is_spelt_as_name(text) and (is_in_folder or not is_opaque(text))


def _is_spelt_as_name(text: str) -> bool:
    is_odd = len(text) > _LONGEST_SCAN or re.search(r"[^\w ./:@*~\\-]", text)
    return not (is_odd or _PREFIXED.match(text))


def is_path(text: str) -> bool:
    return "../" in text or (("/" in text or text[1:3] == ":\\") and is_name(text))


def _is_name_part(run: str) -> bool:
    return len(run) <= 4 or (len(run) <= 14 if run.isdigit() else bool(_NAME_PART.fullmatch(run)))


def is_target(name: str, tool: str, arguments: Mapping[str, Any]) -> bool:
    """Whether an argument named like a credential says which one the tool is to act on."""
    actions = (arguments.get(each) for each in ("action", "operation", "op"))
    said = words_of(tool) + [w for each in actions if type(each) is str for w in words_of(each)]
    mine = [w.removesuffix("s") for w in words_of(name) if w not in ("target", "source", "old")]
    is_about = all(word in "".join(said) for word in mine)
    if is_about and any(each in arguments for each in ("value", "new_value", f"new_{name}")):
        return True
    is_named = any(each in arguments for each in ("name", f"{name}_name", f"{name}_id"))
    if is_named and not {"rotate", "regenerate", "roll", "restore"}.isdisjoint(said):
        return False  # It is the new value.
    if arguments.keys() <= {name, "action", "operation", "op"}:
        is_about = is_about or mine == ["secret"] or "revoke" in said
    return is_about and bool(_ACTS_ON.search(" ".join(said)))
