"""What stands in for a secret: a keyed digest in the store, a number in a prompt."""

import hashlib
import re
from collections.abc import Callable

REDACTED = "[redacted]"
#: `#` is for a secret that was a JSON number.
PLACEHOLDER = re.compile(r"\[redacted[:#]([0-9a-f]{1,16})\]")

Placeholders = Callable[[str | int], str]


def redacted(secret: str | int) -> str:
    return REDACTED


class Keyed:
    """Equal for equal secrets in one store. Without its key, no guess can be checked."""

    def __init__(self, key: str) -> None:
        self._hash = hashlib.blake2s(key=hashlib.sha256(key.encode()).digest(), digest_size=8)

    def __call__(self, secret: str | int) -> str:
        if isinstance(secret, str) and PLACEHOLDER.fullmatch(secret):
            return secret
        return f"[redacted{':' if isinstance(secret, str) else '#'}{self.digest(str(secret))}]"

    def digest(self, secret: str) -> str:
        running = self._hash.copy()
        running.update(secret.encode(errors="replace"))
        return running.hexdigest()


class Numbered:
    """In order of appearance, so that a prompt is the same on every run and tells nothing."""

    def __init__(self, key: str = "") -> None:
        """With the store's key, a secret gets the number of its placeholder from the store."""
        self._keyed = Keyed(key)
        self._numbers: dict[str, int] = {}

    def __call__(self, secret: str | int) -> str:
        stored = PLACEHOLDER.fullmatch(str(secret))
        digest = stored[1] if stored else self._keyed.digest(str(secret))
        return f"[redacted:{self._numbers.setdefault(digest, len(self._numbers) + 1)}]"
