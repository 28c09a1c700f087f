"""Puts secrets back into what was read from the store, so that a restart changes no verdict.

The store has only keyed digests. A digest can matter to a comparison only if the other side holds
its value, so every value at hand is tried. The rest stay placeholders, equal where they were equal.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec.structs import asdict, replace

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.calls import Call, Draft, calls_in, leaves
from reviewer_proxy.core.conversation import Conversation, Message, Step, Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.secrets.masker import Masker
from reviewer_proxy.core.secrets.placeholders import PLACEHOLDER, Keyed
from reviewer_proxy.core.secrets.text import suspects_among

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SEPARATORS = str.maketrans(dict.fromkeys("\"'\\,;`|&<>(){}[]", " "))
_PARTS = re.compile(r"[\w-]+")


class StoredTranscript(Transcript, frozen=True, dict=True):
    """Keeps the mark that it had before it was masked, so that a repeat is still one."""

    first_mark: int = 0

    @cached_property
    def mark(self) -> int:
        return self.first_mark


class StoredConversation(Conversation, frozen=True, dict=True):
    """A conversation of which some may have been read back from the store."""

    mask_key: str = ""
    #: The calls among its recent failures that have placeholders, by their fingerprints.
    masked_calls: Mapping[bytes, Call] = {}

    @classmethod
    def of(
        cls, seen: Conversation, mask_key: str, masked_calls: Mapping[bytes, Call] | None = None
    ) -> Self:
        return cls(**asdict(seen), mask_key=mask_key, masked_calls=masked_calls or {})

    @cached_property
    def digests(self) -> set[str]:
        source = self.transcript.source
        texts = [source.data.decode()] if source and b"[redacted" in source.data else []
        texts += (call.exact.decode() for call in self.masked_calls.values())
        return _digests([*texts, *_texts_of_steps(self.observed or ())])

    @cached_property
    def _own_values(self) -> dict[str, str]:
        steps, messages = self.observed or (), self.transcript.messages
        calls = [step.call for step in (*steps, *self.transcript.steps)]
        texts = [*(m.text for m in messages), *(s.outcome.text or "" for s in steps)]
        return self._by_digest([*texts, *(s.outcome.location for s in steps), *_values(calls)])

    def secrets(self, drafts: Sequence[Draft], literals: Iterable[str] = ()) -> dict[str, str]:
        """By digest, the secrets found in the drafts, the literals or the conversation."""
        calls = calls_in(drafts)
        wanted = self.digests | _digests(call.exact.decode() for call in calls if call.is_stored)
        if not wanted:
            return {}
        masked = _masked(lambda masker: [call.masked(masker) for call in calls])
        values = self._by_digest([*_values(calls), *literals, *masked])
        if not wanted <= values.keys():
            values = self._own_values | values
        return {digest: values[digest] for digest in wanted if digest in values}

    def restored(self, secrets: Mapping[str, str], draft: Draft) -> Conversation:
        # JSON inside an argument is to have the escapes that it has in the draft.
        escaped = (each for each in _values(draft.calls) if "\\" in each and _is_json(each))
        secrets = {**secrets, **{_respelt(each): each for each in escaped}}
        messages = [_message(each, secrets) for each in self.transcript.messages]
        observed = self.observed and [_step(each, secrets) for each in self.observed]
        failures = dict(self.recent_failures)
        for (backend, fingerprint), failure in self.recent_failures.items():
            if call := self.masked_calls.get(fingerprint):
                failures.setdefault((backend, restored_call(call, secrets).fingerprint), failure)
        transcript = replace(self.transcript, messages=messages)
        return replace(self, transcript=transcript, observed=observed, recent_failures=failures)

    def _by_digest(self, texts: list[str]) -> dict[str, str]:
        digest = Keyed(self.mask_key).digest
        return {digest(each): each for each in candidates(texts)}


def restored_call(call: Call, secrets: Mapping[str, str]) -> Call:
    """Only a stored call changes: a live one is reviewed as it will run."""
    if not call.is_stored or b"[redacted" not in call.exact:
        return call
    arguments = _value(call.arguments, secrets)
    return replace(call, arguments=arguments, exact=msgspec.json.encode(arguments))


def candidates(texts: list[str]) -> set[str]:
    """Each text whole, each secret that masking finds in it, and each of its words."""
    found, joined = set(texts), " ".join(texts)
    suspects = [
        each.decode() for each in suspects_among([t.encode(errors="replace") for t in found])
    ]
    found |= _masked(lambda masker: [masker.text(each) for each in suspects])
    found |= _masked(lambda masker: [masker.text(each, "call") for each in suspects])
    words = set(joined.split())
    words.update(" ".join(words).translate(_SEPARATORS).split())
    words |= {word.rstrip(".,!?:") for word in words} | {w.partition("=")[2] for w in words}
    return found | words | set(_PARTS.findall(" ".join(words)))


def _masked(work: Callable[[Masker], object]) -> set[str]:
    found = set()

    def note(secret: str | int) -> str:
        found.add(str(secret))
        return ""

    masker = Masker(note)
    masker.throughout(lambda: work(masker))
    return found


def _values(calls: Iterable[Call]) -> Iterator[str]:
    return (str(value) for call in calls for _, value, _ in leaves(call.arguments))


def _texts_of_steps(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield from (step.outcome.text or "", step.outcome.location)
        if step.call.is_stored:
            yield step.call.exact.decode()


def _digests(texts: Iterable[str]) -> set[str]:
    return {each for text in texts if "[redacted" in text for each in PLACEHOLDER.findall(text)}


def _step(step: Step, secrets: Mapping[str, str]) -> Step:
    texts = {name: _value(getattr(step.outcome, name), secrets) for name in ("text", "location")}
    return Step(restored_call(step.call, secrets), replace(step.outcome, **texts), step.seen)


def _message(message: Message, secrets: Mapping[str, str]) -> Message:
    if b"[redacted" not in msgspec.json.encode(message):
        return message
    return msgspec.convert(_value(msgspec.to_builtins(message), secrets), Message)


def _value(value: Any, secrets: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _value(each, secrets) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_value(each, secrets) for each in value]
    if not isinstance(value, str) or "[redacted" not in value:
        return value
    if (whole := PLACEHOLDER.fullmatch(value)) and whole[1] in secrets:
        secret = secrets[whole[1]]
        return msgspec.json.decode(secret) if "#" in value and _is_number(secret) else secret
    if not _is_json(value):
        return PLACEHOLDER.sub(lambda found: secrets.get(found[1], found[0]), value)
    restored = _respelt(value, lambda each: _value(each, secrets))
    return secrets.get(restored, restored)


def _respelt(json: str, change: Callable[[str], Any] = str) -> str:
    """With each string changed, and escaped in one way."""
    return _STRING.sub(
        lambda it: msgspec.json.encode(change(msgspec.json.decode(it[0]))).decode(), json
    )


def _is_json(text: str) -> bool:
    try:
        return isinstance(strict_json.loads(text.encode(errors="replace")), dict | list)
    except BadInput:
        return False


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?", text))
