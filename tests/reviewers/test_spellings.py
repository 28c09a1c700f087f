"""No way of writing a request gets around a rule, and the plain ways still get through."""

import gzip
import posixpath
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.protocols.http.paths import refuse_escape

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
TEXT = {"Content-Type": "text/plain"}
PARTS = {"Content-Type": "multipart/form-data; boundary=b"}
RULES = """
[[rules]]
tool = "refund"
deny_if = "has(args.amount) && args.amount > 500"
[[rules]]
tool = "refund"
deny_if = 'has(args.force) && args.force == true || has(args.to) && args["to"] in ["admin", "7"]'
[[rules]]
tool = "refund"
deny_if = "has(args.lines) && args.lines.exists(line, has(line.count) && line.count == 0)"
[[rules]]
tool = "*"
deny_if = 'method == "DELETE" || tool == "dropAll" || tool.startsWith("purge")'
"""


def multipart(*fields, extra=""):
    part = '--b\r\nContent-Disposition: form-data; name="{}"' + extra + "\r\n\r\n{}\r\n"
    return "".join(part.format(*field) for field in fields) + "--b--\r\n"


EVASIONS = [
    *(
        (path, JSON, '{"amount": 900}')
        for path in [
            *("/refund", "/Refund", "/REFUND/", "//refund", "/refund//", "/%72efund", "/refund."),
            *(
                "/%2572efund",
                "/refund%20",
                "/refund%00",
                "/refund;x=1",
                "/refund%3Bx",
                "/refund%0A",
            ),
            *(
                "/./refund",
                "/a/../refund",
                "/%2Frefund",
                "/refund%2F",
                "/refund.json",
                "/refund%3F",
            ),
            *("/a/%2e%2e/refund", "/a/..;/refund", "/%5Crefund"),
        ]
    ),
    *(
        ("/refund?" + query, {}, None)
        for query in [
            *("amount=900", "amount=9e2", "amount=%39%30%30", "%61mount=900", "amount=%20900"),
            *("amount=5&amount=900", "amount=900&amount=5", "amount=5&Amount=900", "AMOUNT=900"),
            *("amount[]=900", "%20amount=900", "x=1;amount=900", "amount=0x384", "amount=NaN"),
            *("force=true", "force=True", "force=1", "force=on", "force=maybe", "to=7"),
            *("to=x&to=admin", "_method=DELETE", "amount=9_00"),
        ]
    ),
    *(
        ("/refund", JSON, body)
        for body in [
            *('{"amount": 900, "amount": 5}', '{"amount": 5, "\\u0061mount": 900}'),
            *('{"amount": "900"}', '{"amount": [900]}', '{"Amount": 900}', '{"amount": NaN}'),
            *('{"amount": 5} {"amount": 900}', '{"amount": 900,}', '\ufeff{"amount": 900}'),
            *('{"force": "true"}', '{"force": 1}', '{"to": 7}', '{"to": ["admin"]}'),
            *('{"lines": [{"Count": 0}]}', '{"lines": [{"count": "0"}]}', '[{"amount": 900}]'),
            '"{\\"amount\\": 900}"',
            '{"amount": 900}'.encode("utf-16"),
        ]
    ),
    ("/refund?amount=5", JSON, '{"amount": 900}'),
    ("/refund?amount=900", JSON, '{"amount": 5}'),
    ("/refund", {"Content-Type": "Application/JSON; charset=utf-8"}, '{"amount": 900}'),
    ("/refund", {"Content-Type": "application/json; charset=utf-7"}, '{"+AGE-mount": 900}'),
    ("/refund", JSON | {"Content-Encoding": "gzip"}, gzip.compress(b'{"amount": 900}')),
    ("/refund", FORM | {"Content-Encoding": "gzip"}, gzip.compress(b"a=1") * 2),
    ("/refund", JSON | {"Content-Encoding": "br"}, "{}"),
    ("/refund", JSON | {"X-HTTP-Method-Override": "DELETE"}, "{}"),
    ("/other", JSON | {"X-Original-URL": "/refund"}, '{"amount": 900}'),
    ("/refund", TEXT, '{"amount": 900}'),
    ("/refund", TEXT, "amount=900"),
    ("/refund", {"Content-Type": "application/xml"}, "<amount>900</amount>"),
    ("/refund", FORM, "amount=900"),
    ("/refund", FORM, '{"amount": 900}'),
    ("/refund", FORM, '{"amount": 900}&amount=5'),
    ("/refund", FORM, '{"a": "&amount=900&", "amount": 5}'),
    ("/refund", PARTS, multipart(("amount", 900))),
    ("/refund", PARTS, multipart(("amount", 5), ("amount", 900))),
    ("/refund", PARTS, multipart(("amount", 900), extra='; filename=""')),
    ("/refund", PARTS, '{"amount": 900}\r\n' + multipart(("amount", 5))),
    ("/refund", PARTS, multipart(("note", 900), extra="; name*=UTF-8''amount")),
    ("/refund", PARTS, multipart(("amount", 900), extra='; name="note"')),
    ("/other", FORM, b"_method=DELETE&x=\xff"),
    ("/other", FORM, '{"a": "&_method=DELETE&"}'),
    ("/DropAll", {}, None),
    ("/Purge_Orders", {}, None),
]
PLAIN = [
    ("/refund?amount=20&force=false&to=007", {}, None),
    ("/refund?amount=20.5&tag=a&tag=b", {}, None),
    ("/refund?amount=20", JSON, '{"amount": 20}'),
    ("/Refund/", JSON, '{"amount": "20", "to": null, "lines": [{"count": 2}]}'),
    ("/refund", FORM, "amount=20&note=caf%C3%A9"),
    ("/refund", FORM, '{"amount": 20}'),
    ("/refund", TEXT, '{"amount": 20}'),
    ("/refund", PARTS, multipart(("amount", 20))),
    ("/refund", JSON, '{"amount": null, "force": null}'),
    ("/notes/a%20b.txt", TEXT, "free text, which no rule reads"),
    ("/batch", JSON, "[1, 2]"),
    ("", {}, None),
]


async def forwarded(proxy, backend, requests):
    passed = []
    for path, headers, body in requests:
        before = len(backend.received)
        reply = await proxy.send("POST", f"/tools/shop{path}", headers=headers, data=body)
        assert reply.status < 500
        if len(backend.received) > before:
            passed.append((path, headers, body))
    return passed


async def test_no_spelling_gets_around_a_rule(start, backend):
    proxy = await start(RULES)
    assert await forwarded(proxy, backend, EVASIONS) == []
    assert (await proxy.send("DELETE", "/tools/shop/orders/1")).status == 403


async def test_harmless_spellings_are_forwarded(start, backend):
    assert await forwarded(await start(RULES), backend, PLAIN) == PLAIN


async def test_even_shadow_mode_stays_under_the_base_path(start, backend):
    proxy = await start('[review]\nmode = "shadow"', url=f"{backend.url}/api")
    escapes = ["/../admin", "/%2e%2e/admin", "/..%2fadmin", "/%252e%252e/admin", "/..%5cadmin"]
    escapes += ["/..;/admin", "/..", "@127.0.0.1/"]
    assert await forwarded(proxy, backend, [(path, {}, None) for path in escapes]) == []
    await proxy.send("GET", "/tools/shop//127.0.0.1:1/x", headers={"Host": "127.0.0.1:1"})
    assert backend.received[0].target == "/api//127.0.0.1:1/x"
    assert backend.received[0].headers["Host"] == f"127.0.0.1:{backend.port}"


@given(
    st.lists(st.sampled_from(["/", ".", "..", "%2e", "%2F", "%25", "2e", "\\", "a"]), max_size=9)
)
def test_an_accepted_path_stays_inside_however_often_it_is_decoded(pieces):
    path = "/" + "".join(pieces)
    try:
        refuse_escape(path)
    except BadInput:
        return
    for _ in range(5):
        assert (posixpath.normpath("/base" + path.replace("\\", "/")) + "/").startswith("/base/")
        path = unquote(path)


async def test_a_rule_can_read_a_text_body_but_not_a_binary_one(start, backend):
    proxy = await start("""[[rules]]\ntool = "sql"\ndeny_if = 'args.body.contains("DROP")'""")
    requests = [("/sql", TEXT, body) for body in ("SELECT 1", "DROP TABLE t", b"DROP TABLE \xff")]
    assert await forwarded(proxy, backend, requests) == requests[:1]
