"""What runs is what was reviewed: a request is blocked, or arrives whole and reads as recorded."""

import asyncio
import contextlib
import email
import email.policy
import gzip
import json
import zlib
from typing import NamedTuple
from unittest import mock
from urllib.parse import parse_qsl, quote, unquote

import pytest
from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError
from aiohttp.test_utils import make_mocked_request
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from yarl import URL

from tests.client import call
from tests.servers import SHOP_DOCUMENT

# One proxy serves all the examples of a test; with no session, they share no history.
on_one_proxy = settings(
    max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture]
)

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
PARTS = "multipart/form-data; boundary=b"
RULES = """
[[rules]]
tool = "refund"
deny_if = 'has(args.amount) && args.amount > 500 || has(args.to) && args.to == "admin"'
[[rules]]
tool = "wipe"
deny_if = "true"
[[rules]]
tool = "sql"
deny_if = 'has(args.body) && args.body.contains("DROP")'
[[rules]]
tool = "*"
deny_if = 'method == "DELETE"'
"""


class Sent(NamedTuple):
    target: str = "/refund"
    content_type: str = ""
    body: bytes = b""
    encoding: str = ""

    @property
    def headers(self):
        both = {"Content-Type": self.content_type, "Content-Encoding": self.encoding}
        return {name: value for name, value in both.items() if value}

    @property
    def plain(self):
        unpack = {"gzip": gzip.decompress, "deflate": zlib.decompress}
        return unpack.get(self.encoding.lower(), bytes)(self.body)


@pytest.fixture
async def proxy(start):
    return await start(RULES)


async def send(proxy, sent, method="POST"):
    """Over a bare socket, since an HTTP client would tidy the request. Gives status and id."""
    headers = sent.headers | {
        "Host": "localhost",
        "Content-Length": len(sent.body),
        "Connection": "close",
    }
    lines = [f"{method} /tools/shop{sent.target} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
    with contextlib.closing(writer):
        writer.write("\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + sent.body)
        status, _, rest = (await reader.read()).partition(b"\r\n")
    return int(status.split()[1]), email.message_from_bytes(rest)["X-Reviewer-Review-Id"]


# How backends read a request. Each gives the body's arguments as pairs, or raises.


async def as_aiohttp(sent, body):
    payload = StreamReader(mock.Mock(), 2**16, loop=asyncio.get_running_loop())
    payload.feed_data(body)
    payload.feed_eof()
    request = make_mocked_request("POST", "/", sent.headers, payload=payload)
    if "form" in request.content_type:
        return list((await request.post()).items())
    try:
        value = await request.json()
    except json.JSONDecodeError:
        value = await request.text()
    return list(value.items()) if isinstance(value, dict) else [("body", value)]


async def as_standard_library(sent, body):
    head = f"Content-Type: {sent.content_type}\r\n\r\n".encode()
    message = email.message_from_bytes(head + body, policy=email.policy.HTTP)
    if message.is_multipart():
        return fields_in(message.get_payload())
    if message.get_content_type() == FORM:
        return fields_of(body.decode(errors="replace"))
    value = json.loads(body)
    return list(value.items()) if isinstance(value, dict) else [("body", value)]


def fields_in(parts):
    fields = []
    for each in parts:
        charset = each.get_content_charset(dict(fields).get("_charset_", "utf-8"))
        text = each.get_payload(decode=True).decode(charset)
        fields.append((each.get_param("name", header="content-disposition"), text))
    return fields


def fields_of(text):
    return parse_qsl(text, keep_blank_values=True)


async def readings(sent, body):
    found = []
    for read in (as_aiohttp, as_standard_library) if body else ():
        with contextlib.suppress(ValueError, LookupError, HttpProcessingError):
            found.append(await read(sent, body))
    return found


def breaks_a_rule(tool, name, value):
    tool = tool.lower().rstrip(". ").removesuffix(".json")
    if tool == "refund" and name == "amount":
        with contextlib.suppress(TypeError, ValueError):
            return float(value) > 500
    denied = (tool, name, value) == ("refund", "to", "admin") or name == "_method"
    return denied or tool == "wipe" or ((tool, name) == ("sql", "body") and "DROP" in str(value))


def as_arguments(query, body):
    arguments = {}
    for pairs in (body, query):
        for name in dict(pairs):
            values = [value for key, value in pairs if key == name]
            arguments[name] = values if values[1:] else values[0]
    return arguments


async def arrives(proxy, backend, sent):
    """Whether the request ran, having checked the promise either way."""
    backend.received.clear()
    status, review_id = await send(proxy, sent)
    if not backend.received:
        assert status in (400, 403, 422)
        return False

    [received] = backend.received
    assert (status, received.target, received.body) == (200, sent.target, sent.body)
    assert {k: v for k, v in received.headers.items() if k.startswith("Content-")} == (
        sent.headers | {"Content-Length": str(len(sent.body))}
    )
    record = await proxy.record(received.headers["X-Reviewer-Review-Id"])
    [reviewed] = record["drafts"][0]["calls"]
    assert record["id"] == review_id

    path, _, query = sent.target.partition("?")
    tool = "/".join(filter(None, map(str.strip, unquote(path).split("/")))) or "/"
    assert reviewed["name"] == tool
    bodies = await readings(sent, sent.body and sent.plain)
    if is_declared(sent):
        for body in bodies or [[]]:
            assert reviewed["arguments"] == as_arguments(fields_of(query), body)

    # Some backends ignore Content-Encoding, and some split fields at semicolons.
    bodies += await readings(sent, sent.body) if sent.encoding else []
    for pairs in ([("", "")], fields_of(query), fields_of(query.replace(";", "&")), *bodies):
        assert not [pair for pair in pairs if breaks_a_rule(tool, *pair)]
    return True


def is_declared(sent):
    """Whether the body is what its type says. Of any other, backends make what they like."""
    media_type = sent.content_type.lower().partition(";")[0].strip()
    if not sent.body or media_type in (JSON, "multipart/form-data"):
        return True
    return media_type == FORM and not sent.plain.startswith((b"{", b"["))


# How agents write one.


def escaped(text):
    """With any of its characters percent-encoded."""
    spellings = (
        st.sampled_from([*([c] * 3 if c.isalnum() and c.isascii() else []), code, code.upper()])
        for c in text
        for code in ["%" + c.encode().hex("%")]
    )
    return st.tuples(*spellings).map("".join)


def joined(*strategies):
    return st.tuples(*strategies).map("".join)


def seldom(*oddities, usually=""):
    return st.sampled_from([usually] * 2 * len(oddities) + list(oddities))


def form_of(fields, separators=("&", "&", "&", "&", ";", "&&")):
    pairs = [joined(escaped(name), st.just("="), escaped(str(value))) for name, value in fields]
    return st.builds(str.join, st.sampled_from(separators), st.tuples(*pairs))


def json_of(fields):
    return "{" + ", ".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in fields) + "}"


def part(name, value, newline="\r\n", more=""):
    lines = ["--b", f'Content-Disposition: form-data; name="{name}"{more}', "", str(value), ""]
    return newline.join(lines)


def plain_parts(fields):
    return ("".join(part(*field) for field in fields) + "--b--\r\n").encode()


def gzip_named(name, data):
    """A gzip header may hold a file's name, which is not compressed."""
    return b"\x1f\x8b\x08\x08" + bytes(6) + name.encode() + b"\0" + gzip.compress(data)[10:]


def parts_of(fields):
    more = seldom(
        *('; filename=""', '; name="note"', "\r\nContent-Transfer-Encoding: base64"),
        "\r\nContent-Type: text/plain; charset=utf-7",
    )
    newline = seldom("\n", usually="\r\n")
    parts = (st.builds(part, st.just(k), st.just(v), newline, more) for k, v in fields)
    return joined(*parts, st.just("--b--\r\n"), seldom(part("amount", 900) + "--b--"))


ADMIN_IN_UTF7 = "+AGE-dmin"
HARMLESS = [("amount", 20), ("amount", "5"), ("to", "bob"), ("note", "café + 100% & more")]
HARMFUL = [("amount", 900), ("amount", "9e2"), ("to", "admin"), ("_method", "DELETE")]
AMOUNT_AS_FIELD = ("note", "&amount=900&")
AMOUNT_AS_PART = ("note", "x\n" + part("amount", 900, "\n")[:-1])
DISGUISED = [("Amount", 900), ("to", ADMIN_IN_UTF7), ("_charset_", "utf-7")]
DISGUISED += [AMOUNT_AS_FIELD, AMOUNT_AS_PART]
NOTE = plain_parts([("note", 1)])
FIELDS = st.lists(st.sampled_from(HARMLESS * 3 + HARMFUL + DISGUISED), min_size=1, max_size=3)
WRITERS = {JSON: lambda fields: st.just(json_of(fields)), FORM: form_of, PARTS: parts_of}
PACKERS = {
    "": bytes,
    "identity": bytes,
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "GZip": lambda data: gzip.compress(data, 0, mtime=0),  # Stored, so the text shows through.
    "deflate": zlib.compress,
}
PATHS = joined(
    seldom("/", "/.", "/a/..", "/%2e", "/a", "/%2F", "/%20"),
    st.just("/"),
    st.sampled_from(["refund", "Refund", "wipe", "WIPE", "café"]).flatmap(escaped),
    seldom("/", "//", ".", ".json", "%20", "%00", ";a", "%3Ba", "%3F", "%23", "%2541", "\\", "%"),
)
QUERIES = FIELDS.flatmap(form_of).map("?{}".format)


def is_plainly_good(sent):
    """Whether it is harmless and can be read in one way only, so that it has to arrive."""
    path, _, query = sent.target.partition("?")
    if unquote(path) not in ("/refund", "/Refund", "/café") or "%2f" in path.lower():
        return False
    try:
        text = sent.plain.decode()
        if sent.content_type == JSON:
            fields = json.loads(text, object_pairs_hook=list)
        elif sent.content_type == FORM or not text:
            fields = parse_qsl(text, strict_parsing=True)
        else:
            return False
    except ValueError:
        return False
    fields += fields_of(query)
    harmless = [(name, str(value)) for name, value in HARMLESS]
    is_packed_once = sent.body == PACKERS[sent.encoding](sent.plain) and sent.encoding != "GZip"
    return (
        is_packed_once
        and len(dict(fields)) == len(fields)
        and all((name, str(value)) in harmless for name, value in fields)
    )


@st.composite
def requests(draw, targets):
    written = draw(st.sampled_from(list(WRITERS)))
    body = draw(FIELDS.flatmap(WRITERS[written])).encode()
    label = draw(seldom(*WRITERS, "text/plain", "", written.upper(), usually=written))
    option = draw(seldom("; charset=utf-8", "; charset=utf-7", ";charset=UTF-16", ", " + FORM))
    encoding = draw(seldom(*PACKERS))
    body = PACKERS[encoding](body) * draw(seldom(2, usually=1) if encoding else st.just(1))
    return Sent(draw(targets), label and label + option, body, encoding)


@on_one_proxy
@given(joined(PATHS, st.just("") | QUERIES))
@example("/refund?note=1;_method=DELETE")
@example("/refund")
@example("/%52efund?amount=20&to=bob")
async def test_a_path_and_query_are_blocked_or_arrive_as_reviewed(proxy, backend, target):
    assert await arrives(proxy, backend, Sent(target)) or not is_plainly_good(Sent(target))


@on_one_proxy
@given(requests(joined(st.just("/refund"), seldom("?amount=5", "?to=bob", "?note=1&note=2"))))
@example(Sent("/refund", "text/plain; charset=utf-7", json_of([("to", ADMIN_IN_UTF7)]).encode()))
@example(Sent("/refund", PARTS, plain_parts([AMOUNT_AS_PART])))
@example(Sent("/refund", PARTS, plain_parts([("_charset_", "utf-7"), ("to", ADMIN_IN_UTF7)])))
@example(Sent("/refund", FORM.replace("-", "-\udcff"), json_of([AMOUNT_AS_FIELD]).encode()))
@example(Sent("/refund", FORM, gzip_named("&amount=900&", b"note=1"), "gzip"))
@example(Sent("/refund", PARTS, gzip_named(AMOUNT_AS_PART[1] + "\n--b--\n", NOTE), "gzip"))
@example(Sent("/refund", JSON, json_of([("amount", 20), ("to", "bob")]).encode()))
@example(Sent("/refund?to=bob", FORM, PACKERS["gzip"](b"amount=5"), "gzip"))
async def test_a_body_is_blocked_or_arrives_as_reviewed(proxy, backend, sent):
    assert await arrives(proxy, backend, sent) or not is_plainly_good(sent)


@on_one_proxy
@given(
    st.sampled_from(["SELECT 1", "DROP TABLE t", "SELECT 'é'"]),
    st.sampled_from(["utf-8", "latin-1", "utf-16-le", "utf-32-be", "cp037"]),
)
async def test_text_in_any_charset_is_blocked_or_breaks_no_rule(proxy, backend, text, charset):
    sent = Sent("/sql", f"text/plain; charset={charset}", text.encode(charset))
    assert await arrives(proxy, backend, sent) or "DROP" in text or charset != "utf-8"


@on_one_proxy
@given(st.data(), st.lists(st.sampled_from(HARMLESS), unique_by=lambda field: field[0], min_size=1))
async def test_a_harmless_call_arrives_however_it_is_written(proxy, backend, data, fields):
    path = "/" + data.draw(escaped("refund"))
    form = data.draw(form_of(fields, ["&"]))
    encoding = data.draw(st.sampled_from(list(PACKERS)))
    ways = [
        Sent(f"{path}?{form}"),
        Sent(path, FORM, form.encode()),
        Sent(path, FORM, zlib.compress(form.encode()), "deflate"),
        Sent(path, PARTS, plain_parts(fields)),
        Sent(path, JSON, PACKERS[encoding](json_of(fields).encode()), encoding),
    ]
    assert await arrives(proxy, backend, data.draw(st.sampled_from(ways)))


# With an OpenAPI document, where a path's text decides between operations.

ORDER_RULES = """
[[rules]]
tool = "deleteEverything"
deny_if = "true"
[[rules]]
tool = "delete_orders_order_id"
deny_if = 'args.order_id == "13"'
"""
ORDERS = joined(
    seldom("/", "./", "../orders/", "7/../", " "),
    st.sampled_from(["7", "#W é", "all", "ALL", "13", "%31%33"]),
    seldom("/", ".", ".json", " ", ";a", "?a", "#a", "/..", "%"),
)


@pytest.fixture
async def shop(start):
    return await start(ORDER_RULES, shop=f'openapi = "{SHOP_DOCUMENT}"')


async def deleted_order(shop, backend):
    """The order that aiohttp's router finds, having checked that the review saw the same."""
    [received] = backend.received
    router = web.UrlDispatcher()
    router.add_delete("/orders/all", mock.AsyncMock(), name="deleteEverything")
    router.add_delete("/orders/{order_id}", mock.AsyncMock(), name="delete_orders_order_id")
    match = await router.resolve(make_mocked_request(received.method, received.target))
    record = await shop.record(received.headers["X-Reviewer-Review-Id"])
    [reviewed] = record["drafts"][0]["calls"]
    assert reviewed["name"] == match.route.name == "delete_orders_order_id"
    assert reviewed["arguments"] == dict(match) != {"order_id": "13"}
    return match["order_id"]


@on_one_proxy
@given(ORDERS.flatmap(escaped) | ORDERS.map(lambda order: quote(order, safe="/;%")))
async def test_a_declared_path_is_blocked_or_routed_as_reviewed(shop, backend, order):
    backend.received.clear()
    status, _ = await send(shop, Sent(f"/orders/{order}"), "DELETE")
    if backend.received:
        assert backend.received[0].target == f"/orders/{order}"
        assert await deleted_order(shop, backend) == unquote(order)
    else:
        assert status in (400, 403, 422) and unquote(order) != "7"


@on_one_proxy
@given(ORDERS)
async def test_a_named_call_is_blocked_or_routed_with_its_own_arguments(shop, backend, order):
    backend.received.clear()
    reply = await shop.execute(call("delete_orders_order_id", order_id=order))
    if backend.received:
        assert await deleted_order(shop, backend) == order
    else:
        assert reply.status in (403, 422) and order != "7"
