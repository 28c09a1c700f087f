import os

from tests.api.conftest import connect, reviewer

__all__ = ["connect", "reviewer"]

# No framework may report on a test's run, whatever the developer's own shell says.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
