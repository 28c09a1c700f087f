"""A store that the released version wrote opens whole. released/make_store.py made it."""

import base64
import json
from pathlib import Path

import pytest
import sqlalchemy as sa

from reviewer_proxy.config.settings import StoreConfig
from tests.commands import run

pytestmark = pytest.mark.both_stores

RELEASED = json.loads((Path(__file__).parents[1] / "released" / "store.json").read_text())
IDS, ANSWERS = RELEASED["ids"], RELEASED["answers"]
SETTINGS = RELEASED["rules"] + "[people]\nhold_seconds = 0.1\n"


def stored(value):
    if not isinstance(value, dict):
        return value
    return value["text"].encode() if "text" in value else base64.b64decode(value["base64"])


@pytest.fixture
async def proxy(store_url, start):
    engine, tables = sa.create_engine(StoreConfig(url=store_url).url), sa.MetaData()
    with engine.begin() as connection:
        for statement in RELEASED["schema"][engine.dialect.name]:
            connection.exec_driver_sql(statement)
        tables.reflect(connection)
        for name, rows in RELEASED["rows"].items():
            for row in rows:  # The database numbers them, so that its sequences are right.
                values = {
                    column: stored(each) for column, each in row.items() if column != "number"
                }
                connection.execute(tables.tables[name].insert(), values)
    engine.dispose()
    return await start(SETTINGS)


def differences(then, now, place):
    """New fields are no difference."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            yield from differences(value, now.get(name, "(absent)"), f"{place} {name}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, (old, new) in enumerate(zip(then, now, strict=True)):
            name = old.get("id", number) if isinstance(old, dict) else number
            yield from differences(old, new, f"{place} {name}")
    elif now != (pytest.approx(then) if isinstance(then, float) else then):
        yield place, now


async def test_the_admin_api_answers_as_it_did(proxy):
    changed = {}
    for path, answer in ANSWERS.items():
        now = (await proxy.admin("GET", path)).json
        if path == "/v1/holds":  # A hold now outlives its connection.
            now = [each for each in now if each["review_id"] != IDS["abandoned"]]
        changed |= differences(answer, now, path)
    # A wrong call with no session was stopped, and its correction could not have been seen.
    metrics = "/v1/overview?window=all&source=human reports 0 figures"
    assert changed[f"{metrics} helpfulness of"] == 1
    rates = tuple(f"{metrics} {name}" for name in ("helpfulness", "benefit_risk", "net_change"))
    changed = {place: now for place, now in changed.items() if not place.startswith(rates)}
    in_text, shadow = (f"/v1/reviews reviews {IDS[name]}" for name in ("ended in text", "shadow"))
    assert changed == {
        f"/v1/reviews/{IDS['abandoned']} hold state": "waiting",
        f"{in_text} decision": "deny",
        f"{in_text} reviewer": "rules",
        f"{in_text} risk": 1,
        f"{shadow} decision": "held",
        f"{shadow} reviewer": "rules",
    }


async def test_the_console_shows_every_record(proxy):
    async def page(path):
        reply = await proxy.admin("GET", f"/console/{path}")
        assert reply.status == 200, path
        return reply.body.decode()

    listed = await page("reviews")
    for review in ANSWERS["/v1/reviews"]["reviews"]:
        assert review["id"] in listed
        assert review["tool"] in await page(f"reviews/{review['id']}")
    version = ANSWERS["/v1/bundles"]["in_force"]
    for path, text in {
        "?window=all&source=dataset": 'id="ratio"',
        f"reviews/{IDS['fixed']}": "vous plaît",
        f"reviews/{IDS['denied']}": "It is denied.",
        "held": IDS["waiting"],
        "audit": "rolled back to",
        "annotation": IDS["fixed"],
        f"annotation/{IDS['fixed']}/adjudication": "vous plaît",
        "bundles": version,
        f"bundles/{version}": "Check the total.",
        "wiki": "Check the total.",
    }.items():
        assert text in await page(path), path


async def test_a_sessions_history_still_drives_rules(proxy):
    async def refund(order, session="ann"):
        return await proxy.call("refund", session, order_id=order, amount=6)

    assert "already refunded" in (await refund("A1")).detail
    assert "looked up" in (await refund("B2", "another")).detail
    assert (await refund("B2")).status == 200


async def test_only_an_unused_allowance_releases_a_call_and_only_once(proxy, backend):
    for what in ("used", "lapsed", "unused", "unused"):
        await proxy.call("wipe", what=what)
    for to in ("approved", "denied", "expired", "abandoned", "waiting"):
        await proxy.call("wire", to=to)
    assert [sent.json for sent in backend.received] == [{"what": "unused"}]


async def test_a_waiting_hold_can_be_approved_for_one_retry(proxy, backend):
    assert (await proxy.admin("POST", f"/v1/holds/{IDS['waiting']}", approve=True)).status == 200
    for _ in range(2):
        await proxy.call("wire", to="waiting")
    assert [sent.json for sent in backend.received] == [{"to": "waiting"}]


async def test_bundles_roll_back_and_users_are_erased(proxy, write_config):
    assert (await proxy.admin("POST", "/v1/rollback")).json["in_force"] == "shipped"
    config = write_config(SETTINGS)
    assert "Erased 2 reviews" in (await run("erase", "bob", "--config", config))[1]
    assert "1 imported traces" in (await run("erase", "g0", "--config", config))[1]
