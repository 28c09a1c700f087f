"""Runs the Python examples of the manual's pages, as they are written."""

import asyncio
import contextlib
import io
import re
from pathlib import Path

import pytest

from tests.integrations import frameworks

PAGES = Path(__file__).parents[2] / "docs/integrate"
PYTHON, FRAMEWORKS = ((PAGES / name).read_text() for name in ("python.md", "frameworks.md"))
MODELS = {
    "LangChain": frameworks.langchain_model,
    "LangGraph": frameworks.langchain_model,
    "OpenAI Agents SDK": frameworks.openai_agents_model,
    "Pydantic AI": frameworks.pydantic_ai_model,
}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run(code, **names):
    """Returns what it printed."""
    printed = io.StringIO()
    exec(code, names | {"print": lambda *values: print(*values, file=printed)})
    with contextlib.suppress(RuntimeError):  # A framework's `run_sync` leaves its loop open.
        asyncio.get_event_loop().close()
    return printed.getvalue()


@pytest.mark.parametrize("number", range(len(blocks(PYTHON, "python"))))
async def test_the_python_page(number, start, tmp_path, monkeypatch):
    [config] = blocks(PYTHON, "toml")
    proxy = await start(config, store_at=f"sqlite:///{tmp_path}/proxy.db")
    monkeypatch.chdir(tmp_path)
    Path("config.toml").write_text(config)
    code = blocks(PYTHON, "python")[number].replace("http://127.0.0.1:8400", proxy.url)
    shown = re.escape(blocks(PYTHON, "text")[number]).replace(r"\.\.\.", ".*")
    assert re.fullmatch(shown, await asyncio.to_thread(run, code))


@pytest.mark.parametrize("heading", MODELS)
async def test_the_frameworks_page(heading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.toml").write_text(blocks(FRAMEWORKS, "toml")[0])
    shared = blocks(FRAMEWORKS, "python")[0].replace("    return", "    print(amount)\n    return")
    example = blocks(FRAMEWORKS.partition(f"## {heading}\n")[2], "python")[0]
    script = [[("refund", {"order_id": "A1001", "amount": amount})] for amount in (900, 40)]
    assert await asyncio.to_thread(run, shared + example, model=MODELS[heading](script)) == "40\n"
