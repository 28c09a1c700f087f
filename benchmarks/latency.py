"""Simulates how much longer episodes take under review, from counted requests and tokens.

    python -m benchmarks.latency DATA

Every call goes through the real chain, and each request for the reviewer model is rendered and
measured, though not sent. The scorer is trained on other customers' episodes.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec

from benchmarks.scorer import configured, inspect
from reviewer_proxy.clients.completion import reply_body
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import Conversation, Transcript
from reviewer_proxy.engine.pipeline import open_pipelines
from reviewer_proxy.evaluate.datasets import read_cases
from reviewer_proxy.learn.scorer import train
from reviewer_proxy.prompting.bundle import SCORER, shipped_files
from reviewer_proxy.protocols.review_api import read_toolset, read_transcript
from reviewer_proxy.reviewers.scorer.weights import Weights

# The model of a provider, the same for the agent and the reviewer. No prefix is ever cached.
FIRST_TOKEN_SECONDS, READ_PER_SECOND, WRITTEN_PER_SECOND = 0.5, 10_000, 60
CHARACTERS_PER_TOKEN = 4
#: The mean length of a strong model's verdicts on these writes.
VERDICT_CHARACTERS = 420
APPROVAL = {"verdict": "approve", "risk": 0}


def seconds(read, written):
    busy = read / READ_PER_SECOND + written / WRITTEN_PER_SECOND
    return FIRST_TOKEN_SECONDS + busy / CHARACTERS_PER_TOKEN


class Meter:
    """Takes the place of a batch cache: it notes each request's size, and approves."""

    requests = True

    def __init__(self):
        self.sizes = []

    async def answer(self, body, read, ask):
        self.sizes.append(sum(len(message["content"]) for message in body["messages"]))
        return read(reply_body(APPROVAL))


async def simulate(config, episodes, totals):
    limiter = Meter()
    async with open_pipelines(config, cache=limiter) as pipelines:
        chain, tool_policies = pipelines.current.chain, pipelines.current.tool_policies
        for episode in episodes:
            tools = json.dumps(episode["tools"]).encode()
            messages = read_transcript(json.dumps(episode["messages"]).encode()).messages
            writes = {label["message"] for label in episode["labels"] if label["write"]}
            read = len(tools)
            for index, message in enumerate(messages):
                size = len(msgspec.json.encode(message))
                read += size
                if message.role != "assistant":
                    continue
                drafting = seconds(read - size, size)
                totals["unreviewed"] += drafting
                if not message.tool_calls:
                    continue
                draft = Draft(tuple(call.as_call() for call in message.tool_calls))
                before = Conversation(Transcript(messages[:index]))
                limiter.sizes, started = [], time.perf_counter()
                verdict = await chain.review(
                    draft, tool_policies.context(before, read_toolset(tools))
                )
                totals["review"] += time.perf_counter() - started
                pipeline = sum(seconds(each, VERDICT_CHARACTERS) for each in limiter.sizes)
                totals["review"] += pipeline
                totals["requests"] += len(limiter.sizes)
                totals["drafts"] += 1
                if index in writes:
                    assert limiter.sizes or verdict.rejects, "a write escaped the model"
                    totals["redraft"] += drafting + pipeline


async def main(data):
    files = sorted(data.glob("episodes/*.jsonl"))
    episodes = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    read_tools = {
        episode["messages"][label["message"]]["tool_calls"][label["call"]]["function"]["name"]
        for episode in episodes
        for label in episode["labels"]
        if not label["write"]
    }
    reads = [{"tool": name, "kind": "read"} for name in sorted(read_tools)]
    unseen = [each | {"reviewers": ["schema", "repeats", "grounding", "rules"]} for each in reads]
    reviewer = {"reviewer": {"model": "simulated"}}
    totals = {name: Counter() for name in ("every call", "writes only", "scorer on reads")}
    await simulate(Config(**reviewer), episodes, totals["every call"])
    await simulate(Config(**reviewer, review={"tools": unseen}), episodes, totals["writes only"])

    samples = await inspect(case for file in files for case in read_cases(file))
    groups = sorted({episode["group"] for episode in episodes})
    shipped = Weights.parse(shipped_files()[SCORER], SCORER)
    for held_out in (set(groups[::2]), set(groups[1::2])):
        weights, trials = train([s for s in samples if s.case.group not in held_out], shipped)
        print(*trials)
        with tempfile.TemporaryDirectory() as folder:
            scorer = {"approve_reads_up_to": 0.1}
            config = configured(weights, folder, scorer=scorer, review={"tools": reads}, **reviewer)
            theirs = [episode for episode in episodes if episode["group"] in held_out]
            await simulate(config, theirs, totals["scorer on reads"])

    for name, each in totals.items():
        ratio = 1 + each["review"] / each["unreviewed"]
        tenth = 0.1 * each["redraft"] / each["unreviewed"]
        print(
            f"{name}: {each['requests']} requests for {each['drafts']} drafts; {ratio:.3f} times, "
            f"and {tenth:.3f} more for each tenth of writes that is redrafted"
        )


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
