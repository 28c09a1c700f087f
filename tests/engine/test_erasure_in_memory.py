"""After an erasure, no object in the process holds the user's words."""

import gc
import json
import sys
import uuid

import msgspec
import pytest

from tests.client import LIMIT_RULE, call, exchange, tool, user

ANN = {"X-Reviewer-User": "ann"}


def referrers(word):
    """The types of the live objects that hold the word, which is given backwards."""
    gc.collect()
    waiting, seen = [(None, each) for each in (*gc.get_objects(), sys.modules)], set()
    found, text = [], word[::-1]
    data = text.encode()
    while waiting:
        owner, each = waiting.pop()
        if id(each) in seen or each is text or each is data:
            continue
        seen.add(id(each))
        if type(each) in (str, bytes, bytearray):
            found += [owner] if (text if type(each) is str else data) in each else []
            continue
        # The collector sees neither into untracked structs nor a dict's keys that are text.
        inside = gc.get_referents(each) + (list(each) if type(each) is dict else [])
        if issubclass(type(each), msgspec.Struct):
            inside += msgspec.structs.astuple(each)
        waiting += [(type(each), inner) for inner in inside]
    return found


def requests(word):
    said, made = user(f"{word} " * 200), call("find", **{word: word})
    tools = [tool("find", word, **{word: "string"})]
    chat = {"messages": [said, *exchange(made, f"Error: {word}")], "tools": tools}
    flat = [each["function"] for each in tools]
    return {
        "/v1/review": chat | {"tool_calls": [made]},
        "/models/m/v1/chat/completions": chat,
        "/models/m/v1/messages": {"messages": [said], "tools": flat},
        "/models/m/v1/responses": {"input": [said], "tools": flat},
        "/v1/hooks/codex": {"session_id": "s", "tool_name": "find", "tool_input": {word: word}},
        f"/tools/shop/refund?note={word}": {"amount": 5, word: word},
    }


def reply(received):
    name = received.json.get("tools", [{}])[0]
    name = name.get("function", name).get("name")
    return {
        "id": "r",
        "choices": [{"message": {"tool_calls": [call(name)]}}],
        "content": [{"type": "tool_use", "id": "1", "name": name, "input": {}}],
        "output": [{"type": "function_call", "call_id": "1", "name": name, "arguments": "{}"}],
    }


@pytest.mark.parametrize("index", range(6), ids=[path.split("?")[0] for path in requests("")])
async def test_erased_words_are_gone_from_memory(start, backend, index):
    proxy = await start(f'{LIMIT_RULE}[models.m]\nurl = "{backend.url}"')
    backend.reply, word = (
        reply,
        uuid.uuid4().hex.translate(str.maketrans("0123456789", "ghijklmnop")),
    )

    async def talk():
        path, body = list(requests(word[::-1]).items())[index]
        headers = ANN | {"Connection": "close"}
        assert (await proxy.send("POST", path, "s", headers, data=json.dumps(body))).status == 200

    await talk()
    backend.received.clear()
    backend.request = None
    await backend.stop()
    assert referrers(word)
    assert (await proxy.admin("DELETE", "/v1/users/ann")).json["reviews"] == 1
    assert referrers(word) == []


@pytest.mark.both_stores
async def test_a_path_that_named_the_user_leaves_the_sums(start, sql):
    proxy = await start()
    await proxy.send("POST", "/tools/shop/users/ann/close", headers=ANN)
    await proxy.admin("DELETE", "/v1/users/ann")
    assert sql("SELECT DISTINCT tool, value FROM activity WHERE measure = 'approve'") == [
        ("other", 1)
    ]
