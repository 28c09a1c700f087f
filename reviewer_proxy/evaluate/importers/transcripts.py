"""Chat transcripts. Case and episode files are transcripts with labels."""

from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.evaluate.datasets import FACTS
from reviewer_proxy.evaluate.importers.lines import line_of
from reviewer_proxy.evaluate.importers.messages import read_messages, read_system, read_tools
from reviewer_proxy.wire.models.exchange import Json


def read_transcript(record: Json) -> Json:
    messages = read_system(record.get("system")) + read_messages(record["messages"])
    if record.get("labels") and len(messages) != len(record["messages"]):
        raise BadInput("`labels` count messages, so these must be in Chat Completions form")
    tools = record.get("tools", record.get("functions"))
    facts = {name: record.get(name) for name in FACTS}
    return line_of(messages, None if tools is None else read_tools(tools), **facts)
