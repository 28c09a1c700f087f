"""Finds secrets as people write them in sentences.

None of this applies to a call's text, where the word beside "password" may be a command.
"""

import re
from collections.abc import Iterator

import re2

from reviewer_proxy.core.secrets.names import Kind, Span, fits, is_mixed, is_path, kind_of

#: What people call a secret. Both regex engines read it.
NOUNS = (
    r"(?i:pass(?:word|phrase|code)|pin(?: code| number)?|otp|cv[vc]2?|api key"
    r"|(?:access|api|auth) token|(?:verification|security|recovery|backup|2fa|mfa|one.time) code)\b"
)
_NOUN = re2.compile(rf"\b{NOUNS}".encode())
_NEAR, _LONGEST_ANSWER = 80, 200
_WORD = r"""[^\s"`\\]{1,200}+"""
_VALUE = rf"""(?:(?P<quote>["'`]|\*\*)(?P<quoted>[^\n"`\\]{{1,200}}?)(?P=quote)(?!\w)|{_WORD})"""
_FOLLOWS = re.compile(
    r"(?:\*\*)?(?: (?:for|of|on)(?: [\w@.-]{1,60}+){1,4}?(?= is| was| to|:))?"
    r"(?P<sign>(?P<is>['\u2019]s| (?:is|was|will be|should be)(?: now| still)?)|(?P<to> to)|)"
    rf"(?P<colon>:?)(?:\*\*)?(?P<gap>\s{{1,20}}+)(?P<value>{_VALUE})"
)
_PRECEDES = re.compile(rf"(?<!\S)(?P<value>{_VALUE}) (?:as|is) (?:the|my|your|our|an?) (?:\w+ )?$")
_SETS = re.compile(r"\b((re)?set(ting)?|chang(ed?|ing)|updat(ed?|ing)) (\S+ ){0,3}$", re.I)
_ASKS = re.compile(
    r"(?:\b(?:what(?:['\u2019]s| is)|enter|provide|type|give|tell|send|share|confirm|need|have"
    r"|paste|choose)(?: me| us)? (?:your|the|an?) (?:(?!for |to )[\w-]+,? ){0,3}|^\W*(?:your )?)"
    rf"({NOUNS})(?=[*\s]*(?:[?:.,(]|$)| (?:for|to|so|and|that|we|you|from|on|please)\b)",
    re.I,
)
_ENDS_LINE = re.compile(r"[ \t]{0,20}(?:[\r\n]|$)")
_ENDS_SENTENCE = re.compile(r"[.!](?:\s|$)|[\r\n]|$")
_NOT_A_VALUE = re.compile(r"[$<\[{-].*|[\w.]+[(\[].*|[\w.+-]+@[\w-]+\.[\w.]+|\w+://.*|\d+-[a-z]+")
# What is said about a password, or in place of giving it. Most such words show it by their ending.
_ORDINARY = re.compile(
    r"\w+(ed|ing|ly|[ai]ble|less|ful|ive|ous|[ae]nt|ary|ory|al|[ts]ion)|(some|any|no|every)\w*"
    r"|(in|un)?(correct|valid|secure|safe|known|set|clear|sure)|wrong|right|weak|strong|long|short"
    r"|fine|good|okay|gone|lost|stolen|broken|forgot(ten)?|hidden|empty|blank|same|secret|private"
    r"|simple|easy|hard|complex|ready|done|here|there|this|that|what|which|below|above|again|back"
    r"|reset|default|unique|random|public|stuck|mine|yours|text|string|cancel|stop|wait|skip|abort"
    r"|never|nope|later|sorry|thanks|please|help|continue|pass(word|phrase|code)",
    re.I,
)


def in_prose(text: str, data: bytes) -> Iterator[Span]:
    for noun in _NOUN.finditer(data):
        start, end = noun.span()
        kind, before = kind_of(text[start:end]), max(0, start - _NEAR)
        if found := _FOLLOWS.match(text, end):
            yield from _after(text[before:start], found, kind)
        if found := _PRECEDES.search(text, before, start):
            span = _value(found)
            if _is_secret(text[slice(*span)], kind):
                yield span


def asked_for(text: str) -> Kind | None:
    """The kind of secret that a message ends by asking for."""
    ending = text[-_LONGEST_ANSWER:]
    found = _NOUN.search(ending.encode("ascii", "replace")) and _ASKS.search(ending)
    return kind_of(found[1]) if found else None


def answer_in(text: str, kind: Kind) -> Span | None:
    """The last word that could be the secret, since a user's name comes first."""
    if len(text) > _LONGEST_ANSWER:
        return None
    words = [_value(found) for found in re.finditer(f"(?P<value>{_VALUE})", text)]
    secrets = (s for s in reversed(words) if _is_secret(text[slice(*s)], kind, len(words) == 1))
    return next(secrets, None)


def _after(before: str, found: re.Match[str], kind: Kind | None) -> Iterator[Span]:
    text, (start, end) = found.string, _value(found)
    if found["to"] and not _SETS.search(before):
        return  # As in "send the password to ann42".
    if "\n" in found["gap"] and not _ENDS_LINE.match(text, end):
        return
    is_possessive = found["sign"][1:] == "s" and not before.lower().endswith("my ")
    is_stated = bool(found["sign"]) and not is_possessive
    is_last = bool(found["quote"] or _ENDS_SENTENCE.match(text, end))
    is_introduced = found["sign"] or found["colon"] or (kind == "pin" and found["gap"] == " ")
    if is_introduced and _is_secret(text[start:end], kind, is_stated and is_last):
        yield start, end


def _value(found: re.Match[str]) -> Span:
    if found["quote"]:
        return found.span("quoted")
    return found.start("value"), found.start("value") + len(found["value"].rstrip(".,;:!?)'"))


def _is_secret(value: str, kind: Kind | None, may_be_plain: bool = False) -> bool:
    if not fits(kind, value) or _NOT_A_VALUE.fullmatch(value) or is_path(value):
        return False
    if value.isdigit():
        return kind == "pin" or (may_be_plain and len(value) >= 4)
    if is_mixed(value) or (len(value) >= 6 and re.fullmatch(r"\w+[&$]\w+", value)):
        return True
    is_word = len(value) >= 4 and value.replace(" ", "").isalnum()
    return may_be_plain and kind == "password" and is_word and not _ORDINARY.fullmatch(value)
