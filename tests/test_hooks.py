import asyncio
import json
import sys

import pytest
from aiohttp import web

from benchmarks.processes import free_port

RULES = """
[[rules]]
tool = "shell"
deny_if = 'args.command.contains("rm -rf")'
message = "Nothing recursive."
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
    out, hook.stderr = await process.communicate(json.dumps(given).encode())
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
