"""What the package does to a program that imports it: nothing."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import reviewer_proxy
from tests.api.rules import RULES

WATCHED = """
import asyncio, gc, logging, os, signal, sys, threading, warnings
import structlog

def state():
    return {
        "logging": (logging.root.level, logging.root.handlers[:], logging.getLoggerClass()),
        "structlog": structlog.is_configured(),
        "signals": [signal.getsignal(each) for each in signal.valid_signals()],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks[:]),
        "loop policy": type(asyncio.get_event_loop_policy()),
        "environment": dict(os.environ),
        "hooks": (sys.excepthook, threading.excepthook, warnings.showwarning, sys.stdout),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), sys.path[:]),
    }

def check(when):
    changed = [name for name, value in state().items() if value != before[name]]
    assert not changed, (when, changed)
    for name in ("cel", "cel.cli"):  # A module made by hand has no spec.
        assert name not in sys.modules or sys.modules[name].__spec__, (when, name)

before = state()
import reviewer_proxy
from reviewer_proxy import *
check("imported")
with SyncEngine.open("config.toml") as engine:
    calls = [{"name": "refund", "arguments": {"order_id": "A1", "amount": 900}}]
    assert engine.review(calls, session="s").decision == "deny"
    assert engine.guard(name="look")(lambda: 7)() == 7
    check("open")
check("closed")
"""
NEVER_CLOSED = """
import asyncio, os, sys, reviewer_proxy
client = reviewer_proxy.Client(sys.argv[1])
look = client.guard(name="look")(lambda: 7)
for _ in range(2):
    assert asyncio.run(client.review([{"name": "look"}]))
if not (child := os.fork()):
    os._exit(look())
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == look()
"""


def run(code, *arguments, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(Path(reviewer_proxy.__file__).parents[1])}
    # Later versions of Python warn of every fork in a process with threads.
    command = [sys.executable, "-W", "ignore:This process", "-c", code, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, timeout=100)
    return done.returncode, (done.stdout + done.stderr).decode()


def test_importing_the_package_loads_nothing_else():
    code = "import sys, reviewer_proxy; print([m for m in sys.modules if 'reviewer_proxy.' in m])"
    assert run(code) == (0, "[]\n")


async def test_an_engine_patches_nothing_and_prints_nothing(tmp_path, model):
    (tmp_path / "config.toml").write_text(RULES + model.settings())
    assert await asyncio.to_thread(run, WATCHED, cwd=tmp_path) == (0, "")


def test_a_crash_is_logged_with_its_frames_and_without_its_message():
    code = """
from reviewer_proxy.core.log import get_logger
def my_reviewer(): raise KeyError("VISIBLE".lower())
try: my_reviewer()
except KeyError: get_logger().exception("a reviewer raised an exception")
"""
    _, log = run(code)
    assert ("in my_reviewer" in log, "KeyError" in log, "visible" in log) == (True, True, False)


async def test_a_client_needs_no_closing_and_outlives_loops_and_forks(start):
    assert await asyncio.to_thread(run, NEVER_CLOSED, (await start()).url) == (0, "")


def test_type_checkers_see_every_export():
    source = Path(reviewer_proxy.__file__).read_text()
    for name in reviewer_proxy.__all__:
        assert f"{getattr(reviewer_proxy, name).__module__} import {name} as {name}\n" in source
