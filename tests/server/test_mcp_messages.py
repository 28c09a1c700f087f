"""The MCP proxy at the level of messages, against a scripted server."""

import asyncio
import json

import pytest
from aiohttp import web

from reviewer_proxy.protocols import mcp
from tests.client import LIMIT_RULE, eventually
from tests.servers import verdict

REGION = {"type": "string", "x-mcp-header": "Region"}
PAGES = {
    None: {"tools": [{"name": "look", "annotations": {"readOnlyHint": True}}], "nextCursor": ""},
    "": {
        "tools": [{"name": "refund", "inputSchema": {"properties": {"amount": {}, "to": REGION}}}]
    },
}
STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}


def tools_call(name="refund", **params):
    return {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": name} | params}


@pytest.fixture
def start_mcp(start, backend):
    def serve(sent):
        listing = sent.json.get("method") == "tools/list"
        result = PAGES[sent.json["params"].get("cursor")] if listing else {"content": []}
        return {"jsonrpc": "2.0", "id": sent.json.get("id"), "result": result}

    async def start_mcp(text=LIMIT_RULE, more=""):
        backend.reply = serve
        proxy = await start(f'{text}\n[mcp.s]\nurl = "{backend.url}/mcp/?k=1"\n{more}')

        def post(body, **headers):
            data = body if isinstance(body, str) else json.dumps(body)
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return proxy.send("POST", "/mcp/s", headers=named, data=data)

        proxy.post = post
        proxy.calls = lambda: [s for s in backend.received if b"tools/list" not in s.body]
        return proxy

    return start_mcp


async def test_a_call_goes_on_as_it_came_after_every_page_is_listed_once(start_mcp, backend):
    proxy = await start_mcp()
    body = json.dumps(tools_call(arguments={"amount": 5.0}, _meta=STATELESS), indent=2)
    for _ in range(2):
        await proxy.post(
            body, Mcp_Method="tools/call", Mcp_Name="=?base64?cmVmdW5k?=", Mcp_Param_X="y"
        )
    listed, _, sent, _ = backend.received
    assert (sent.target, sent.body, sent.headers["Mcp-Param-X"]) == (
        "/mcp/?k=1",
        body.encode(),
        "y",
    )
    assert (listed.headers["Mcp-Method"], listed.json["params"]["_meta"]) == (
        "tools/list",
        STATELESS,
    )
    assert "Mcp-Name" not in listed.headers


async def test_a_rejection_is_a_complete_tool_result(start_mcp):
    proxy = await start_mcp()
    reply = await proxy.post(tools_call(arguments={"amount": 900}, _meta=STATELESS))
    result = reply.json["result"]
    assert (reply.status, reply.json["id"], result["isError"]) == (200, 7, True)
    assert result["resultType"] == "complete"
    assert await proxy.metric("decisions_total", tool="refund", decision="deny") == 1


async def test_nothing_that_a_server_could_read_otherwise_gets_through(start_mcp):
    proxy = await start_mcp()
    bad, good = (
        tools_call(arguments={"amount": 900}),
        tools_call(arguments={"amount": 5, "to": "eu"}),
    )
    text = json.dumps(bad)
    for body, headers, code in [
        ([bad], {}, -32600),
        ({k: v for k, v in bad.items() if k != "id"}, {}, -32602),
        (text.replace('"method"', '"method": "ping", "Method"'), {}, -32600),
        (text.replace('"arguments"', '"Arguments"'), {}, -32600),
        (text[:-1] + ', "method": "ping"}', {}, -32700),
        (text + text, {}, -32700),
        (good, {"Mcp_Name": "wipe"}, -32020),
        (good, {"Mcp_Param_Region": "us"}, -32020),
        ({"id": 1, "method": "ping"}, {"Mcp_Method": "tools/call"}, -32020),
        (text.replace("900", '900, "amount": 5'), {}, None),
        (text.replace("tools/call", "Tools/Call"), {}, None),
    ]:
        answer = (await proxy.post(body, **headers)).json
        assert answer["error"]["code"] == code if code else answer["result"]["isError"], body
    for page in ({"Origin": "http://shop.test"}, {"Host": "shop.test"}):
        assert (await proxy.post(good, **page)).status == 403
    assert proxy.calls() == []


async def test_a_server_that_is_down_is_an_outage_and_one_that_redirects_is_not_followed(
    start_mcp, backend
):
    proxy = await start_mcp()
    backend.reply = lambda _: web.Response(status=307, headers={"Location": backend.url})
    assert (await proxy.post({"id": 1, "method": "ping"})).status == 502
    backend.reply = lambda _: web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
    assert (await proxy.post(tools_call(arguments={"amount": 5}))).status == 401
    backend.reply = lambda _: web.Response(status=429)
    assert (await proxy.post(tools_call(arguments={"amount": 5}))).json["result"]["isError"]
    await backend.stop()
    result = (await proxy.post(tools_call(arguments={"amount": 5}))).json["result"]
    assert "Try again" in result["content"][0]["text"]


async def test_a_call_cancelled_during_its_review_never_runs(start_mcp, model):
    cancelled = asyncio.Event()

    async def approve_later(_):
        await cancelled.wait()
        return verdict("approve")

    async def asked():
        return model.received

    model.reply = approve_later
    proxy = await start_mcp(model.settings())
    pending = asyncio.create_task(proxy.post(tools_call(), Mcp_Session_Id="a"))
    await eventually(asked)
    notice = {"method": "notifications/cancelled", "params": {"requestId": 7}}
    await proxy.post(notice, Mcp_Session_Id="a")
    cancelled.set()
    assert "cancelled" in (await pending).json["error"]["message"]
    assert [sent.json for sent in proxy.calls()] == [notice]


@pytest.mark.parametrize(("trusted", "ran"), [("true", 1), ("false", 0)])
async def test_annotations_count_only_where_the_server_is_trusted(start_mcp, sql, trusted, ran):
    proxy = await start_mcp("", f"trust_annotations = {trusted}")
    # A read does not wait for its record, so it alone runs while the store is failing.
    sql("CREATE TRIGGER full BEFORE INSERT ON reviews BEGIN SELECT RAISE(FAIL, 'full'); END")
    await proxy.post(tools_call("look"))
    assert len(proxy.calls()) == ran


async def test_what_real_peers_write_is_tolerated(start_mcp, backend):
    proxy = await start_mcp()
    await proxy.post('{"id": 1, "result": {"text": "cut \\ud83d"}}')
    assert len(proxy.calls()) == 1
    assert mcp.server_message(b'{"id": 1, "result": {"x": NaN}}')["id"] == 1


@pytest.mark.parametrize("odd", ["x", ["x"], 1, True, None])
async def test_one_odd_tool_leaves_the_server_usable(start_mcp, monkeypatch, odd):
    monkeypatch.setitem(PAGES, None, {"tools": [odd, {"name": "look", "annotations": odd}]})
    proxy = await start_mcp(more="trust_annotations = true")
    assert (await proxy.post(tools_call("look"))).json["result"] == {"content": []}


@pytest.mark.parametrize("odd", ["x", [mcp.INVALID_PARAMS], mcp.INVALID_PARAMS, {"code": []}])
def test_an_odd_error_does_not_blame_the_client(odd):
    assert not mcp.blames_client({"error": odd})
