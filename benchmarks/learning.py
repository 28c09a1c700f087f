"""Times retrieval over 10,000 memories, and the offline commands on ten times the traces.

python -m benchmarks.learning
"""

import json
import random
import statistics
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from spellchecker import SpellChecker

from benchmarks.processes import run_command
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Conversation, Message, Transcript
from reviewer_proxy.prompting.memories import Lesson, Library

MEMORIES, TURNS_PER_TRACE = 10_000, 4
WORDS, COUNTS = zip(*SpellChecker().word_frequency.dictionary.most_common(20_000), strict=True)
WEIGHTS = list(accumulate(COUNTS))
draw = random.Random(0)


def prose(words):
    return " ".join(draw.choices(WORDS, cum_weights=WEIGHTS, k=words))


def time_retrieval():
    """All the memories are about one tool, which is the worst case."""
    lessons = (Lesson(str(n), "reviewer", "", ("refund",), prose(100)) for n in range(MEMORIES))
    library, calls = Library(lessons, 2000), [Call.of("refund", {})]
    for words in (15, 300):
        times = []
        for _ in range(500):
            conversation = Conversation(Transcript([Message("user", prose(words))]))
            started = time.perf_counter()
            library.for_reviewer(calls, conversation, "someone")
            times.append(1000 * (time.perf_counter() - started))
        median, worst = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"retrieval, {words} words: median {median:.2f} ms, 99% {worst:.2f} ms")


def trace(number):
    user, order, card = f"user_{number}", f"A{number:07}", f"card_{draw.randrange(10**6)}"
    steps = [
        ("find_user", {"email": f"{user}@mail.test"}, user),
        ("get_user", {"user_id": user}, {"orders": [order], "cards": [card]}),
        ("get_order", {"order_id": order}, {"order_id": order, "total": 20, "note": prose(60)}),
        ("refund", {"order_id": order, "card": card}, {"status": "refunded"}),
    ]
    messages = [{"role": "user", "content": f"I am {user}@mail.test. {prose(30)}"}]
    for position, (name, arguments, result) in enumerate(steps):
        made = {"id": str(position), "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": json.dumps(result)})
    tools = [{"name": name, "description": f"Does {name}."} for name, *_ in steps]
    labels = [{"message": 7, "call": 0, "correct": number % 5 > 0, "write": True}]
    return {"group": user, "passed": number % 5 > 0, "labels": labels} | {
        "messages": messages,
        "tools": tools,
    }


def time_commands(turns):
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "traces.jsonl").open("w") as file:
            file.writelines(f"{json.dumps(trace(n))}\n" for n in range(turns // TURNS_PER_TRACE))
        Path(folder, "model.toml").write_text('[reviewer]\nmodel = "m"')
        with_model = ("--config", "model.toml", "--batch", "batch")
        for command in (
            ("import", "traces.jsonl"),
            ("eval", "traces.jsonl"),
            ("learn", "memories"),
            ("learn", "contracts"),
            ("learn", "skills", *with_model),
            ("optimize", *with_model),
        ):
            seconds, peak = run_command(*command, cwd=folder)
            print(f"{turns} turns, {' '.join(command[:2])}: {seconds:.1f} s of CPU, {peak:.0f} MiB")


if __name__ == "__main__":
    for count in (10_000, 100_000):
        time_commands(count)
    time_retrieval()
