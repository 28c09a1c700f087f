"""Masks all that one prompt quotes. No text from an agent, a tool or a user goes around this."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.secrets.echoes import Source
from reviewer_proxy.core.secrets.masker import Masker
from reviewer_proxy.core.secrets.placeholders import Numbered
from reviewer_proxy.core.secrets.text import suspects_among

_T = TypeVar("_T")


class Quoter:
    """Quotes as things are, and notes what it quoted."""

    def __init__(self) -> None:
        self.quoted: list[bytes] = []
        self.marked: set[bytes] = set()

    def text(self, text: str, source: Source = "tool") -> str:
        self.quoted.append(text.encode(errors="replace"))
        return text

    def arguments(self, call: Call) -> str:
        """The call must have its marks."""
        self.quoted.append(call.exact)
        if call.is_marked_secret:
            self.marked.add(call.exact)
        return call.exact.decode()


class _MaskingQuoter(Quoter):
    def __init__(self, masker: Masker, suspects: set[bytes]) -> None:
        self._masker = masker
        self._suspects = suspects

    def text(self, text: str, source: Source = "tool") -> str:
        is_clean = self._is_clean(text.encode(errors="replace"))
        return text if is_clean else self._masker.text(text, source)

    def arguments(self, call: Call) -> str:
        if self._is_clean(call.exact):
            return call.exact.decode()
        return strict_json.dumps(call.masked(self._masker)).decode()

    def _is_clean(self, data: bytes) -> bool:
        masker = self._masker
        return not (data in self._suspects or masker.asked or masker.echoes.may_be_in(data))


def masked(quoting: Callable[[Quoter], _T], key: str = "", known: Iterable[str] = ()) -> _T:
    """What `quoting` gives, with a number for each secret. The store had masked the `known`."""
    unmasked = quoting(plain := Quoter())
    if not (suspects := suspects_among(plain.quoted) | plain.marked):
        return unmasked
    masker = Masker(Numbered(key))
    for secret in known:
        masker.echoes.add(secret, "tool")
    return masker.throughout(lambda: quoting(_MaskingQuoter(masker, suspects)))
