"""Reads query strings and request bodies: JSON, forms, multipart and compressed."""

import codecs
import contextlib
import re
import zlib
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import msgspec
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.calls import EVERY_ARGUMENT, WHOLE_BODY
from reviewer_proxy.core.errors import BadInput, TooLarge
from reviewer_proxy.protocols.http.styles import Pairs

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

MAX_FIELDS = 10_000
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_DECISIVE_OPTION = re.compile(rb";\s*((?:name|boundary|charset)\*?)")
_ODD_NAME = re.compile(r'[\x00-\x1f"{}]')


class FormPart(NamedTuple):
    #: By lower-case name.
    headers: dict[bytes, bytes]
    content: bytes


def split_parts(data: bytes, boundary: bytes, most: int) -> list[FormPart]:
    # A preamble is where another format could hide.
    if not boundary or not data.startswith(b"--" + boundary):
        raise BadInput("the multipart body does not start with its boundary")
    parts: list[FormPart] = []
    headers: dict[bytes, bytes] = {}
    name, value, content = bytearray(), bytearray(), bytearray()

    def end_header() -> None:
        if headers.setdefault(bytes(name.lower()), bytes(value)) != value:
            raise BadInput("a part of the multipart body has a header twice")
        name.clear()
        value.clear()

    def end_part() -> None:
        parts.append(FormPart(headers.copy(), bytes(content)))
        headers.clear()
        content.clear()
        if len(parts) > most:
            raise BadInput(f"the multipart body has more than {most} parts")

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda piece, start, end: name.extend(piece[start:end]),
                "on_header_value": lambda piece, start, end: value.extend(piece[start:end]),
                "on_part_data": lambda piece, start, end: content.extend(piece[start:end]),
                "on_header_end": end_header,
                "on_part_end": end_part,
            },
        )
        parser.write(data)
    except FormParserError as error:
        raise BadInput(f"the multipart body cannot be read: {error}") from None
    # To some parsers, what follows the last boundary is more of the last part.
    if parser.state != MultipartState.END or not data.rstrip().endswith(b"--%s--" % boundary):
        raise BadInput("the multipart body does not end with its boundary")
    # Lenient parsers also split after a bare line feed, or in mid-line.
    if data.count(b"--" + boundary) != len(parts) + 1:
        raise BadInput("the multipart body has its boundary inside a part")
    return parts


class Parsed(msgspec.Struct, frozen=True):
    media_type: str
    #: The JSON value, or the text of a body in some other format.
    value: Any = None
    #: A form's fields, in place of `value`.
    fields: Pairs | None = None
    #: The arguments that the backend may find in it, though we did not.
    unclear: tuple[str, ...] = ()


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def read_body(data: bytes, content_type: str) -> Parsed:
    media_type, options = _read_content_type(content_type)
    structured = is_json(media_type) or media_type in (FORM, MULTIPART)
    is_utf8 = _is_labelled_utf8(data, options)
    if structured and not is_utf8:
        raise BadInput("the body must be UTF-8")
    if is_json(media_type):
        return _json(data, media_type)
    if media_type == MULTIPART:
        return Parsed(media_type, fields=_multipart(data, options.get(b"boundary", b"")))
    may_be_form = media_type in ("", FORM)
    # curl and fetch send JSON under other types. With a `=` it could pass for a form too.
    if is_utf8 and _JSON_START.match(data):
        if may_be_form and b"=" in data:
            raise BadInput("the body could be JSON or a form; send it with its Content-Type")
        with contextlib.suppress(*(() if may_be_form else (BadInput,))):
            return _json(data, JSON)
    if media_type == FORM:
        return Parsed(media_type, fields=read_query(_utf8(data)))
    return _other(data, media_type, is_utf8)


@lru_cache(maxsize=64)
def _read_content_type(header: str) -> tuple[str, dict[bytes, bytes]]:
    written, options = _options(header.encode(errors="replace"))
    return written.decode("latin-1").strip().lower(), options


def _other(data: bytes, media_type: str, is_utf8: bool) -> Parsed:
    text = data.decode(errors="replace")
    if not media_type and "_method=" in unquote(text):
        raise BadInput("the body could be a form; send it with its Content-Type")
    is_exact = is_utf8 and "\ufffd" not in text
    if not is_exact and "\x00" in text and not media_type.startswith("text/"):
        text = _describe(data, media_type)
    unclear = (EVERY_ARGUMENT,) if is_exact else (EVERY_ARGUMENT, WHOLE_BODY)
    return Parsed(media_type, text, unclear=unclear)


def _describe(data: bytes, media_type: str) -> str:
    """With a checksum, so that a corrected upload is not taken for a repeat."""
    return f"[{len(data)} bytes of {media_type or 'data'}, CRC {zlib.crc32(data):08x}]"


def read_query(text: str) -> Pairs:
    try:
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except UnicodeDecodeError:
        raise BadInput("a query or form field is not UTF-8") from None
    except ValueError:
        raise BadInput(f"a query or form has more than {MAX_FIELDS} fields") from None
    if any(_ODD_NAME.search(name) for name, _ in pairs):
        raise BadInput("a query or form field's name has a quote, a brace or a control character")
    return pairs


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return data
    if encoding not in ("gzip", "deflate"):
        raise BadInput("the Content-Encoding must be gzip or deflate")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = stream.decompress(data, limit + 1)
    except zlib.error as error:
        raise BadInput(f"the body is not valid {encoding}: {error}") from None
    if len(plain) > limit:
        raise TooLarge(f"the body decompresses to more than {limit} bytes")
    if not stream.eof or stream.unused_data:
        raise BadInput(f"the body is not exactly one {encoding} stream")
    return plain


def _json(data: bytes, media_type: str) -> Parsed:
    """An array may be a batch of calls, so only an object has clear arguments."""
    value = strict_json.loads(data.removeprefix(codecs.BOM_UTF8))
    return Parsed(media_type, value, unclear=() if isinstance(value, dict) else (EVERY_ARGUMENT,))


def _options(header: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    decisive = _DECISIVE_OPTION.findall(header.lower())
    if len(set(decisive)) < len(decisive) or any(name.endswith(b"*") for name in decisive):
        raise BadInput("a header gives a name, boundary or charset in more than one way")
    return parse_options_header(header)


def _is_labelled_utf8(data: bytes, options: dict[bytes, bytes]) -> bool:
    charset = options.get(b"charset", b"utf-8").lower()
    if charset in (b"us-ascii", b"iso-8859-1"):
        return data.isascii()
    return charset in (b"utf-8", b"utf8")


def _utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise BadInput("a form must be UTF-8") from None


def _multipart(data: bytes, boundary: bytes) -> Pairs:
    fields: Pairs = []
    for headers, content in split_parts(data, boundary, MAX_FIELDS):
        _, disposition = _options(headers.get(b"content-disposition", b""))
        media_type, options = _options(headers.get(b"content-type", b""))
        if b"name" not in disposition:
            raise BadInput("a part of the multipart body has no name")
        name = disposition[b"name"].decode(errors="replace")
        if filename := disposition.get(b"filename", b"").decode(errors="replace"):
            described = _describe(content, media_type.decode("latin-1"))
            fields.append((name, {"filename": filename, "content": described}))
            continue
        encoding = headers.get(b"content-transfer-encoding", b"binary").lower()
        if encoding not in (b"binary", b"7bit", b"8bit") or not _is_labelled_utf8(content, options):
            raise BadInput("a multipart field must be plain UTF-8")
        if name == "_charset_" and not _is_labelled_utf8(data, {b"charset": content.strip()}):
            raise BadInput("a form must be UTF-8")  # This field sets the charset of the others.
        fields.append((name, _utf8(content)))
    return fields
