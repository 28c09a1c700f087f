"""Finds the tasks that recur, and ranks their runs."""

from collections import Counter
from typing import NamedTuple

from reviewer_proxy.evaluate.corpus import labelled_cases
from reviewer_proxy.evaluate.sampling import Best, shuffled
from reviewer_proxy.evaluate.traces import Trace
from reviewer_proxy.flows.watch import may_write
from reviewer_proxy.review.handling import Handlings

FEWEST_OWNERS = 3
_MOST_TASKS, _RUNS_OF_EACH_KIND = 20, 3
_MOST_FOLLOWED = 500


class Task(NamedTuple):
    """Runs are of one task when they lead up to the same tool."""

    tool: str
    #: Each list has one run for an owner at most.
    successes: list[Trace]
    failures: list[Trace]


class Tasks:
    """Keeps the best and the most telling runs of each task, however many go by."""

    def __init__(self, handlings: Handlings) -> None:
        self._handlings = handlings
        self._troubles: Counter[str] = Counter()
        self._runs: dict[str, tuple[Best[Trace], Best[Trace]]] = {}

    def add(self, trace: Trace) -> None:
        for tool in goals(trace, self._handlings):
            if tool not in self._runs and len(self._runs) < _MOST_FOLLOWED:
                self._runs[tool] = Best(_RUNS_OF_EACH_KIND), Best(_RUNS_OF_EACH_KIND)
            if tool not in self._runs:
                continue
            (successes, failures), faults = self._runs[tool], faults_of(trace, tool)
            if faults:
                self._troubles[tool] += 1
                # A person's word on a run tells most, and a short run shows its fault most plainly.
                rank = not trace.feedback, len(trace.steps) // 10, shuffled(trace.id)
                failures.offer(trace.owner, rank, trace)
            elif trace.passed is not False:
                stumbles = sum(step.outcome.state != "ok" for step in trace.steps)
                merit = not trace.passed, faults_of(trace), stumbles, len(trace.steps), trace.id
                successes.offer(trace.owner, merit, trace)

    def recurring(self) -> list[Task]:
        """Those with something to contrast, the most often troubled first."""
        tasks = (
            Task(tool, *(each.items() for each in self._runs[tool]))
            for tool in sorted(self._troubles, key=lambda tool: (-self._troubles[tool], tool))
        )
        return [
            task
            for task in tasks
            if len({trace.owner for trace in task.successes + task.failures}) >= FEWEST_OWNERS
        ][:_MOST_TASKS]


def goals(trace: Trace, handlings: Handlings) -> list[str]:
    """The tools by which a run changed something, or tried to; or else the last that it used."""
    reads = {
        c.name for case in trace.cases if case.kind == "read" for c in case.drafts[0].draft.calls
    }
    drafted = (call for each in trace.drafts for call in each.draft.calls)
    calls = [*(step.call for step in trace.steps), *drafted]
    writes = [
        call.name
        for call in calls
        if call.name not in reads
        and may_write(call, handlings.of(trace.backend, trace.catalogue, call))
    ]
    return list(dict.fromkeys(writes or [call.name for call in calls[-1:]]))


def faults_of(trace: Trace, tool: str | None = None) -> int:
    """Wrong drafts, overruled objections and refused calls: of this tool, or of any."""
    labelled = [each for case in labelled_cases(trace) for each in case.drafts]
    faulty = [
        c for each in labelled if each.overruled or not each.correct for c in each.draft.calls
    ]
    faulty += [step.call for step in trace.steps if step.outcome.is_refusal]
    unexplained = trace.passed is False and not labelled and not faulty
    return sum(tool in (None, call.name) for call in faulty) + unexplained
