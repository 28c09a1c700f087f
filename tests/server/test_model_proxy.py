"""The official SDKs through the model proxy, against a provider that enforces each API's rules."""

import asyncio
import gc
import json

import agents
import anthropic
import openai
import pytest
from aiohttp import web

from reviewer_proxy.server.routes.models.client import ClientReply
from tests.client import LIMIT_RULE
from tests.provider import Turn, calling
from tests.sdk_agents import (
    ChainingAgent,
    ChatAgent,
    ConversationAgent,
    MessagesAgent,
    ResponsesAgent,
)
from tests.servers import verdict

WIPE_RULE = '[[rules]]\ntool = "wipe"\ndeny_if = "true"\nmessage = "Never wipe."\n'
SDK_ERRORS = (openai.APIError, anthropic.APIError)
WRONG, RIGHT = calling("refund", "All of it.", amount=900), calling("refund", "Some.", amount=5)

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
every_api = pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent, ResponsesAgent])
every_client = pytest.mark.parametrize(
    "kind", [ChatAgent, MessagesAgent, ResponsesAgent, ChainingAgent, ConversationAgent]
)


@every_client
@streamed_or_not
async def test_wrong_then_right_then_further_turns(start_models, provider, kind, stream):
    provider.script = [WRONG, RIGHT, WRONG, WRONG, calling("look"), Turn("Done.")]
    proxy = await start_models(LIMIT_RULE)
    agent = kind(proxy.models_url, stream)

    heard = await agent.say("Refund me.")
    assert heard.calls == [("refund", {"amount": 5})]
    assert heard.text.endswith("Some.")
    assert (heard.input_tokens, heard.output_tokens) == (200, 20)
    assert (await agent.say()).calls == [("look", {})]
    assert await agent.say() == ("Done.", [], 100, 10)

    first, retry = (sent.body for sent in provider.received[:2])
    assert b"need a manager" in retry
    if kind is not ConversationAgent:
        assert retry.count(b"Refund me.") == first.count(b"Refund me.") == 1
    assert await proxy.metric("rounds_sum") == 2 + 3


@every_client
@streamed_or_not
async def test_when_rounds_run_out_text_explains_and_life_goes_on(
    start_models, provider, kind, stream
):
    wipes = [
        calling("wipe", "Wiping."),
        calling("Wipe"),
        Turn("", (("look", "{}"), ("wipe", "{}"))),
    ]
    provider.script = [*wipes, RIGHT, Turn("Done.")]
    proxy = await start_models(WIPE_RULE)
    agent = kind(proxy.models_url, stream)

    heard = await agent.say("Tidy up.")
    assert (heard.calls, heard.input_tokens) == ([], 300)
    assert heard.text.endswith("Never wipe.")
    if kind is ChainingAgent:
        await proxy.stop()
        agent.url = (await start_models(WIPE_RULE)).models_url
    assert (await agent.say("Then refund me.")).calls == [("refund", {"amount": 5})]
    assert (await agent.say()).text == "Done."


@every_api
@streamed_or_not
async def test_the_model_may_answer_in_text_instead(start_models, provider, kind, stream):
    provider.script = [calling("wipe"), Turn("No tool fits."), Turn("Bye.")]
    agent = kind((await start_models(WIPE_RULE)).models_url, stream)
    assert await agent.say("Sing.") == ("No tool fits.", [], 200, 20)
    assert (await agent.say("Fine.")).text == "Bye."


@every_api
@streamed_or_not
async def test_a_forced_call_is_refused_with_a_422_that_is_not_retried(
    start_models, provider, kind, stream
):
    provider.script = [calling("wipe")]
    agent = kind((await start_models(WIPE_RULE)).models_url, stream, max_retries=2)
    more = {"thinking": anthropic.omit} if kind is MessagesAgent else {}
    with pytest.raises(SDK_ERRORS, match="Never wipe") as raised:
        await agent.say("Tidy up.", tool_choice=kind.forced, **more)
    assert (raised.value.status_code, len(provider.received)) == (422, 3)


@every_client
@streamed_or_not
async def test_an_unavailable_reviewer_is_an_error(start_models, provider, model, kind, stream):
    provider.script = [RIGHT]
    model.reply = lambda _: web.Response(status=500)
    agent = kind((await start_models(model.settings())).models_url, stream)
    with pytest.raises(SDK_ERRORS, match="could not be reviewed"):
        await agent.say("Refund me.")
    model.reply = lambda _: verdict("approve")
    assert (await agent.say("Try again.")).calls == [("refund", {"amount": 5})]


@every_api
@streamed_or_not
async def test_a_providers_error_reaches_the_client_even_on_a_retry(
    start_models, provider, kind, stream
):
    def limited(_):
        error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}
        return web.json_response(error, status=429, headers={"retry-after": "7"})

    provider.script = [limited, WRONG, limited]
    proxy = await start_models(LIMIT_RULE)
    with pytest.raises(SDK_ERRORS, match="Slow down") as raised:
        await kind(proxy.models_url, stream).say("Refund me.")
    assert (raised.value.status_code, raised.value.response.headers["retry-after"]) == (429, "7")
    with pytest.raises(SDK_ERRORS, match="Slow down"):
        await kind(proxy.models_url, stream).say("Refund me.")
    assert await proxy.metric("decisions_total", decision="deny") == 1


@every_api
@streamed_or_not
@pytest.mark.parametrize(
    ("strategy", "answer"),
    [("select", {"choice": 1, "risk": 0}), ("grade", {"scores": [0.6, 0.9]})],
)
async def test_the_best_of_several_samples_wins(
    start_models, provider, model, kind, stream, strategy, answer
):
    first = calling("refund", amount=7)
    provider.script = [first, first, WRONG, RIGHT, RIGHT, Turn("Done.")]
    model.reply = lambda _: answer
    settings = f'[review]\nstrategy = "{strategy}"\n{model.settings()}{LIMIT_RULE}'
    agent = kind((await start_models(settings)).models_url, stream)

    assert await agent.say("Refund me.") == ("Some.", [("refund", {"amount": 5})], 500, 50)
    assert (await agent.say()).text == "Done."
    assert (len(provider.received), len(model.received)) == (6, 1)
    assert model.prompt()[1].count("<draft ") == 2
    temperatures = {sent.json.get("temperature") for sent in provider.received[1:5]}
    assert temperatures == ({None} if kind is MessagesAgent else {0.3, 0.53, 0.77, 1})


async def test_sampling_copes_with_a_model_that_has_no_temperature(start_models, provider):
    def picky(body):
        return web.json_response({}, status=400) if "temperature" in body else RIGHT

    provider.script = [WRONG, picky]
    proxy = await start_models(f'[review]\nstrategy = "select"\ncandidates = 3\n{LIMIT_RULE}')
    assert await ChatAgent(proxy.models_url, False).say("Hi") == (
        "Some.",
        [("refund", {"amount": 5})],
        300,
        30,
    )


async def test_a_stored_conversation_is_never_sampled(start_models, provider):
    provider.script = [WRONG, RIGHT]
    proxy = await start_models(f'[review]\nstrategy = "select"\n{LIMIT_RULE}')
    assert (await ConversationAgent(proxy.models_url, False).say("Hi")).calls == [
        ("refund", {"amount": 5})
    ]
    assert len(provider.received) == 2


async def test_samples_that_were_cut_off_do_not_outvote_a_call(start_models, provider):
    cut = {"choices": [{"message": {"role": "assistant"}, "finish_reason": "length"}]}
    provider.script = [RIGHT, lambda _: web.json_response(cut)]
    proxy = await start_models('[review]\nstrategy = "select"')
    assert (await ChatAgent(proxy.models_url, False).say("Hi")).calls == [("refund", {"amount": 5})]


@every_api
@streamed_or_not
async def test_unreadable_arguments_and_unknown_tools_are_retried(
    start_models, provider, kind, stream
):
    unknown = Turn("", (("look", "{}"), ("teleport", "{}")))
    broken = '{"amount": NaN}' if stream or kind is not MessagesAgent else '{"amount": "x"}'
    provider.script = [Turn("", (("refund", broken),)), unknown, RIGHT]
    heard = await kind((await start_models()).models_url, stream).say("Refund me.")
    assert heard.calls == [("refund", {"amount": 5})]


@pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent, ResponsesAgent, ChainingAgent])
async def test_rules_and_grounding_read_each_apis_history(start_models, provider, model, kind):
    rule = (
        """[[rules]]\ntool = "refund"\ndeny_if = '!calls.exists(c, c.tool == "look" && c.ok)'\n"""
    )
    provider.script = [RIGHT, calling("look"), RIGHT]
    agent = kind((await start_models(rule + model.settings())).models_url, False)
    assert (await agent.say("Refund me, please.")).calls == [("look", {})]
    assert (await agent.say()).calls == [("refund", {"amount": 5})]
    assert "Refund me, please." in model.prompt()[1]
    assert "not available" not in model.prompt()[1]


async def test_a_history_rule_is_not_skipped_on_a_chain_that_was_not_seen(start_models, provider):
    rule = """[[rules]]\ntool = "refund"\ndeny_if = 'calls.exists(c, c.tool == "refund")'\n"""
    provider.script = [RIGHT, Turn("Done."), RIGHT]
    agent = ChainingAgent(provider.url, False)
    await agent.say("Refund me.")
    await agent.say()
    agent.url = (await start_models(rule)).models_url
    heard = await agent.say("Again.")
    assert heard.calls == []
    assert "X-Reviewer-Session" in heard.text


@pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent, ResponsesAgent])
async def test_keep_alives_outlast_the_clients_idle_limit(start_models, provider, model, kind):
    async def slowly(_):
        await asyncio.sleep(1.5)
        return verdict("approve")

    provider.script, model.reply = [RIGHT], slowly
    proxy = await start_models(model.settings(), models="keep_alive = 0.05")
    assert (await kind(proxy.models_url, True, timeout=1).say("Hi")).calls == [
        ("refund", {"amount": 5})
    ]


async def test_a_finished_stream_is_freed_without_the_collector(start_models, provider):
    def replies():
        return sum(type(each) is ClientReply for each in gc.get_objects())

    provider.script = [RIGHT]
    proxy = await start_models()
    gc.collect()
    gc.disable()
    try:
        before = replies()
        await ChatAgent(proxy.models_url, True).say("Hi")
        await asyncio.sleep(0.1)
        assert replies() <= before
    finally:
        gc.enable()


@streamed_or_not
@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
async def test_an_agent_framework_runs_only_the_corrected_call(start_models, provider, api, stream):
    agents.set_tracing_disabled(True)
    paid = []

    @agents.function_tool
    def refund(amount: float) -> str:
        paid.append(amount)
        return "paid"

    provider.script = [WRONG, RIGHT, Turn("Refunded."), Turn("You are welcome.")]
    proxy = await start_models(LIMIT_RULE)
    async with openai.AsyncOpenAI(base_url=f"{proxy.models_url}/v1", api_key="k") as client:
        agent = agents.Agent(name="shop", tools=[refund], model=api("m", client))

        async def run(given):
            if not stream:
                return await agents.Runner.run(agent, given)
            result = agents.Runner.run_streamed(agent, given)
            assert [event async for event in result.stream_events()]
            return result

        result = await run("Refund me.")
        further = await run([*result.to_input_list(), {"role": "user", "content": "Thanks."}])
    assert (paid, result.final_output, further.final_output) == (
        [5],
        "Refunded.",
        "You are welcome.",
    )
    assert "paid" in json.dumps(provider.received[-1].json)


async def test_a_session_remembers_calls_that_a_stored_conversation_hides(start_models, provider):
    rule = """[[rules]]\ntool = "refund"\ndeny_if = 'calls.exists(c, c.tool == "refund")'\n"""
    provider.script = [RIGHT, Turn("Done."), RIGHT]
    proxy = await start_models(rule)
    agent = ConversationAgent(proxy.models_url, False, default_headers={"X-Reviewer-Session": "s"})
    assert (await agent.say("Refund me.")).calls
    await agent.say()
    await proxy.stop()
    agent.url = (await start_models(rule)).models_url
    assert (await agent.say("Again.")).calls == []
