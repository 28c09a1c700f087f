"""Starts the proxy and its peers as processes of their own."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.processes import free_port, start

MODULE = (sys.executable, "-m")
LITELLM_KEY = f"sk-{secrets.token_hex(24)}"


def start_module(module, *arguments):
    """One of ours that takes its port as its first argument."""
    port = free_port()
    return start(port, *MODULE, module, port, *arguments)


def run_command(*arguments, cwd):
    """Returns the CPU seconds and the peak MiB that a command of the proxy's took."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*MODULE, "reviewer_proxy", *map(str, arguments)], cwd=cwd, **quiet)
    _, status, used = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):  # 3: it waits for a batch's answers.
        raise SystemExit(f"{arguments} failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


@contextlib.contextmanager
def start_proxy(settings, admin_port=0):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        config.write_text(f"[server]\nport = {port}\nadmin_port = {admin_port}\n{settings}")
        with start(port, *MODULE, "reviewer_proxy", "serve", "--config", config) as server:
            yield server


@contextlib.contextmanager
def start_litellm(executable, upstream):
    """LiteLLM with its tool_permission guardrail, and nothing that would call home."""
    port = free_port()
    routes = {"chat": "openai/gpt-4o", "responses": "openai/gpt-4o"}
    routes["messages"] = "anthropic/claude-sonnet-4-5"
    models = [
        {
            "model_name": name,
            "litellm_params": {
                "model": model,
                "api_key": "none",
                "api_base": upstream + ("" if name == "messages" else "/v1"),
            },
        }
        for name, model in routes.items()
    ]
    guardrail = {"guardrail": "tool_permission", "mode": "post_call", "default_on": True}
    guardrail |= {"rules": [{"id": "refunds", "tool_name": "refund", "decision": "allow"}]}
    settings = {
        "model_list": models,
        "guardrails": [{"guardrail_name": "tools", "litellm_params": guardrail}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": LITELLM_KEY},
    }
    offline = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES")
    offline += ("AUTOROUTER_PRESETS",)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "litellm.yaml")
        config.write_text(json.dumps(settings))
        command = (executable, "--config", config, "--host", "127.0.0.1", "--port", port)
        with start(port, *command, **{f"LITELLM_LOCAL_{n}": "True" for n in offline}) as server:
            yield server


def start_fastmcp(python, upstream):
    port = free_port()
    script = Path(__file__).with_name("fastmcp_proxy.py")
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
    return start(port, python, script, port, upstream, **quiet)
