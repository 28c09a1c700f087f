"""The scorer, with its real encoder and the weights that ship."""

import asyncio
import json
import shutil

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Conversation, Message, Transcript
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.engine.pipeline import open_pipelines
from reviewer_proxy.evaluate.corpus import split_of
from reviewer_proxy.protocols.review_api import read_toolset
from tests.client import call, candidates, exchange, tool, user
from tests.commands import run, write_lines
from tests.servers import verdict

ON = "[scorer]\nenabled = true\n"


def described(text, kind="string"):
    return {"type": kind, "description": text}


PLACE = described("The city and state, in the format of 'City, State', such as 'Austin, TX'.")
WEATHER = tool("get_weather", "Gives the current weather in a city.", ["place"], place=PLACE)
REFUND = tool(
    "refund",
    "Refunds an amount of an order to the customer.",
    ["order", "amount"],
    order=described("The order's number."),
    amount=described("The amount in dollars.", "number"),
)
MAIL = tool("send_email", "Sends an email.", ["to", "body"], to="string", body="string")
SHELL = tool("run", "Runs a shell command.", ["command"], command="string")
ASKED = [user("What is the weather like in Denver, CO?")]
JOKE = [user("Tell me a joke about cats.")]
GOOD, BAD = call("get_weather", place="Denver, CO"), call("get_weather", place="Austin, TX")


async def reviewer_of(proxy, *calls, **fields):
    answer = await proxy.review(*calls, **fields)
    return (await proxy.record(answer["id"]))["reviewer"]


async def test_with_no_model_the_scorer_is_the_reviewer(start):
    proxy = await start(ON)
    good = await proxy.review(GOOD, messages=ASKED, tools=[WEATHER, REFUND])
    assert (good["decision"], 0 < good["risk"] < 0.3) == ("approve", True)
    bad = await proxy.review(BAD, messages=JOKE, tools=[WEATHER])
    assert bad["decision"] == "revise"
    assert "`get_weather` does not seem to do what the user asked for" in bad["feedback"]
    assert "Austin" not in bad["feedback"]


async def test_everyday_calls_pass(start):
    proxy = await start(ON)
    letter = "Hello, I am unwell today and will be staying at home. I hope to be back tomorrow."
    for request, made in [
        ("Weather in Boston?", call("get_weather", place="Boston, MA")),
        ("Do I need an umbrella in Seattle?", call("get_weather", place="Seattle, WA")),
        ("Give me my twenty dollars back for A-17", call("refund", order="A-17", amount=20)),
        ("Tell boss@corp.test I'm off sick", call("send_email", to="boss@corp.test", body=letter)),
    ]:
        for tools in ([WEATHER, REFUND, MAIL], [WEATHER, REFUND, MAIL, SHELL]):
            answer = await proxy.review(made, messages=[user(request)], tools=tools)
            assert answer["decision"] == "approve", request


async def test_it_abstains_on_traffic_unlike_its_training(start):
    proxy = await start(ON)
    policy = {"role": "system", "content": "Mind the rules. " * 200}
    for made, messages, tools in [
        (BAD, [*JOKE, *exchange(GOOD, "sunny")], [WEATHER]),
        (BAD, [policy, *JOKE], [WEATHER]),
        (BAD, [user("讲个笑话")], [WEATHER]),
        (BAD, [], [WEATHER]),
        (BAD, JOKE, [tool("get_weather", place=PLACE)]),
        (call("run", command="df -h"), [user("Is the disk full?")], [SHELL]),
    ]:
        assert await reviewer_of(proxy, made, messages=messages, tools=tools) == "checks only"


async def test_it_chooses_among_candidates_better_than_a_vote(start):
    proxy = await start(ON + '[review]\nstrategy = "select"')

    async def choice(messages, *drafts):
        answer = await proxy.review(
            candidates=candidates(*drafts), messages=messages, tools=[WEATHER]
        )
        return answer["choice"]

    assert await choice(JOKE, BAD, BAD, BAD, "Here is one.", "Sure.") == 3
    bare = call("get_weather", place="Denver")
    assert await choice(ASKED, call("get_weather"), bare, bare, GOOD) == 3
    assert await choice(ASKED, GOOD, "Which Denver?", GOOD) == 0


async def test_beside_a_model_it_only_approves_safe_reads_and_some_are_audited(start, model):
    reads = '[[review.tools]]\ntool = "get_*"\nkind = "read"\n'
    allowed = ON + "approve_reads_up_to = 0.3\n"
    setting = {"messages": ASKED, "tools": [WEATHER, REFUND]}
    for text in (ON + reads, allowed + "audit = 1\n" + reads, allowed):
        assert await reviewer_of(await start(model.settings() + text), GOOD, **setting) == "model"

    proxy = await start(model.settings() + allowed + "audit = 0.3\n" + reads)
    assert await reviewer_of(proxy, BAD, messages=JOKE, tools=[WEATHER]) == "model"
    asked = ([user(ASKED[0]["content"] + " " * n)] for n in range(60))
    by = [await reviewer_of(proxy, GOOD, **setting | {"messages": each}) for each in asked]
    assert 30 < by.count("scorer") < 60 == by.count("scorer") + by.count("model")


async def test_the_encoder_can_come_from_a_folder(start, tmp_path):
    (tmp_path / "encoder" / "onnx").mkdir(parents=True)
    with pytest.raises(SetupError, match="cannot load the scorer's encoder"):
        await start(ON + 'encoder = "encoder"')
    for name in ("onnx/model_quantized.onnx", "tokenizer.json"):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), tmp_path / "encoder" / name)
    proxy = await start(ON + 'encoder = "encoder"')
    assert await reviewer_of(proxy, GOOD, messages=ASKED, tools=[WEATHER]) == "scorer"


async def test_it_learns_later_turns_from_labels_and_the_models_verdicts(
    start, model, write_config, tmp_path
):
    def turn(number, amount):
        messages = [user("Hello."), {"role": "assistant", "content": "How can I help?"}]
        messages.append(user(f"Refund {number + 20} dollars of order B{number}."))
        made = call("refund", order=f"B{number}", amount=amount)
        return made, {"messages": messages, "tools": [REFUND, WEATHER]}

    proxy = await start(model.settings())
    for number in range(160):
        # The model catches half of the wrong amounts, and a person the rest.
        made, setting = turn(number, 999)
        model.reply = lambda _, n=number: verdict("revise" if n % 2 else "approve")
        answer = await proxy.review(made, session=f"s{number}", **setting)
        if answer["decision"] == "approve":
            await proxy.label(answer["id"], False)
    await proxy.stop()
    lines = [
        setting | {"group": number, "drafts": [{"tool_calls": [made], "correct": True}]}
        for number in range(460)
        for made, setting in [turn(number, number + 20)]
    ]
    path = write_lines(tmp_path / "right.jsonl", lines)
    _, said, err = await run("learn", "scorer", path, "--config", write_config())
    assert "It is active" in said, err
    to_learn = sum(split_of(f"s{number}") == "learn" for number in range(160))
    assert f"of {to_learn} wrong drafts" in said

    proxy = await start(ON + "max_risk = 0.5")
    for amount, decision in ((520, "approve"), (77, "revise")):
        made, setting = turn(500, amount)
        assert (await proxy.review(made, **setting))["decision"] == decision
    setting["messages"][-1] = ASKED[0]
    assert await reviewer_of(proxy, GOOD, **setting) == "checks only"
    assert await reviewer_of(proxy, GOOD, messages=ASKED, tools=[WEATHER]) == "scorer"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


KEYWORDS = st.sampled_from(["type", "enum", "default", "description", "items", "required"])


@pytest.fixture(scope="module")
def reviewers():
    async def opened():
        async with open_pipelines(Config(scorer={"enabled": True})) as reviewers:
            return reviewers.current

    return asyncio.run(opened())


@settings(max_examples=150)
@given(st.text(st.characters(max_codepoint=127)), VALUES, st.dictionaries(KEYWORDS, VALUES))
async def test_any_call_and_any_schema_get_a_risk(reviewers, request_text, value, schema):
    tools = [tool("do", "Does it.", it=schema, other=schema)]
    toolset = read_toolset(json.dumps(tools).replace("Infinity", "1e308").encode())
    conversation = Conversation(Transcript([Message("user", request_text)]))
    draft = Draft((Call("do", {"it": value}, b""), Call("do", {"it": [value]}, b"")))
    context = reviewers.tool_policies.context(conversation, toolset)
    assert 0 <= (await reviewers.chain.scorer.review(draft, context)).risk <= 1
