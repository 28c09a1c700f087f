"""Splits a multipart body into its parts."""

from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, MultipartState

from reviewer_proxy.domain.errors import BadInput


class Part(NamedTuple):
    #: By lower-case name.
    headers: dict[bytes, bytes]
    content: bytes


def split_parts(data: bytes, boundary: bytes, most: int) -> list[Part]:
    # A preamble is where another format could hide.
    if not boundary or not data.startswith(b"--" + boundary):
        raise BadInput("the multipart body does not start with its boundary")
    parts: list[Part] = []
    headers: dict[bytes, bytes] = {}
    name, value, content = bytearray(), bytearray(), bytearray()

    def end_header() -> None:
        if headers.setdefault(bytes(name.lower()), bytes(value)) != value:
            raise BadInput("a part of the multipart body has a header twice")
        name.clear()
        value.clear()

    def end_part() -> None:
        parts.append(Part(headers.copy(), bytes(content)))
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
