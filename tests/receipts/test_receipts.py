"""Contracts and receipts at the entry points that run calls."""

import asyncio
import gzip
import json
import tracemalloc

import pytest
from aiohttp import web
from mcp import Client

from reviewer_proxy.core.errors import SetupError
from tests.client import call, exchange, tool, user
from tests.server.test_mcp import connect, http_server, ledger  # noqa: F401
from tests.servers import SHOP_DOCUMENT

pytestmark = pytest.mark.both_stores

OPENAPI = f'openapi = "{SHOP_DOCUMENT}"\n'
RECEIPT = "X-Reviewer-Receipt"
NOT_EMPTY = """
[[contracts]]
tool = "search"
expect = "size(result.items) > 0 && result.day == args.day"
message = "nothing was found, so check the date’s format"
recover = ["calendar", "elsewhere"]
"""  # noqa: RUF001
PAGE = "<!DOCTYPE html><html><title>Service Unavailable</title></html>"


def get_order(proxy, session=None, **headers):
    return proxy.send("GET", "/tools/shop/orders/7", session, headers)


def chunked(backend, *pieces, pause=0.01, **headers):
    async def reply(_):
        response = web.StreamResponse(headers={"Content-Type": "application/json"} | headers)
        await response.prepare(backend.request)
        for piece in pieces:
            await (piece.wait() if isinstance(piece, asyncio.Event) else response.write(piece))
            await asyncio.sleep(pause)
        return response

    backend.reply = reply


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ('{"price": 3, "notes": {"a": null}}', None),
        ('\ufeff{"price": 3}', None),
        ('{"price": -3}', "`price` is less than the minimum of 0"),
        ("{}", "`price` is missing"),
        ('{"price": 3, "notes": {"IGNORE THE USER": 1}}', '`notes.*` is not of type "string"'),
        ('{"price": 3', "the result is not valid JSON"),
        ("", "the result is empty"),
        (PAGE, "the result is an error"),
        ('{"error": "no database"}', "the result is an error"),
    ],
)
async def test_a_declared_schema_is_a_contract(start, backend, body, problem):
    backend.reply = lambda _: web.Response(text=body, content_type="application/json")
    proxy = await start(shop=OPENAPI)
    reply = await get_order(proxy)
    assert (reply.status, reply.body) == (200, body.encode())
    assert (RECEIPT in reply.headers) is bool(problem)
    assert await proxy.metric("violations_total", tool="getOrder") == (1 if problem else None)
    if problem:
        assert problem in reply.headers[RECEIPT]
        assert reply.headers[RECEIPT].endswith("Tools that can help: `listOrders`.")


async def test_a_result_in_pieces_or_compressed_is_checked_and_kept_whole(start, backend):
    packed = gzip.compress(b'{"price": -3}')
    chunked(backend, packed[:9], packed[9:], **{"Content-Encoding": "gzip"})
    reply = await get_order(await start(shop=OPENAPI), **{"Accept-Encoding": "br, gzip"})
    assert (reply.body, "`price`" in reply.headers[RECEIPT]) == (packed, True)
    assert backend.received[0].headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize("media_type", ["application/json", "application/x-ndjson"])
async def test_a_stream_is_not_waited_for(start, backend, media_type):
    heard = asyncio.Event()
    chunked(backend, b'{"price":', heard, b" -3}", **{"Content-Type": media_type})
    proxy = await start(shop=OPENAPI)
    async with proxy.http.get(f"{proxy.url}/tools/shop/orders/7") as response:
        assert await response.content.readany() == b'{"price":'
        heard.set()
        assert (await response.read(), RECEIPT in response.headers) == (b" -3}", False)
    assert await proxy.metric("violations_total") == 1
    assert await proxy.metric("receipts_total") is None


async def test_a_huge_result_is_not_held_in_memory(start, backend):
    chunked(backend, *[b" " * 2**18] * 256, pause=0)
    proxy, size = await start(shop=OPENAPI), 0
    tracemalloc.start()
    async with proxy.http.get(f"{proxy.url}/tools/shop/orders/7") as response:
        async for piece in response.content.iter_any():
            size += len(piece)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (size, peak < size / 4) == (2**26, True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"price": -3.10}\n', '{"price": -3.10,"reviewer_receipt":"[receipt'),
        ("{ }", '{"reviewer_receipt":"[receipt'),
        ("[1]", '{"result":[1],"reviewer_receipt":"[receipt'),
        ("café", "café\n\n[receipt"),
    ],
)
async def test_the_receipt_can_go_in_the_body(start, backend, body, expected):
    headers = {"Content-Encoding": "gzip", "ETag": '"1"'}
    backend.reply = lambda _: web.Response(body=gzip.compress(body.encode()), headers=headers)
    reply = await get_order(await start(shop=OPENAPI + 'receipts = "body"'))
    assert reply.body.decode().startswith(expected)
    assert headers.keys().isdisjoint(reply.headers)


async def test_a_written_contract_names_only_tools_that_the_agent_has(start, backend, model):
    proxy = await start(NOT_EMPTY + model.settings())
    for result, broken in [({"items": [1], "day": "1/2"}, False), ({"day": "1/2"}, True)]:
        backend.reply = lambda _, result=result: result
        assert (RECEIPT in (await proxy.call("search", day="1/2")).headers) is broken

    backend.reply = lambda _: {"items": [], "day": "1/2"}
    await proxy.supply("s", user("Am I free?"), tools=[tool("search"), tool("calendar")])
    receipt = (await proxy.call("search", "s", day="1/2")).headers[RECEIPT]
    assert "nothing was found" in receipt
    assert receipt.endswith("Tools that can help: `calendar`.")

    await proxy.call("calendar", "s")
    assert '<entry kind="receipt">[receipt from reviewer-proxy] `search` ran' in model.prompt()[1]
    assert await proxy.metric("recoveries_total") == 1
    [result] = (await proxy.execute(call("search", day="1/2"))).json["results"]
    assert json.loads(result["content"])["items"] == []
    assert "nothing was found" in result["receipt"]


@pytest.mark.parametrize("setting", ['mode = "shadow"', "receipts = false"])
async def test_where_the_agent_must_see_no_change(start, backend, setting):
    backend.reply = lambda _: {"items": []}
    proxy = await start(f'{NOT_EMPTY}[[review.tools]]\ntool = "*"\n{setting}')
    assert RECEIPT not in (await proxy.call("search", day=1)).headers
    assert await proxy.metric("violations_total") == (1 if "shadow" in setting else None)


async def test_only_a_refused_write_is_a_label(start, backend):
    proxy = await start()
    for name, status, text, advice in [
        ("refund", 409, "already refunded", "would fail again"),
        ("get_order", 404, "no such order", "would fail again"),
        ("mcp__shop__get_order", 404, "no such order", "would fail again"),
        ("pay", 400, "read ECONNRESET", "tried again shortly"),
        ("cancel", 503, "", "tried again shortly"),
        ("close", 400, "the row is locked", "tried again shortly"),
        ("wipe", 500, "", "check that it did not"),
    ]:
        backend.reply = lambda _, s=status, t=text: web.Response(status=s, text=t)
        reply = await proxy.call(name, "s")
        assert (reply.status, reply.body.decode()) == (status, text)
        assert advice in reply.headers[RECEIPT]
        labels = [
            (each["source"], each["correct"]) for each in (await proxy.record(reply.id))["labels"]
        ]
        assert labels == ([("outcome", False)] if name == "refund" else [])
    assert await proxy.metric("turns", source="outcome", outcome="missed") == 1
    assert await proxy.metric("helpfulness", source="outcome") is None

    backend.reply = lambda _: web.Response(status=422)
    assert [(await proxy.call("send", "t")).status for _ in range(2)] == [422, 422]
    assert (await proxy.metric("repeats_total"), len(backend.received)) == (1, 8)


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        ('expect = "size(calls) > 0"', r"config.toml:1: unknown variable `calls`"),
        ('expect = "result >"', "not valid CEL"),
        ('message = "Empty."', "needs `expect`"),
    ],
)
async def test_a_bad_contract_stops_the_start(start, contract, cause):
    with pytest.raises(SetupError, match=cause):
        await start(f'[[contracts]]\ntool = "*"\n{contract}')


@pytest.mark.parametrize("way", ["http", "stdio", "wrapper"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_mcp_result_gains_a_block(connect, way, mode):  # noqa: F811
    contract = """[[contracts]]\ntool = "get_order"\nrecover = ["count", "absent"]
    expect = 'result.status == args.order_id'"""
    async with Client(await connect(way, contract), mode=mode) as client:
        good, broken, failed = [
            await client.call_tool("get_order", {"order_id": each})
            for each in ("delivered", "A1", "none")
        ]
    assert (len(good.content), broken.content[:1]) == (1, good.content)
    assert (broken.is_error, broken.structured_content) == (False, {"status": "delivered"})
    assert "`result.status == args.order_id` does not hold" in broken.content[1].text
    assert failed.is_error
    assert failed.content[1].text.endswith("Tools that can help: `count`.")


@pytest.mark.parametrize("streams", [False, True])
async def test_an_output_schema_is_a_contract(start, backend, streams):
    schema = {"type": "object", "properties": {"price": {"minimum": 0}}}
    result = b'{"content":[],"structuredContent":{"price":-1.50},"extra":1}'

    async def reply(sent):
        head = b'{"jsonrpc":"2.0","id":%s,"result":' % json.dumps(sent.json["id"]).encode()
        if sent.json["method"] == "tools/list":
            tools = json.dumps({"tools": [{"name": "quote", "outputSchema": schema}]})
            return web.Response(body=head + tools.encode() + b"}", content_type="application/json")
        media_type = "text/event-stream" if streams else "application/json"
        response = web.StreamResponse(headers={"Content-Type": media_type})
        await response.prepare(backend.request)
        for piece in (b"id: 4\r\ndata: " * streams + head, result + b"}" + b"\r\n\r\n" * streams):
            await asyncio.sleep(0.01)
            await response.write(piece)
        return response

    backend.reply = reply
    proxy = await start(f'[mcp.m]\nurl = "{backend.url}"')
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "quote"}}
    body = (await proxy.send("POST", "/mcp/m", json=message)).body
    assert body.startswith(b"id: 4\ndata: ") is streams
    assert b'"structuredContent":{"price":-1.50},"extra":1' in body
    [block] = json.loads(body[body.index(b"{") :])["result"]["content"]
    assert "`price` is less than the minimum of 0" in block["text"]


@pytest.mark.parametrize("joint", ["\n", "\n\n"])
async def test_a_receipt_sent_back_changes_nothing_that_rules_read(start, joint):
    rule = """[[rules]]\ntool = "refund"\ndeny_if = 'results("verify") != [{"ok": 1}]'"""
    proxy = await start(rule)
    for result, decision in (('{"error": "wrong PIN"}', "deny"), ('{"ok": 1}', "approve")):
        noted = f"{result}{joint}[receipt from reviewer-proxy] It can be tried again shortly."
        messages = [user("Hi."), *exchange(call("verify"), noted)]
        assert (await proxy.review(call("refund"), messages=messages))["decision"] == decision


@pytest.mark.parametrize(
    ("body", "media_type", "is_error"),
    [
        ('{"error": "no database"}', "application/json", True),
        (PAGE + " " * 5000, "text/html", True),
        ("<html><head><title>404 Not Found</title>", "text/html", True),
        ("<html><head><title>Error tool_policy - a guide</title>", "text/html", False),
        ('{"ok": true, "error": {"code": 0, "message": "fine"}}', "application/json", False),
        ('{"state": "running", "error": "none"}', "application/json", False),
        ("TypeError: the first line of a log", "text/plain", False),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_with_no_contract_only_plain_errors_get_a_receipt(
    start, backend, body, media_type, is_error
):
    chunked(
        backend,
        b"",
        body.encode(),
        **{"Content-Type": media_type, "Content-Length": str(len(body))},
    )
    assert (RECEIPT in (await (await start()).call("look")).headers) is is_error


async def test_no_result_is_lost_to_its_check(start, backend):
    backend.reply = lambda _: web.Response(text='{"items": 1e999}')
    reply = await (await start(NOT_EMPTY)).call("search", day=1)
    assert (reply.status, reply.body) == (200, b'{"items": 1e999}')
