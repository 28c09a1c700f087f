import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import BadInput, SetupError
from reviewer_proxy.protocols.http.calls import prepare
from reviewer_proxy.protocols.http.openapi import read_api
from tests.client import LIMIT_RULE, call
from tests.servers import SHOP_DOCUMENT

DOCUMENT = SHOP_DOCUMENT
SHOP = f'openapi = "{DOCUMENT}"'
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
API = read_api(DOCUMENT.read_text(), "shop.yaml")


async def reviewed(proxy, reply):
    [made] = (await proxy.record(reply.id))["drafts"][0]["calls"]
    return made["name"], made["arguments"]


async def test_parameters_are_decoded_by_style_and_forwarded_as_they_came(start, backend):
    proxy = await start(shop=SHOP)
    target = "/orders?ids=1,2%2C3&tag=a&size=S|M&paid=True&alerts=on&total%5Babove%5D=9.5"
    reply = await proxy.send("GET", "/tools/shop" + target)
    assert [sent.target for sent in backend.received] == [target]
    assert await reviewed(proxy, reply) == (
        "listOrders",
        {
            "ids": [1, 2, 3],
            "tag": ["a"],
            "size": ["S", "M"],
            "paid": True,
            "alerts": "on",
            "total": {"above": 9.5},
        },
    )


async def test_path_and_body_become_one_set_of_arguments(start):
    proxy = await start(shop=SHOP)
    reply = await proxy.send("PUT", "/tools/shop/orders/%23W1", json={"note": "hi"})
    assert reply.status == 200
    assert await reviewed(proxy, reply) == ("renumber", {"order_id": "#W1", "note": "hi"})
    unnamed = await proxy.send("DELETE", "/tools/shop/orders/7")
    assert await reviewed(proxy, unnamed) == ("delete_orders_order_id", {"order_id": "7"})


@pytest.mark.parametrize(
    ("method", "target", "body", "cause"),
    [
        ("POST", "/refund", {"json": {"amount": 5, "nullable": None}}, None),
        ("POST", "/refund", {"json": {"amount": 5, "then": {"amount": 1}}}, None),
        ("POST", "/refund", {"data": {"amount": "5.5"}}, None),
        ("POST", "/refund", {"json": {"amount": 0}}, "`amount` is less than or equal"),
        ("POST", "/refund", {"json": {"amount": 5, "nullable": 1}}, 'not of type "string"'),
        ("POST", "/refund", {"json": {"amount": 5, "then": {}}}, '"amount" is a required'),
        ("POST", "/refund", {"data": {"amount": "five"}}, 'not of type "number"'),
        ("POST", "/refund", {"data": "amount=5"}, "Content-Type must be"),
        ("POST", "/refund", {}, "needs a request body"),
        ("POST", "/refund?amount=900", {"json": {"amount": 5}}, "given twice"),
        ("POST", "/refund", {"data": b"amount=-9&x=\xff", "headers": FORM}, "must be UTF-8"),
        ("GET", "/orders?limit=&paid=yes", {}, None),
        ("GET", "/orders?limit=51", {}, "maximum of 50"),
        ("GET", "/orders?limit=1&limit=99", {}, "given twice"),
        ("GET", "/orders?limit=1&limit[]=99", {}, "given twice"),
        ("GET", "/orders?alerts=loud", {}, 'must be one of ["on","off"]'),
        ("GET", "/refund", {}, "declares no such method and path"),
        ("POST", "/refunds", {}, "can help: `refund`"),
        ("POST", "/Refund", {"json": {"amount": 5}}, "must be written /refund"),
        ("GET", "/orders/a%2Fb", {}, "encoded slash"),
    ],
)
async def test_requests_are_held_to_the_document(start, backend, method, target, body, cause):
    reply = await (await start(shop=SHOP)).send(method, "/tools/shop" + target, **body)
    assert (reply.status, len(backend.received)) == ((422, 0) if cause else (200, 1))
    assert not cause or cause in reply.detail


async def test_a_template_is_no_way_round_a_rule_on_a_concrete_path(start, backend):
    proxy = await start('[[rules]]\ntool = "deleteEverything"\ndeny_if = "true"', shop=SHOP)
    for spelling in ("all", "ALL", "%61ll", "all/", "all%20", "all.json", "%2561ll"):
        await proxy.send("DELETE", f"/tools/shop/orders/{spelling}")
    await proxy.execute(call("delete_orders_order_id", order_id="all"))
    assert [sent.target for sent in backend.received] == []


async def test_a_name_in_both_path_and_body_is_allowed_but_no_rule_trusts_it(start, backend):
    renamed = {"json": {"order_id": "locked"}}
    proxy = await start(shop=SHOP)
    reply = await proxy.send("PUT", "/tools/shop/orders/1", **renamed)
    assert (await reviewed(proxy, reply))[1] == {"order_id": "1", "body.order_id": "locked"}

    proxy = await start(
        """[[rules]]\ntool = "r*r"\ndeny_if = 'args.order_id == "locked"'""", shop=SHOP
    )
    assert (await proxy.send("PUT", "/tools/shop/orders/1", **renamed)).status == 422
    assert (await proxy.send("PUT", "/tools/shop/orders/1", json={"order_id": "1"})).status == 200


async def test_a_broken_schema_is_logged_once_and_blocks_nothing(start, logs):
    proxy = await start(shop=SHOP)
    assert [(await proxy.call("broken", n=n)).status for n in range(3)] == [200] * 3
    assert [entry["tool"] for entry in logs if "broken schema" in entry["event"]] == ["broken"]


async def test_the_document_may_be_a_url_or_saved_on_windows(start, model, tmp_path):
    saved = b"\xef\xbb\xbf" + DOCUMENT.read_bytes().replace(b"\n", b"\r\n")
    model.reply = lambda _: web.Response(body=saved)
    (tmp_path / "saved.yaml").write_bytes(saved)
    for source in (f"{model.url}/openapi", "saved.yaml"):
        proxy = await start(LIMIT_RULE, shop=f'openapi = "{source}"')
        assert (await proxy.call("refund", amount=900)).status == 403


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"swagger": "2.0"}', "not an OpenAPI 3.0 or 3.1"),
        ('{"openapi": ', "not valid JSON"),
        ("openapi: [", "not valid YAML"),
        ("openapi: 3.1.0\npaths: {/a: {get: {parameters: [{$ref: x.yaml}]}}}", "/a: $ref x.yaml"),
        ("openapi: 3.1.0\npaths: {/a: {get: {parameters: [{name: x}]}}}", "'in' is missing"),
        ("openapi: 3.1.0\npaths: {/a: {get: {operationId: x}, put: {operationId: x}}}", "called x"),
    ],
)
def test_a_bad_document_names_its_fault(text, cause):
    with pytest.raises(SetupError) as raised:
        read_api(text, "api.yaml")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('{\n"openapi": "3.1.0",\n"paths": {,}\n}', 3),
        ('{\n"openapi": "3.1.0"', 2),
        ('// Generated.\n{\n"openapi": "3.1.0",\n"paths": {}\n}', 1),
    ],
)
def test_a_json_file_that_does_not_parse_is_reported_as_json_with_its_line(text, line):
    with pytest.raises(SetupError, match=f"api.json: not valid JSON: .* line {line} "):
        read_api(text, "api.json")


def test_yaml_is_read_whatever_the_file_is_called():
    assert read_api(DOCUMENT.read_text(), "api.json").operations.keys() == API.operations.keys()


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "ids": st.lists(st.integers()),
            "tag": st.lists(st.text(), min_size=1),
            "paid": st.booleans(),
            "total": st.fixed_dictionaries({"above": st.floats(-1e300, 1e300)}),
        },
    )
)
def test_arguments_survive_the_trip_through_a_query(arguments):
    written, _ = prepare(Call.of("listOrders", arguments), API, CIMultiDict(), 10**6)
    assert (written.fault, written.arguments) == ("", arguments)


def test_a_path_that_routers_would_give_to_different_operations_is_refused():
    api = read_api(
        'openapi: 3.1.0\npaths: {"/{a}/purge": {post: {}}, "/orders/{b}": {post: {}}}', ""
    )
    assert api.find("POST", ["users", "purge"])[1] == {"a": "users"}
    with pytest.raises(BadInput, match="fits two operations"):
        api.find("POST", ["orders", "purge"])
