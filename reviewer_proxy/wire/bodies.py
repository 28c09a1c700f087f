"""Reads query strings and request bodies: JSON, forms, multipart and compressed."""

import codecs
import io
import re
import zlib
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from multipart import MultipartError, MultipartParser, MultipartPart, parse_options_header

from reviewer_proxy.domain import strict_json
from reviewer_proxy.domain.calls import EVERY_ARGUMENT, WHOLE_BODY
from reviewer_proxy.domain.errors import BadInput, TooLarge
from reviewer_proxy.wire.styles import Pairs

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

MAX_FIELDS = 10_000
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_ODD_NAME = re.compile(r'[\x00-\x1f"{}]')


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
    media_type, options = parse_options_header(content_type)
    charset = options.get("charset", "utf-8").lower()
    structured = is_json(media_type) or media_type in (FORM, MULTIPART)
    if structured and not _reads_as_utf8(data, charset):
        raise BadInput("the body must be UTF-8")
    if is_json(media_type):
        return _json(data, media_type)
    if media_type == MULTIPART:
        return Parsed(media_type, fields=_multipart(data, options.get("boundary", "")))
    if _JSON_START.match(data):
        # curl and fetch send JSON under other types. With a `=` it could pass for a form too.
        try:
            return _json(data, JSON, ambiguous=b"=" in data)
        except BadInput:
            if media_type in ("", FORM):
                raise
    try:
        text = data.decode()
    except UnicodeDecodeError:
        described = f"[{len(data)} bytes of {media_type or 'data'}]"
        return Parsed(media_type, described, unclear=(EVERY_ARGUMENT, WHOLE_BODY))
    if media_type == FORM:
        return Parsed(media_type, fields=read_query(text))
    return Parsed(media_type, text, unclear=(EVERY_ARGUMENT,))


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


def _json(data: bytes, media_type: str, *, ambiguous: bool = False) -> Parsed:
    """An array may be a batch of calls, so only an object has clear arguments."""
    value = strict_json.loads(data.removeprefix(codecs.BOM_UTF8))
    is_clear = isinstance(value, dict) and not ambiguous
    return Parsed(media_type, value, unclear=() if is_clear else (EVERY_ARGUMENT,))


def _reads_as_utf8(data: bytes, charset: str) -> bool:
    return charset in ("utf-8", "utf8") or (
        charset in ("us-ascii", "iso-8859-1") and data.isascii()
    )


def _multipart(data: bytes, boundary: str) -> Pairs:
    if not boundary or not data.startswith(f"--{boundary}".encode()):
        raise BadInput("the multipart body does not start with its boundary")
    room = len(data) + 1  # The body is in memory already, so nothing need go to disk.
    try:
        parts = MultipartParser(
            io.BytesIO(data),
            boundary,
            strict=True,
            part_limit=MAX_FIELDS,
            spool_limit=room,
            memory_limit=room,
        )
        return [(part.name, _part_value(part)) for part in parts]
    except (MultipartError, UnicodeDecodeError) as error:
        raise BadInput(f"the multipart body cannot be read: {error}") from None


def _part_value(part: MultipartPart) -> Any:
    if part.filename:
        return {"filename": part.filename, "content_type": part.content_type, "size": part.size}
    encoding = part.headers.get("Content-Transfer-Encoding", "binary").lower()
    if encoding not in ("binary", "7bit", "8bit") or not _reads_as_utf8(
        part.raw, part.charset.lower()
    ):
        raise BadInput("a multipart field must be plain UTF-8")
    return part.raw.decode()
