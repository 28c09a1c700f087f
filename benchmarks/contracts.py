"""Injects faults into the episodes' results, with contracts mined from other customers.

python -m benchmarks.contracts DATA
"""

import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.faults import KNOWN
from benchmarks.later_faults import LATER
from benchmarks.unseen_faults import UNSEEN
from reviewer_proxy.core.metrics import Tally, quality_metrics
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.evaluate.datasets import read_traces
from reviewer_proxy.learn.contracts import mine
from reviewer_proxy.receipts.monitor import Monitor

FOLDS = 5
SETS = {"kinds that the miner was tuned on": KNOWN | LATER, "kinds that it never saw": UNSEEN}


def held_out(path):
    """Each result that came back clean, with a monitor that never saw its customer."""
    traces = list(read_traces(path))
    groups = sorted({trace.group for trace in traces})
    for fold in range(FOLDS):
        theirs = set(groups[fold::FOLDS])
        monitor = Monitor([], mine(trace for trace in traces if trace.group not in theirs))
        for trace in traces:
            for step in trace.steps if trace.group in theirs else ():
                if step.outcome.state == "ok":
                    yield trace.group, step, monitor


def receipt(monitor, call, text):
    return monitor.receipt("", call, Outcome.of_message(text, False), (NO_TOOLSET, NO_TOOLSET))


def show(name, rows):
    rate = quality_metrics(
        Tally(False, hit, False, None, group=group) for group, hit in rows
    ).catch_rate
    print(f"{name:<42}{rate.value:>8.2%}  {rate.low:.1%} to {rate.high:.1%}  {rate.hits}/{rate.of}")


def main(data):
    draw, clean, complaints = random.Random(0), [], Counter()
    injected = {name: defaultdict(list) for name in SETS}
    for path in sorted(data.glob("episodes/*.jsonl")):
        results = list(held_out(path))
        by_tool = defaultdict(list)
        for _, step, _ in results:
            by_tool[step.call.name].append(step.outcome.value)
        for group, step, monitor in results:
            call, outcome = step.call, step.outcome
            clean.append((group, bool(found := receipt(monitor, call, outcome.text))))
            if found:
                complaints[found.text.partition(". ")[0]] += 1
                continue  # Any fault would seem to be detected.
            for name, faults in SETS.items():
                for kind, fault in faults.items():
                    text = fault(outcome.value, draw, by_tool[call.name])
                    if text is not None and Outcome("ok", text=text).value != outcome.value:
                        injected[name][kind].append((group, bool(receipt(monitor, call, text))))

    show("receipts on clean results", clean)
    print(*(f"  {count} {text}" for text, count in complaints.most_common(10)), sep="\n")
    for name, kinds in injected.items():
        show(f"\n{name}", [row for rows in kinds.values() for row in rows])
        for kind, rows in kinds.items():
            show(f"  {kind}", rows)
    everything = [row for kinds in injected.values() for rows in kinds.values() for row in rows]
    show("\nall faults", everything)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
