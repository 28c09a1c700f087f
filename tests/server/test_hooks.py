import asyncio
import json
import sys

import pytest
from aiohttp import web

from tests.processes import free_port

NOTHING_RECURSIVE = """
[[rules]]
tool = "shell"
deny_if = 'args.command.contains("rm -rf")'
message = "Nothing recursive."
"""
RULES = f"""{NOTHING_RECURSIVE}
[[rules]]
tool = "shell"
revise_if = 'args.command == "push" && !calls.exists(c, c.args.command == "test" && c.ok)'
message = "Test first."
[[rules]]
tool = "deploy"
ask_if = "true"
[people]
hold_seconds = 0.2
"""
TESTED = {"command": "test"}
TRANSCRIPTS = {
    "claude-code": [
        {"type": "summary"},
        {"type": "user", "message": {"role": "user", "content": "Ship it."}},
        {
            "type": "assistant",
            "message": {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "t", "name": "shell", "input": TESTED}],
            },
        },
        {
            "type": "user",
            "message": {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}],
            },
        },
    ],
    "codex": [
        {"type": "session_meta", "payload": {}},
        {
            "type": "response_item",
            "payload": {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": "Ship it."}],
            },
        },
        {
            "type": "response_item",
            "payload": {
                "type": "function_call",
                "call_id": "t",
                "name": "shell",
                "arguments": json.dumps(TESTED),
            },
        },
        {
            "type": "response_item",
            "payload": {"type": "function_call_output", "call_id": "t", "output": "ok"},
        },
    ],
    "gemini-cli": [
        {
            "messages": [
                {"id": "1", "type": "user", "content": [{"text": "Ship it."}]},
                {
                    "id": "2",
                    "type": "gemini",
                    "toolCalls": [
                        {
                            "id": "t",
                            "name": "shell",
                            "args": TESTED,
                            "status": "success",
                            "result": [{"functionResponse": {"response": {"output": "ok"}}}],
                        }
                    ],
                },
            ]
        }
    ],
}


def event(name="shell", transcript=None, **arguments):
    path = transcript and str(transcript)
    return {"session_id": "s", "tool_name": name, "tool_input": arguments, "transcript_path": path}


def denial(agent, answer):
    """The reason, from the one shape that this agent obeys."""
    if agent == "gemini-cli":
        assert answer["decision"] == "deny"
        return answer["reason"]
    [specific] = answer.values()
    assert (specific["hookEventName"], specific["permissionDecision"]) == ("PreToolUse", "deny")
    return specific["permissionDecisionReason"]


async def hook(agent, given, *options, python=()):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, *python, "-m", "reviewer_proxy", "hook", agent, *map(str, options)),
        **dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE),
    )
    given = given if isinstance(given, bytes) else json.dumps(given).encode()
    out, hook.stderr = await process.communicate(given)
    assert process.returncode == 0
    return json.loads(out)


def write_transcript(path, agent):
    path.write_text("\n".join(map(json.dumps, TRANSCRIPTS[agent])) + '\n{"half a li')
    return path


@pytest.mark.parametrize("agent", TRANSCRIPTS)
async def test_each_agent_hears_a_denial_or_nothing(start, model, tmp_path, agent):
    proxy = await start(RULES + model.settings())
    transcript = write_transcript(tmp_path / "t.jsonl", agent)

    def ask(given):
        return hook(agent, given, "--url", proxy.url)

    assert "Nothing recursive" in denial(agent, await ask(event(command="rm -rf /tmp/x")))
    assert "needs a person" in denial(agent, await ask(event("deploy")))
    assert "Test first" in denial(agent, await ask(event(transcript=tmp_path, command="push")))
    assert await ask(event(transcript=transcript, command="push", build_id="B77120")) == {}
    assert "Ship it." in model.prompt()[1]


@pytest.mark.parametrize("agent", TRANSCRIPTS)
async def test_the_command_blocks_the_tool_whatever_goes_wrong(backend, tmp_path, agent):
    config = tmp_path / "config.toml"
    config.write_text(f"[server]\nport = {free_port()}")
    for options in (("--config", config), ("--config", tmp_path / "missing.toml")):
        assert "gave no verdict" in denial(agent, await hook(agent, event(), *options))
    for reply in (web.Response(status=500), {"decision": "allow"}, asyncio.sleep(30)):
        backend.reply = lambda _, reply=reply: reply
        answer = await hook(agent, event(), "--url", backend.url, "--timeout", 0.5)
        assert "gave no verdict" in denial(agent, answer)


async def posted(proxy, given, agent="claude-code"):
    data = given if isinstance(given, bytes) else json.dumps(given).encode()
    return (await proxy.send("POST", f"/v1/hooks/{agent}", data=data)).json


async def test_any_spelling_of_a_pending_call_gets_the_same_verdict(start):
    proxy = await start(NOTHING_RECURSIVE)

    def spellings(command):
        usual, given = event(command=command), {"command": command}
        for name in ("preToolUse", "pre_tool_use", "PRE-TOOL-USE ", "BeforeTool", "Novel", ""):
            yield usual | {"hook_event_name": name}
        for key in ("toolInput", "tool_args", "arguments", "Tool_Input"):
            yield {"hookEventName": "preToolUse", "toolName": "shell", key: given}
        yield {"toolName": "shell", "toolArgs": json.dumps(given)}
        yield usual | {"toolName": "shell", "toolInput": given}
        yield {"hook_event_name": "Novel", "tool_call": {"name": "shell", "args": given}}
        yield usual | {"hook_event_name": "PostToolUse", "event_name": "PreToolUse"}
        yield json.dumps(usual).encode("utf-8-sig")

    for given in spellings("rm -rf x"):
        assert "Nothing recursive" in denial("claude-code", await posted(proxy, given)), given
    for given in spellings("ls"):
        assert await posted(proxy, given) == {}, given


async def test_a_call_that_cannot_be_read_whole_is_denied(start):
    proxy = await start()
    for given in (
        event(command="ls") | {"toolArgs": {"command": "rm -rf x"}},
        {"tool_name": "shell", "call_params": {"command": "rm -rf x"}},
        {"hook_event_name": "Novel", "tool_input": {"command": "rm -rf x"}},
        {"hook_event_name": "beforeShellExecution", "command": "rm -rf x"},
        b'{"tool_name": "shell", "tool_input": {"command": "rm -rf x"}, "tool_input": {}}',
    ):
        assert "could not be reviewed" in denial("claude-code", await posted(proxy, given))


async def test_events_with_no_pending_call_pass(start):
    proxy, ran = await start(RULES), event(command="rm -rf x")
    for name in ("PostToolUse", "post_tool_use_failure", "AfterTool", "PermissionDenied"):
        assert await posted(proxy, ran | {"hook_event_name": name}) == {}
    for name in ("Stop", "UserPromptSubmit", "PreCompact", "BeforeToolSelection"):
        assert await posted(proxy, {"hook_event_name": name, "prompt": "Hi"}) == {}
    down = f"http://127.0.0.1:{free_port()}"
    assert await hook("codex", ran | {"hook_event_name": "PostToolUse"}, "--url", down) == {}


async def test_a_permission_request_is_denied_in_its_own_shape(start):
    proxy = await start(RULES)
    given = event(command="rm -rf x") | {"hook_event_name": "PermissionRequest"}
    for answer, reason in (
        (await posted(proxy, given), "Nothing recursive"),
        (await posted(proxy, given | {"tool_name": ""}), "could not be reviewed"),
        (await hook("codex", given, "--url", proxy.url), "Nothing recursive"),
        (await hook("claude", given, "--url", f"http://127.0.0.1:{free_port()}"), "no verdict"),
    ):
        specific = answer["hookSpecificOutput"]
        assert specific["hookEventName"] == "PermissionRequest"
        assert specific["decision"]["behavior"] == "deny"
        assert reason in specific["decision"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_byte_order_mark_changes_nothing(start, tmp_path, encoding):
    proxy, transcript = await start(RULES), tmp_path / "t.jsonl"
    transcript.write_text("\n".join(map(json.dumps, TRANSCRIPTS["codex"][2:])), "utf-8-sig")
    given = {"toolName": "shell", "toolInput": {"command": "push"}}
    given = json.dumps(given | {"transcriptPath": str(transcript)}).encode(encoding)
    assert await hook("codex", given, "--url", proxy.url) == {}


@pytest.mark.parametrize(
    ("agent", "old", "new"),
    [
        ("claude-code", '"content": "ok"', '"content": "ok", "status": "failed"'),
        ("claude-code", '"content": "ok"', '"content": "ok", "status": "running"'),
        ("claude-code", '"ok"', '"Command running in background with ID: b1"'),
        ("codex", '"output": "ok"', '"output": "ok", "status": "incomplete"'),
        ("codex", '"ok"', r'"Chunk ID: 1\nWall time: 1 seconds\nProcess exited with code 1\n"'),
        ("codex", '"ok"', r'"Wall time: 9 seconds\nProcess running with session ID 4\n"'),
        ("codex", '"ok"', r'"Exit code: 2\nWall time: 1 seconds"'),
        ("codex", '"ok"', json.dumps('{"output":"x","metadata":{"exit_code":1}}')),
        ("gemini-cli", '"ok"', r'"Output: 1 failed\nExit Code: 1"'),
    ],
)
async def test_tests_that_failed_or_still_run_are_not_ok(start, agent, old, new):
    proxy, written = await start(RULES), "\n".join(map(json.dumps, TRANSCRIPTS[agent]))
    push = json.dumps(event(command="push"))
    assert await posted(proxy, f"{push}\0{written}".encode(), agent) == {}
    answer = await posted(proxy, f"{push}\0{written.replace(old, new)}".encode(), agent)
    assert "Test first" in denial(agent, answer)


async def test_the_command_imports_nothing_heavy(backend):
    await hook("claude", event(), "--url", backend.url, python=("-X", "importtime"))
    assert b"click" in hook.stderr
    for heavy in (b"asyncio", b"aiohttp", b"pydantic", b"msgspec", b"rich"):
        assert heavy not in hook.stderr


async def test_the_http_hook_always_answers_200_and_reads_only_its_agents_transcripts(
    start, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    (tmp_path / "projects").mkdir()
    proxy = await start(model.settings(), server="max_body_bytes = 1000")

    async def ask(**body):
        reply = await proxy.send("POST", "/v1/hooks/claude-code", **body)
        assert reply.status == 200
        return reply.json

    for name, is_read in (("projects/t.jsonl", True), ("projects/../t.jsonl", False)):
        assert (
            await ask(json=event(transcript=write_transcript(tmp_path / name, "claude-code"))) == {}
        )
        assert ("Ship it." in model.prompt()[1]) == is_read
    model.reply = lambda _: web.Response(status=500)
    for body in ({"data": "{"}, {"json": {}}, {"json": event()}):
        assert "could not be reviewed" in denial("claude-code", await ask(**body))
