"""A plain install has none of the extras, and every part that needs none must work without them."""

import subprocess
import sys

SCRIPT = """
import importlib, pkgutil, sys
import reviewer_proxy

sys.modules.update(dict.fromkeys(
    "numpy scipy onnxruntime huggingface_hub tokenizers matplotlib psycopg dspy "
    "langchain langchain_core langgraph agents pydantic_ai".split()
))
for module in pkgutil.walk_packages(reviewer_proxy.__path__, "reviewer_proxy."):
    if "__main__" not in module.name and "migrations" not in module.name:
        try:
            importlib.import_module(module.name)
        except (ModuleNotFoundError, reviewer_proxy.SetupError):
            print(module.name.removeprefix("reviewer_proxy."))
"""
OPTIONAL = ("reviewers.scorer.", "integrations.", "learn.scorer", "learn.optimize", "evaluate.plot")


def test_only_the_optional_parts_need_the_extras():
    found = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    needy = found.stdout.split()
    assert "evaluate.plot" in needy
    assert [name for name in needy if not name.startswith(OPTIONAL)] == []
