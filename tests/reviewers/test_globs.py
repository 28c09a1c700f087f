"""A glob that ends in a format, or in a dot, covers only the names that end so."""

import pytest

from tests.client import LIMIT_RULE, call, exchange, user

every_ending = pytest.mark.parametrize("ending", [".html", ".json", "."])


@every_ending
async def test_in_settings(start, ending):
    deny = f'[[rules]]\ntool = "page*"\ndeny_if = "true"\n{LIMIT_RULE}'
    proxy = await start(f'{deny}[[review.tools]]\ntool = "*{ending}"\nmode = "shadow"')
    assert (await proxy.review(call("refund", amount=900)))["decision"] == "deny"
    assert (await proxy.review(call(f"page{ending}")))["decision"] == "approve"


@every_ending
async def test_in_rules(start, ending):
    proxy = await start(f'[[rules]]\ntool = "*{ending}"\ndeny_if = "true"')
    assert (await proxy.review(call("refund")))["decision"] == "approve"
    assert (await proxy.review(call(f"Page{ending.upper()}")))["decision"] == "deny"


@every_ending
async def test_in_results(start, ending):
    proxy = await start(f"""[[rules]]\ntool = "send"\ndeny_if = 'results("*{ending}") == []'""")
    for name, decision in (("look", "deny"), (f"page{ending}", "approve")):
        messages = [user("Go."), *exchange(call(name), "Seen.")]
        assert (await proxy.review(call("send"), messages=messages))["decision"] == decision


@pytest.mark.parametrize("ending", [".html", ".json"])
async def test_in_contracts(start, ending):
    proxy = await start(
        f'[[contracts]]\ntool = "*{ending}"\nexpect = "!result.ok"\nmessage = "No."'
    )
    assert "X-Reviewer-Receipt" not in (await proxy.call("refund")).headers
    assert "X-Reviewer-Receipt" in (await proxy.call(f"page{ending}")).headers
