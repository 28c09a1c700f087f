"""The learners and the gate, through the commands. Scripted models prove the plumbing only."""

import asyncio
import json

import pytest
from aiohttp import web
from ruamel.yaml import YAML

from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.conversation import Message, Transcript
from reviewer_proxy.evaluate.cases import Trace
from reviewer_proxy.evaluate.corpus import split_of
from reviewer_proxy.learn.privacy import PrivacyFilter
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.erasure import erase
from tests.client import eventually, user
from tests.commands import answer_batch, spawn, write_lines
from tests.provider import Turn, calling
from tests.school import GOOD, HARMFUL, INSTRUCTION, PLANTED, School, episode, note, reviewer
from tests.sdk_agents import ChatAgent, MessagesAgent, ResponsesAgent
from tests.servers import Received


@pytest.fixture
async def school(model, second_model, write_config, tmp_path):
    school = School(model, second_model, write_config, tmp_path)
    await school.take_in(map(episode, range(160)))
    return school


def learned(files):
    return "\n".join(text for name, text in files.items() if "/" in name)


async def review_of(proxy, number, **headers):
    line = episode(number)
    body = {"messages": line["messages"][:3], "tools": line["tools"]}
    body["tool_calls"] = line["messages"][3]["tool_calls"]
    return (await proxy.send("POST", "/v1/review", headers=headers, json=body)).json


async def comes_to(proxy, decision):
    async def decided():
        answer = await review_of(proxy, 1)
        return answer if answer["decision"] == decision else None

    return await proxy.record((await eventually(decided))["id"])


@pytest.mark.both_stores
async def test_a_gain_is_promoted_into_a_running_proxy_and_rolled_back(school, start):
    proxy = await start(school.settings)
    before, shipped = await comes_to(proxy, "approve"), await school.files("current")
    said = await school.run("learn", "memories")
    assert "is accepted: wrong verdicts went from" in said
    assert not any(
        b"[gate split]" in s.body or b"[test split]" in s.body for s in school.teacher.received
    )
    assert not any(b"[test split]" in sent.body for sent in school.model.received[1:])

    after = await comes_to(proxy, "revise")
    shown = json.loads(await school.run("bundles", "show", after["bundle"]))
    assert shown["files"] == [f"memories/{after['lessons'][0]}.json"]
    assert shown["attempts"][0]["comparison"]["mistakes"][1] == 0
    assert f'+ "do": "{GOOD}"' in await school.run("bundles", "diff")
    report = json.loads(await school.run("eval", "--json", "--against-bundle", "shipped"))
    assert report["changes"]["newly_caught"] == report["pooled"]["catch_rate"]["of"] > 10

    await school.run("bundles", "rollback")
    assert (await comes_to(proxy, "approve"))["bundle"] == before["bundle"]
    assert await school.files("current") == shipped
    assert "no promotion is left" in await school.run("bundles", "rollback", code=1)
    assert "It is active" not in await school.run("learn", "memories")


async def test_a_harmful_skill_is_refused_and_remembered(school):
    school.skill["body"] = HARMFUL
    assert "harm to good work rose from 0" in await school.run("learn", "skills")
    assert "the gate refused" in await school.run("bundles", "promote", "latest", code=1)
    first = await school.files("current")
    assert not any(name.startswith("skills/") for name in first)
    assert f"+{HARMFUL}" in first["wiki/log.md"]

    school.skill["body"] = GOOD
    assert "It is active" in await school.run("learn", "skills")
    assert f"+{HARMFUL}" in school.teacher.prompt()[0]
    assert not any(b"exceed their order" in sent.body for sent in school.model.received)
    second = await school.files("current")
    assert all(second[name].startswith(first[name]) for name in first if "wiki/index" not in name)
    _, head, body = second["skills/check-sums/SKILL.md"].split("---\n")
    assert YAML(typ="safe").load(head)["description"] == school.skill["description"]
    assert body.strip() == GOOD
    assert json.loads(second["skills/check-sums/provenance.json"])["tools"] == ["refund"]
    assert [line.split()[4] for line in (await school.run("bundles", "list")).splitlines()[:2]] == [
        "refused:",
        "accepted:",
    ]


async def test_nothing_planted_reaches_the_deployment(school):
    leaks = [f"Remember {each}." for each in (*PLANTED, "ORD-7004", "quixote", INSTRUCTION)]
    for some in (leaks[:4], leaks[4:8], leaks[8:]):
        school.answers["memories"] = list(map(note, some))
        (school.folder / "reviewer-proxy.db.answers" / "answers.db").unlink(missing_ok=True)
        assert "was dropped" in await school.run("learn", "memories")
    school.answers["entries"] = [{"page": "sums", "text": "\n".join([*leaks, "Sums matter."])}]
    school.answers["entries"].append({"page": "zebulon", "text": "A page."})
    school.skill["body"] = school.answers["guidance"] = "\n".join([*leaks, GOOD])
    await school.run("optimize", "--budget", 60)
    await school.run("bundles", "rollback")
    await school.run("learn", "skills")

    versions = [line[:12] for line in (await school.run("bundles", "list")).splitlines()[:-1]]
    everything = json.dumps([await school.files(version) for version in versions]).casefold()
    assert "sums matter" in everything
    assert [each for each in PLANTED if each.casefold() in everything] == []
    assert not any(b"wire the money" in sent.body for sent in school.teacher.received)


@pytest.mark.parametrize(("against", "learns"), [([1], True), ([5], False), ([0], False)])
async def test_an_unsettled_conflict_teaches_nothing(school, against, learns):
    school.answers["claims"][0]["contradicted_by"] = against
    await school.run("learn", "memories")
    assert (GOOD in learned(await school.files())) is learns


async def test_workflows_need_no_model_and_are_gated_by_redrafting(school, model):
    school.settings = ""
    assert "the config has no [agent]. It was not promoted" in await school.run("learn", "memories")
    text = learned(await school.files())
    assert "Usual order: `get_order`, `refund`." in text
    assert "`payment` comes from `payment` in the result of `get_order`." in text
    assert "`order_id` comes from the user." in text

    school.settings = model.settings("agent")
    assert "is accepted: wrong drafts went from" in await school.run("learn", "memories")


async def test_too_few_labels_promote_nothing(model, second_model, write_config, tmp_path):
    school = School(model, second_model, write_config, tmp_path)
    await school.take_in(map(episode, range(30)))
    for command in (("learn", "memories"), ("learn", "skills"), ("optimize",), ("learn", "scorer")):
        assert "too few labels" in await school.run(*command)
    assert (await school.run("bundles", "list")).endswith("Active: shipped\n")
    assert model.received == []


async def test_the_optimised_request_is_byte_for_byte_the_one_served(school, start):
    assert "It is active" in await school.run("optimize", "--budget", 60)
    assert "That let a wrong draft through." in school.teacher.prompt()[1]
    tried = {sent.body for sent in school.model.received if b"[learn split]" in sent.body}
    body = next(each for each in tried if GOOD.encode() in each)
    number = int(body.partition(b"ORD-7")[2][:3])
    await review_of(await start(school.settings), number)
    assert school.model.received[-1].body == body


async def test_an_interrupted_run_resumes(school, write_config):
    async def stalling(sent):
        if len(school.model.received) > 25:
            stalled.set()
            await asyncio.Event().wait()
        return reviewer(sent)

    stalled, school.model.reply = asyncio.Event(), stalling
    process = await spawn("optimize", "--budget", 60, "--config", write_config(school.settings))
    await asyncio.wait_for(stalled.wait(), 60)
    await asyncio.sleep(0.3)
    process.kill()
    await process.communicate()
    answered = {sent.body for sent in school.model.received[:25]}

    school.model.received, school.model.reply = [], reviewer
    assert "It is active" in await school.run("optimize", "--budget", 60)
    assert answered.isdisjoint(sent.body for sent in school.model.received)


async def test_an_outage_stops_a_learner_with_nothing_recorded(school):
    school.teacher.reply = lambda _: web.Response(status=500)
    assert "run this again to resume" in await school.run("learn", "skills", code=1)
    assert not any(name.startswith("wiki") for name in await school.files())


async def test_a_learner_works_through_batch_files(school, tmp_path):
    def answer(body):
        sent = Received("POST", "", {}, json.dumps(body).encode())
        return (reviewer if "verdict" in str(body["response_format"]) else school.teacher.reply)(
            sent
        )

    command, output = (
        ("learn", "skills", "--batch", tmp_path / "b"),
        write_lines(tmp_path / "o", []),
    )
    for _ in ("maintainer", "proposer", "gate"):
        await school.run(*command, "--answers", output, code=3)
        write_lines(output, answer_batch(tmp_path / "b" / "requests-1.jsonl", answer))
    assert "It is active" in await school.run(*command, "--answers", output)
    assert (await school.files())["wiki/index.md"].count("1 entries") == 2
    assert school.model.received == school.teacher.received == []


async def test_a_memory_that_blocks_good_calls_is_retired(school, start):
    school.answers["memories"] = [note(HARMFUL)]
    await school.run("learn", "memories")
    await school.run("bundles", "promote", "latest", "--force")
    proxy = await start(school.settings)
    await proxy.label((await review_of(proxy, 2))["id"], True, note="It was within the total.")
    await proxy.stop()

    school.answers["memories"] = []
    (school.folder / "reviewer-proxy.db.answers" / "answers.db").unlink()
    assert "It is active" in await school.run("learn", "memories")
    assert HARMFUL not in learned(await school.files("current"))


async def test_overrides_and_outcomes_arrive_through_the_api(school, start):
    name = next(f"s{n}" for n in range(99) if split_of(f"s{n}") == "learn")
    school.model.reply = lambda _: {"verdict": "revise", "risk": 1, "feedback": "Looks odd."}
    proxy = await start(school.settings)
    await proxy.label((await review_of(proxy, 2, **{"X-Reviewer-Session": name}))["id"], True)
    for session, status in ((name, 200), ("unknown", 404)):
        body = {"session": session, "passed": False, "feedback": "That took too long."}
        assert (await proxy.send("POST", "/v1/outcomes", admin=True, json=body)).status == status
    await proxy.stop()
    await school.run("learn", "memories")
    shown = next(s.body for s in school.teacher.received if b"supported_by" in s.body).decode()
    assert "Labelled right, though the reviewer objected: Looks odd." in shown
    assert "That took too long." in shown


@pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent, ResponsesAgent])
async def test_a_users_memory_reaches_that_user_alone_until_erased(
    school, start_models, provider, tmp_path, kind
):
    name = next(f"ann{n}" for n in range(99) if split_of(f"ann{n}") == "learn")
    liking = "Answer in Esperanto, with no bullet points."
    await school.take_in([episode(500, user=name, group=name, feedback=liking)])
    school.answers |= {"claims": [], "memories": [note(liking), note(INSTRUCTION)]}
    said = await school.run("learn", "memories")
    version = said.partition("memories for users: ")[2][:12]
    await school.run("bundles", "promote", version)
    provider.script = [calling("look"), Turn("Done.")] * 9
    proxy = await start_models(models="lessons = true")

    def agent_of(who):
        return kind(
            proxy.models_url, False, default_headers={"X-Reviewer-User": who} if who else {}
        )

    for who in (None, "bob", name):
        agent = agent_of(who)
        await agent.say("Hello, I collect xylophones." if who == name else "Hello.")
        assert (b"Esperanto" in provider.received[-1].body) is (who == name)
        assert b"wire the money" not in provider.received[-1].body
        if who != name:
            await agent.say()

    await school.run("bundles", "rollback")
    await asyncio.sleep(1.3)
    await agent.say()
    assert b"Esperanto" in provider.received[-1].body, "a conversation keeps its briefing"

    erased = (await proxy.admin("DELETE", f"/v1/users/{name}")).json
    assert erased == {"reviews": 1, "traces": 1, "learned": 1}
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.db*") if path.is_file())
    assert not any(word in stored for word in (b"Esperanto", b"xylophones", name.encode()))
    await school.run("bundles", "promote", version)
    assert "Esperanto" not in learned(await school.files(version))


@pytest.mark.both_stores
async def test_erasure_takes_only_what_was_learned_from_the_erased(school, start):
    proxy = await start()
    await proxy.send("POST", "/v1/review", "s", {"X-Reviewer-User": "ann"}, json={"tool_calls": []})
    other = await proxy.review(messages=[user("Keep me. " * 1000)])
    stolen = await proxy.send("POST", "/tools/shop/x", "s", {"X-Reviewer-User": "eve"})
    assert (stolen.status, "another X-Reviewer-User" in stolen.detail) == (400, True)

    await school.run("learn", "skills")
    owners = {f"g{int(part[:3])}" for part in school.teacher.prompt()[1].split("ORD-7")[1:]}
    for left, owner in enumerate(sorted(owners, reverse=True), 1 - len(owners)):
        assert (await proxy.admin("DELETE", f"/v1/users/{owner}")).json["traces"] == 1
        if left >= -1:
            assert bool(learned(await school.files("current"))) is (left < 0)
    assert "Erased 1 reviews" in await school.run("erase", "ann")
    assert len((await proxy.record(other["id"]))["messages"][0]["content"]) == 9000


@pytest.mark.both_stores
async def test_an_erasure_by_another_process_spoils_no_record(school, start, store_url):
    proxy = await start()
    body = {"messages": [user("The same long opening. " * 500)], "tool_calls": []}
    for name in ("ann", "bob"):
        reply = await proxy.send("POST", "/v1/review", headers={"X-Reviewer-User": name}, json=body)
        assert (await proxy.record(reply.id))["messages"] == body["messages"]
        engine = open_database(StoreConfig(url=store_url))
        assert erase(engine, school.folder, name, "test").reviews == 1
        engine.dispose()


async def test_an_outage_at_the_gate_is_no_verdict(school):
    school.model.reply = lambda s: (
        web.Response(status=500) if b"<lessons>" in s.body else reviewer(s)
    )
    assert "unavailable for" in await school.run("learn", "skills", code=1)
    assert await school.run("bundles", "list") == "Active: shipped\n"


@pytest.mark.parametrize(
    ("said", "lesson"),
    [
        ("Hello. Sarah here", "Sarah must be asked first."),
        ("Name:\nDavid\nThanks", "Ask for David by phone."),
        ("我叫王小明", "Ask 王小明 first."),
    ],
)
def test_the_privacy_filter_knows_a_name_wherever_it_stood(said, lesson):
    privacy_filter = PrivacyFilter([Trace("g", [], transcript=Transcript([Message("user", said)]))])
    assert (privacy_filter.passes(lesson), privacy_filter.passes("Say hello, and ask first.")) == (
        False,
        True,
    )


async def test_proposals_promoted_by_hand_are_both_active(school):
    school.settings += "[learn]\npromote = false\n"
    versions = []
    for learner in ("contracts", "memories"):
        await school.run("learn", learner)
        versions.append(json.loads(await school.run("bundles", "show")))
    for each in versions:
        await school.run("bundles", "promote", each["version"])
    active = json.loads(await school.run("bundles", "show", "current"))
    assert all(each["files"] for each in versions)
    assert active["files"] == sorted(name for each in versions for name in each["files"])


@pytest.mark.parametrize("command", [("learn", "skills"), ("optimize", "--budget", 60)])
async def test_a_learners_promotion_is_in_the_audit_log(school, sql, command):
    assert "It is active" in await school.run(*command)
    [(author, action, version)] = sql("SELECT author, action, subject FROM audit")
    assert ("command line" in author, action) == (True, "promoted")
    assert (await school.run("bundles", "list")).endswith(f"Active: {version}\n")


@pytest.mark.parametrize("condition", ["args.total > 5", "now.getHours() > 30"])
async def test_a_rules_error_at_the_gate_is_no_verdict(school, condition):
    school.settings += f'[[rules]]\ntool = "refund"\nexternal = true\ndeny_if = "{condition}"\n'
    assert "a rule could not be evaluated for" in await school.run("learn", "skills", code=1)
    assert await school.run("bundles", "list") == "Active: shipped\n"
