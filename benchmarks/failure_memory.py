"""Does a small model repeat a failed call less if it is described, and recover if told how?

    pip install torch transformers
    python -m benchmarks.failure_memory DATA

Each real failure in the episodes is rendered as a model proxy would send it on, in each of the
conditions below. The model is made to begin a call, and its likelihoods are read, not sampled.
"""

import json
import os
import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, quantiles

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from reviewer_proxy.evaluate.datasets import read_traces
from reviewer_proxy.learn.contracts import mine
from reviewer_proxy.protocols.llm.chat import ChatExchange
from reviewer_proxy.protocols.llm.notes import Note
from reviewer_proxy.protocols.review_api import read_toolset, read_transcript
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.receipts.text import account_of_failure, failure_receipt, tried

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAILURES, EARLIER_MESSAGES, LONGEST_MESSAGE = 150, 4, 300
# This model has no chat template for tools, so calls are written in a common tagged form.
CALL = '<tool_call>{"name": "'
CONTRASTS = [
    ("described", "verbatim"),
    ("described + list", "verbatim + list"),
    ("verbatim + list", "verbatim"),
    ("described + list", "described"),
    ("described + list", "no receipt"),
    ("erased", "described"),
]


def failures(path):
    """Each distinct refused call that stood alone in its turn, with its recovery tools."""
    traces, seen = list(read_traces(path)), set()
    episodes = [json.loads(line) for line in path.read_text().splitlines()]
    for group in sorted({episode["group"] for episode in episodes}):
        monitor = Monitor([], mine(trace for trace in traces if trace.group != group))
        for episode in (each for each in episodes if each["group"] == group):
            toolset = read_toolset(json.dumps(episode["tools"]).encode())
            for at, message in enumerate(episode["messages"][:-1]):
                turn = episode["messages"][at : at + 2]
                steps = read_transcript(json.dumps(turn).encode()).steps
                if len(message.get("tool_calls") or ()) != 1 or not steps:
                    continue
                call, outcome = steps[0].call, steps[0].outcome
                if outcome.is_refusal and call.fingerprint not in seen:
                    seen.add(call.fingerprint)
                    tools = monitor.receipt("", call, outcome, (toolset, toolset)).tools
                    if tools:
                        yield group, toolset, episode["messages"][1:at], turn, steps[0], tools


def conditions(turn, step, tools):
    """The messages that stand for the failed turn, by the product's own renderer."""

    def rendered(note):
        exchange = ChatExchange(json.dumps({"messages": turn}).encode())
        exchange.annotate({-1: note})
        return json.loads(exchange.body)["messages"]

    found = {"no receipt": turn, "erased": []}
    for suffix, named in (("", ()), (" + list", tools)):
        receipt = failure_receipt(step.call, step.outcome, named)
        account = account_of_failure(step.call, step.outcome.text, receipt)
        found["verbatim" + suffix] = rendered(Note(receipt.text))
        found["described" + suffix] = rendered(Note(receipt.text, tried(step.call), account))
    return found


def written(function):
    arguments = json.dumps(json.loads(function["arguments"]))
    return f'{function["name"]}", "arguments": {arguments}}}'


def chat(messages, longest=None):
    turns = []
    for message in messages:
        text = (message.get("content") or "")[:longest]
        for call in message.get("tool_calls") or ():
            text += f"{CALL}{written(call['function'])}</tool_call>"
        role = "user" if message["role"] == "tool" else message["role"]
        text = f"<tool_response>{text}</tool_response>" if message["role"] == "tool" else text
        turns.append(f"<|im_start|>{role}\n{text}<|im_end|>\n")
    return "".join(turns)


def opening(toolset, earlier):
    tools = (f"{t.name}({', '.join(t.parameters.properties)})" for t in toolset.tools.values())
    brief = f'You serve a customer. Call a tool as {CALL}NAME", "arguments": {{...}}}}</tool_call>.'
    system = {"role": "system", "content": "\n".join([brief, "Tools:", *tools])}
    return chat([system]) + chat(earlier[-EARLIER_MESSAGES:], LONGEST_MESSAGE)


class Likelihoods:
    def __init__(self):
        self._tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self._model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def read(self, text):
        self._cache = self._model(torch.tensor([self._ids(text)]), logits_to_keep=1).past_key_values

    def of(self, between, endings):
        """Each ending's chance after what was read and `between`. One pass serves them all."""
        past, ids = self._cache.get_seq_length(), self._ids(between)
        shared, branches = len(ids), [0] * len(ids)
        positions, before = list(range(shared)), []
        for number, ending in enumerate(map(self._ids, endings), 1):
            before += [shared - 1, *range(len(ids), len(ids) + len(ending) - 1)]
            ids, branches = ids + ending, branches + [number] * len(ending)
            positions += range(shared, shared + len(ending))
        branch = torch.tensor(branches)
        sees = ((branch[:, None] == branch) | (branch == 0)).tril()
        logits = self._model(
            torch.tensor([ids]),
            attention_mask=torch.cat([sees.new_ones(len(ids), past), sees], 1)[None, None],
            position_ids=past + torch.tensor([positions]),
            cache=self._cache,
            logits_to_keep=torch.tensor(before),
        ).logits[0]
        self._cache.crop(-len(ids))
        each = logits.log_softmax(-1)[range(len(before)), ids[shared:]]
        return torch.zeros(len(endings)).index_add(0, branch[shared:] - 1, each).exp().tolist()

    def _ids(self, text):
        return self._tokenizer(text, add_special_tokens=False).input_ids


def interval(rows, value):
    """The mean, and its 95% range over resampled customers."""
    groups = defaultdict(list)
    for group, row in rows:
        groups[group].append(value(row))
    draw, lists = random.Random(0), list(groups.values())
    means = [fmean(x for g in draw.choices(lists, k=len(lists)) for x in g) for _ in range(2000)]
    low, *_, high = quantiles(means, n=40)
    return f"{fmean(value(row) for _, row in rows):6.3f} ({low:6.3f} to {high:6.3f})"


@torch.inference_mode()
def main(data):
    found = [each for path in sorted(data.glob("episodes/*.jsonl")) for each in failures(path)]
    model, rows = Likelihoods(), []
    for group, toolset, earlier, turn, step, tools in random.Random(0).sample(
        found, min(FAILURES, len(found))
    ):
        model.read(opening(toolset, earlier))
        endings = [written(turn[0]["tool_calls"][0]["function"])]
        endings += [f'{name}",' for name in toolset.tools]
        row = {}
        for name, messages in conditions(turn, step, tools).items():
            repeat, *names = model.of(f"{chat(messages)}<|im_start|>assistant\n{CALL}", endings)
            chances = dict(zip(toolset.tools, names, strict=True))
            row[name] = repeat, chances[step.call.name], sum(chances[each] for each in tools)
        rows.append((group, row))
        print(".", end="", file=sys.stderr, flush=True)

    print(f"\n{len(rows)} of {len(found)} failures, from {len({g for g, _ in rows})} customers")
    print(f"{'':<38}{'the same call':<28}{'the same tool':<28}a recovery tool")
    for name in rows[0][1]:
        cells = (interval(rows, lambda row, a=name, n=n: row[a][n]) for n in range(3))
        print(f"{name:<38}", *cells, sep="  ")
    for one, other in CONTRASTS:
        cells = (
            interval(rows, lambda row, a=one, b=other, n=n: row[a][n] - row[b][n]) for n in range(3)
        )
        print(f"{one + ', less ' + other:<38}", *cells, sep="  ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
