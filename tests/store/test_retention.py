"""What the store keeps: no secrets, nothing past its time, and all the rest through a backup."""

import json
import time

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Conversation, Step
from reviewer_proxy.core.outcome import UNKNOWN
from reviewer_proxy.core.secrets.masker import Masker, mask
from reviewer_proxy.core.secrets.placeholders import Keyed
from reviewer_proxy.core.secrets.restoring import StoredConversation
from reviewer_proxy.store import erasure, tables
from reviewer_proxy.store.database import open_database
from tests.client import LIMIT_RULE, call, exchange, user
from tests.commands import run
from tests.engine.test_human_approval import allow
from tests.store.test_store import migrate

pytestmark = pytest.mark.both_stores

HIDDEN = "Zq7" * 8
SECRETS = [
    f"sk-proj-{HIDDEN}",
    f"see\nghp_{HIDDEN}",
    f"Authorization: Bearer {HIDDEN}",
    f"eyJhbGci.eyJ{HIDDEN}.c2ln",
    f"postgres://app:{HIDDEN}@db/shop",
    f"My password is {HIDDEN}!",
    f"export API_KEY={HIDDEN}",
    json.dumps({"result": json.dumps({"client_secret": HIDDEN})}),
    f"-----BEGIN PRIVATE KEY-----\n{HIDDEN}\n{HIDDEN}\n-----END PRIVATE KEY-----",
]


def everything(store_url):
    engine = open_database(StoreConfig(url=store_url))
    with engine.connect() as connection:
        rows = [connection.execute(table.select()).all() for table in tables.metadata.sorted_tables]
    engine.dispose()
    return [cell for some in rows for row in some for cell in row]


def holds(store_url, text):
    return any(text in str(cell) for cell in everything(store_url))


async def test_no_secret_is_stored_wherever_it_appears(start, backend, store_url):
    proxy = await start()
    for number, secret in enumerate(SECRETS):
        backend.reply = lambda _, secret=secret: {"said": secret}
        # So that it lies across the end of a chunk.
        await proxy.supply(f"s{number}", user("x" * 4050 + f" {secret}"))
        reply = await proxy.call(
            "note", f"s{number}", lines=[{"text": secret}, {"password": HIDDEN}]
        )
        assert (reply.json["said"], backend.received[-1].json["lines"][0]["text"]) == (
            secret,
            secret,
        )
        await proxy.label(reply.id, True, note=secret)
        assert (await proxy.record(reply.id))["messages"][0]["content"].startswith("xxx")
    assert not holds(store_url, HIDDEN[:6])


@pytest.mark.parametrize(
    "text",
    [
        "task-0123456789abcdefghijklmn is basic responsibilities",
        "The password is incorrect. Enter password:",
        'echo "password": "$(rm -rf /)"; secret=`wipe`',
        "https://shop.test:8080/orders?next_page_token=abcd1234",
        "/tmp/secret=/../../home/ann",
    ],
)
def test_plain_text_and_commands_stay_legible(text):
    data = json.dumps({"content": text, "role": "user"}).encode()
    assert mask(data) == data


PIECES = [
    "\n",
    "\\",
    '"',
    "é",
    "pm_",
    "n",
    ":",
    " ",
    "=",
    "@",
    "://",
    "password",
    "Bearer ",
    HIDDEN,
]
TEXTS = st.lists(st.sampled_from(PIECES + SECRETS)).map("".join)


@given(st.dictionaries(TEXTS, TEXTS | st.integers()), st.booleans())
def test_masking_keeps_json(value, ascii_only):
    data = json.dumps(value, ensure_ascii=ascii_only, separators=(",", ":")).encode()
    assert len(json.loads(mask(data), object_pairs_hook=list)) == len(value)


NAMED = st.dictionaries(st.sampled_from(["password", "pin", "text"]), TEXTS | st.integers())


@given(NAMED, NAMED, st.booleans())
def test_the_same_call_restores_a_stored_one_whole(arguments, inner, ascii_only):
    live = Call.of("save", arguments | {"body": json.dumps(inner, ensure_ascii=ascii_only)})
    masker = Masker(Keyed("key"))
    stored = Call.of("save", masker.throughout(lambda: live.masked(masker)), is_stored=True)
    conversation = StoredConversation.of(Conversation(observed=[Step(stored, UNKNOWN)]), "key")
    draft = Draft((live,))
    [step] = conversation.restored(conversation.secrets([draft]), draft).observed
    assert step.call.arguments == live.arguments


async def test_a_masked_value_still_counts_as_given(start):
    proxy = await start()
    await proxy.supply("s", user("Revoke sk-proj-A1234567890123456789012."))
    await proxy.stop()
    reply = await (await start()).call("revoke", "s", key_id="sk-proj-A1234567890123456789012")
    assert reply.status == 200


async def test_odd_characters_hold_up_no_record(start):
    proxy = await start()
    answer = await proxy.review(call("a\0b" + "c" * 500, text="\0"), messages=[user("\0")])
    assert (await proxy.label(answer["id"], True, note="\0")).status == 200
    assert (await proxy.admin("GET", "/v1/reviews?q=%00")).status == 200


async def test_old_records_go_but_a_session_stays_whole_while_it_lasts(
    start, store_url, monkeypatch
):
    proxy, now = await start(), time.time_ns()
    with monkeypatch.context() as past:
        past.setattr(time, "time_ns", lambda: now - 40 * 86400 * 10**9)
        for session in ("ended", "going on"):
            await proxy.supply(session.replace(" ", "%20"), user("Shared. " * 1000 + session * 2))
            first = await proxy.call("look", session)
            await proxy.label(first.id, True)
    await proxy.record((await proxy.call("look", "going on", page=2)).id)

    engine = open_database(StoreConfig(url=store_url))
    assert [erasure.expire(engine, days) for days in (None, 50, 30)] == [0, 0, 1]
    engine.dispose()
    assert not holds(store_url, "ended")
    assert (await proxy.record(first.id))["messages"] == [user("Shared. " * 1000 + "going on" * 2)]
    again = await proxy.review(call("look"), messages=[user("Shared. " * 1000 + "ended" * 2)])
    assert (await proxy.record(again["id"]))["messages"][0]["content"].endswith("ended")


async def test_a_backup_restores_whole_to_either_database(start, write_config, tmp_path, postgres):
    proxy, config = await start(LIMIT_RULE), write_config()
    messages = [user("Refund it. " * 1000), *exchange(call("look"), {"total": 900})]
    await proxy.supply("s", *messages)
    blocked = await proxy.call("refund", "s", amount=900)
    await allow(proxy, blocked.id)
    await proxy.admin("DELETE", "/v1/users/nobody")
    before = await proxy.record(blocked.id) | {"allowances": []}
    assert (await run("backup", tmp_path / "copy.db", "--config", config))[0] == 0
    assert "exists" in (await run("backup", tmp_path / "copy.db", "--config", config))[2]
    assert "not empty" in (await run("restore", tmp_path / "copy.db", "--config", config))[2]

    for url in (f"sqlite:///{tmp_path}/new.db", postgres.new_database()):
        config = write_config(store_at=url)
        assert (
            "Restored 1 reviews"
            in (await run("restore", tmp_path / "copy.db", "--config", config))[1]
        )
        restored = await start(LIMIT_RULE, store_at=url)
        assert await restored.record(blocked.id) == before
        assert await restored.metric("label_coverage") == 1
        assert (await restored.admin("DELETE", "/v1/users/nobody")).status == 200
        assert (await restored.call("refund", "s", amount=900)).status == 403


async def test_a_store_with_the_first_tables_opens_whole(start, store_url):
    engine = sa.create_engine(StoreConfig(url=store_url).url)
    made = {
        "name": "refund",
        "arguments": {"amount": 9},
        "method": "",
        "namespace": "",
        "fault": "",
    }
    verdict = {"decision": "deny", "reviewer": "rules"}
    review = {"id": "0600000000000000", "created_at": 1.7e9, "door": "tools", "backend": "shop"}
    review |= {"session": "s", "mode": "enforce", "strategy": "progressive", "bundle": "shipped"}
    review |= {"drafts": [{"content": None, "calls": [made]}], "verdict": verdict, "retry_of": None}
    with engine.begin() as connection:
        migrate(connection, "0001")
        row = {name: review[name] for name in ("id", "session", "mode")} | {"decision": "deny"}
        row |= {"first_rejected": True, "unchanged": False, "document": json.dumps(review).encode()}
        connection.execute(
            sa.Table("reviews", sa.MetaData(), autoload_with=connection).insert(), row
        )
    engine.dispose()

    proxy = await start()
    await proxy.label(review["id"], False)
    [found] = (await proxy.admin("GET", "/v1/reviews?tool=refund")).json["reviews"]
    assert (found["id"], await proxy.metric("label_coverage")) == (review["id"], 1)
    assert (await proxy.admin("GET", f"/console/reviews/{review['id']}")).status == 200


async def test_named_secrets_reach_the_backend_alone(start, backend, model, store_url):
    arguments = {"users": [{"password": f"two {HIDDEN};words"}], "passwd": 918273645}
    proxy = await start(model.settings())
    await proxy.execute(call("add", **arguments))
    assert backend.received[0].json == arguments
    assert not any(secret in str(model.prompt()) for secret in (HIDDEN, "918273645"))
    await proxy.record((await proxy.call(f"keys/sk-{HIDDEN}")).id)
    assert not (holds(store_url, HIDDEN) or holds(store_url, "918273645"))
