"""Finds whose key a request carries."""

import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from reviewer_proxy.config.settings import KeyConfig
from reviewer_proxy.core.errors import SetupError

KEY_HEADER = "X-Reviewer-Key"
#: Ours, and those in which SDKs send an API key.
_CARRIERS = (KEY_HEADER, "Authorization", "X-Api-Key", "Api-Key")
_SHORTEST = 16


class ApiKey(NamedTuple):
    name: str
    key: KeyConfig
    digest: str


class Keyring:
    def __init__(self, keys: Mapping[str, KeyConfig]) -> None:
        self.by_digest: dict[str, ApiKey] = {}
        for name, key in keys.items():
            digest = key.sha256 or digest_of(_from_environment(name, key.key_env or ""))
            if twin := self.by_digest.get(digest):
                raise SetupError(f"keys.{name} and keys.{twin.name} are the same key")
            self.by_digest[digest] = ApiKey(name, key, digest)

    def find(self, headers: Mapping[str, str]) -> dict[str, ApiKey]:
        """By the header that carried it, ours first."""
        given = keys_in(headers).items()
        return {name: found for name, key in given if (found := self.by_digest.get(digest_of(key)))}


def keys_in(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name].rpartition(" ")[2] for name in _CARRIERS if name in headers}


def digest_of(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def _from_environment(name: str, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if len(key) < _SHORTEST or " " in key:
        raise SetupError(
            f"keys.{name}: the variable that key_env names must hold a key of at least "
            f"{_SHORTEST} characters, with no spaces"
        )
    return key
