"""Remembers a conversation's secrets, so that each is masked wherever it turns up later."""

import zlib
from collections.abc import Callable, Iterable, Sequence

import msgspec

from reviewer_proxy.core.calls import Call, leaves
from reviewer_proxy.core.conversation import Message, Transcript
from reviewer_proxy.core.secrets.echoes import Echoes, Source, source_of
from reviewer_proxy.core.secrets.marks import Marks
from reviewer_proxy.core.secrets.masker import Masker
from reviewer_proxy.core.secrets.placeholders import PLACEHOLDER, Keyed
from reviewer_proxy.core.secrets.prose import asked_for
from reviewer_proxy.core.secrets.restoring import candidates
from reviewer_proxy.core.secrets.text import may_hold_secrets, suspects_among

_MOST_SECRETS = 256
_NOTHING_READ = 0, 0, 0


class KnownSecrets:
    """Of what the store gave back it has only digests, until their values are seen again."""

    def __init__(self, mask_key: str = "") -> None:
        self._mask_key = mask_key
        self._masker = Masker()
        self._digests: dict[str, Source] = {}
        #: Of the messages read last: their number, and the length and checksum of their JSON.
        self._last_read = _NOTHING_READ
        self.echoes: Echoes = self._masker.echoes

    def read_result(self, text: str) -> None:
        if may_hold_secrets(text.encode(errors="replace")):
            self._masker.learn(lambda: self._masker.text(text))
            self._note_digests(text, "tool")
        self._recognise([text])

    def read_call(self, call: Call) -> None:
        if call.is_marked_secret or may_hold_secrets(call.exact):
            self._masker.learn(lambda: call.masked(self._masker))
            self._note_digests(call.exact.decode() if call.is_stored else "", "call")
        self._recognise(str(value) for _, value, _ in leaves(call.arguments))

    def read_messages(self, transcript: Transcript, marks: Callable[[str, str], Marks]) -> None:
        """Only those that are new, and the one before, which may have asked for a secret."""
        messages, (count, length, checksum) = transcript.messages, self._last_read
        data = memoryview(transcript.source.data if transcript.source else b"")[:-1]
        if not length or zlib.crc32(data[:length]) != checksum:
            count = length = checksum = 0
        if len(messages) > count:
            if count or self._digests or not _is_free_of_secrets(transcript):
                self._read(messages[max(0, count - 1) :], marks)
            self._last_read = len(messages), len(data), zlib.crc32(data[length:], checksum)

    def _read(self, messages: Sequence[Message], marks: Callable[[str, str], Marks]) -> None:
        texts = [each.text for each in messages]
        encoded = [each.encode(errors="replace") for each in texts]
        given = [_arguments(each) for each in messages]
        suspects, masker = suspects_among([*encoded, *given]), self._masker

        def read() -> None:
            for message, text, data, arguments in zip(messages, texts, encoded, given, strict=True):
                if message.role == "assistant":  # Or it could hide a word by calling it a secret.
                    masker.asked = asked_for(text) if data in suspects else None
                elif masker.asked or data in suspects:
                    masker.text(text, source_of(message.role))
                    self._note_digests(text, source_of(message.role))
                for made in (message.tool_calls or ()) if arguments in suspects else ():
                    if call := made.as_call():
                        masker.arguments(
                            call.name, call.arguments, marks(call.name, call.namespace)
                        )
                        self._note_digests(call.exact.decode(), "call")

        if suspects:
            masker.learn(read)
        self._recognise([*texts, *(each.decode() for each in given)])

    def _note_digests(self, text: str, source: Source) -> None:
        for digest in PLACEHOLDER.findall(text):
            if digest not in self._digests:
                self._last_read = _NOTHING_READ  # Older messages may show its value.
            if digest not in self._digests or source == "user":
                self._digests[digest] = source

    def _recognise(self, texts: Iterable[str]) -> None:
        self.echoes.keep_latest(_MOST_SECRETS)
        if self._digests:
            digest = Keyed(self._mask_key).digest
            for value in candidates(list(texts)):
                if source := self._digests.get(digest(value)):
                    self.echoes.add(value, source)


def _is_free_of_secrets(transcript: Transcript) -> bool:
    """One scan of the JSON costs half of taking the messages apart. Escapes could hide a name."""
    data = transcript.source.data if transcript.source else None
    return not (data is None or b"\\u00" in data or may_hold_secrets(data))


def _arguments(message: Message) -> bytes:
    if not message.tool_calls:
        return b""
    return msgspec.json.encode([each.function or each.custom for each in message.tool_calls])
