"""What the proxy asks of a model provider, and what comes back."""

from typing import Any, Protocol

import msgspec

from reviewer_proxy.domain.errors import Unavailable


class Prompt(msgspec.Struct, frozen=True):
    system: str
    #: The user message, from its most stable part to its least, so that prefix caches hit.
    parts: tuple[str, ...]


class Completion(msgspec.Struct, frozen=True):
    text: str
    #: Why the text is not an answer, such as a refusal, or "".
    defect: str = ""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


_HINTS = {401: "; check its key", 404: "; check `model`, and that `base_url` has any /v1"}


class Refused(Unavailable):
    """An HTTP error. The body may echo a key or a prompt, so it stays out of the message."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"its server answered {status}{_HINTS.get(status, '')}")
        self.body = body


class Provider(Protocol):
    async def complete(self, prompt: Prompt, schema: dict[str, Any] | None) -> Completion: ...

    async def close(self) -> None: ...


UNREACHABLE = "its server cannot be reached"
MALFORMED = "its server's reply has the wrong shape"
CUT_OFF = "its reply was cut off"
DECLINED = "it refused to answer"
