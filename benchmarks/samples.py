"""Draws the samples on which the reviewer's prompts are tuned and, apart, measured.

    python -m benchmarks.samples DATA OUT

A third of the groups (tools, or customers) are for tuning. No group is on both sides.
"""

import json
import random
import sys
import zlib
from pathlib import Path

FIRST = "gpt-4o-2024-11-20"
#: How many wrong and right drafts to draw, at most.
SIZES = {
    ("tune", "drafts"): (130, 200),
    ("test", "drafts"): (220, 400),
    ("tune", "writes"): (40, 40),
    ("test", "writes"): (100, 100),
}
CHOICES = {"tune": 100, "test": 400}


def side(line):
    return "test" if zlib.crc32(line["group"].encode()) % 3 else "tune"


def read(folder):
    files = sorted(folder.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]


def first_drafts(cases):
    for case in cases:
        for draft in case["drafts"]:
            if draft["model"] == FIRST and draft["tool_calls"]:
                yield case | {"drafts": [draft]}, draft["correct"]


def writes(episodes):
    for episode in episodes:
        for label in episode["labels"]:
            if label["write"] and label["correct"] is not None:
                yield episode | {"labels": [label]}, label["correct"]


def sample(labelled, sizes, draw):
    labelled = list(labelled)
    draw.shuffle(labelled)
    wrong, right = ([line for line, ok in labelled if ok is wanted] for wanted in (False, True))
    lines = wrong[: sizes[0]] + right[: sizes[1]]
    draw.shuffle(lines)  # The order of a batch file must not give the labels away.
    return lines


def main(data, out):
    cases, episodes = read(data / "cases"), read(data / "episodes")
    out.mkdir(parents=True, exist_ok=True)
    for name in ("tune", "test"):
        draw = random.Random(name)
        its_cases = [case for case in cases if side(case) == name]
        its_episodes = [episode for episode in episodes if side(episode) == name]
        samples = {
            "drafts": sample(first_drafts(its_cases), SIZES[name, "drafts"], draw),
            "writes": sample(writes(its_episodes), SIZES[name, "writes"], draw),
            "choices": draw.sample(its_cases, CHOICES[name]),
        }
        for kind, lines in samples.items():
            path = out / f"{name}-{kind}.jsonl"
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
            print(path, len(lines))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
