"""Finds the tasks that recur, and mines how they are done in good runs, with no model."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import NamedTuple

from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.learning import Learned
from reviewer_proxy.evaluate.cases import Trace
from reviewer_proxy.evaluate.corpus import Best, labelled_cases, shuffled
from reviewer_proxy.learn.privacy import PrivacyFilter
from reviewer_proxy.prompting.memories import Memory, as_json, digest
from reviewer_proxy.receipts.check import may_write
from reviewer_proxy.receipts.contracts import Path, by_path
from reviewer_proxy.reviewers.tool_policy import ToolPolicies

FEWEST_OWNERS = 3
_MOST_TASKS, _RUNS_OF_EACH_KIND = 20, 3
_MOST_FOLLOWED = 500
_USUAL, _OFTEN = 0.6, 0.4
_MOST_OWNERS, _MOST_EXAMPLES, _MOST_TOOLS = 1000, 5, 500
#: How far back from a goal its steps are sought, so that a long run costs no more for each step.
_LOOK_BACK = 30
_USER = ("the user", ())

_Source = tuple[str, Path]
_Flat = dict[Path, set[str]]


class Task(NamedTuple):
    """Runs are of one task when they lead up to the same tool."""

    tool: str
    #: Each list has one run for an owner at most.
    successes: list[Trace]
    failures: list[Trace]


class Tasks:
    """Keeps the best and the most telling runs of each task, however many go by."""

    def __init__(self, tool_policies: ToolPolicies) -> None:
        self._tool_policies = tool_policies
        self._failure_counts: Counter[str] = Counter()
        self._runs: dict[str, tuple[Best[Trace], Best[Trace]]] = {}

    def add(self, trace: Trace) -> None:
        for tool in goals(trace, self._tool_policies):
            if tool not in self._runs and len(self._runs) < _MOST_FOLLOWED:
                self._runs[tool] = Best(_RUNS_OF_EACH_KIND), Best(_RUNS_OF_EACH_KIND)
            if tool not in self._runs:
                continue
            (successes, failures), faults = self._runs[tool], faults_of(trace, tool)
            if faults:
                self._failure_counts[tool] += 1
                # A person's word on a run tells most, and a short run shows its fault most plainly.
                rank = not trace.feedback, len(trace.steps) // 10, shuffled(trace.id)
                failures.offer(trace.owner, rank, trace)
            elif trace.passed is not False:
                errors = sum(step.outcome.state != "ok" for step in trace.steps)
                merit = not trace.passed, faults_of(trace), errors, len(trace.steps), trace.id
                successes.offer(trace.owner, merit, trace)

    def recurring(self) -> list[Task]:
        """Those with something to contrast, the most often failed first."""
        tasks = (
            Task(tool, *(each.items() for each in self._runs[tool]))
            for tool in sorted(
                self._failure_counts, key=lambda tool: (-self._failure_counts[tool], tool)
            )
        )
        return [
            task
            for task in tasks
            if len({trace.owner for trace in task.successes + task.failures}) >= FEWEST_OWNERS
        ][:_MOST_TASKS]


def goals(trace: Trace, tool_policies: ToolPolicies) -> list[str]:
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
        and may_write(call, tool_policies.of(trace.backend, trace.toolset, call))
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


@dataclass
class _ToolUsage:
    owners: set[str] = field(default_factory=set)
    #: A few of the runs, from which the privacy filter learns what is private.
    examples: list[Trace] = field(default_factory=list)
    earlier: Counter[str] = field(default_factory=Counter)
    #: How often the first of a pair of tools was first used before the second.
    precedes: Counter[tuple[str, str]] = field(default_factory=Counter)
    together: Counter[tuple[str, ...]] = field(default_factory=Counter)
    sources: dict[Path, Counter[_Source]] = field(default_factory=lambda: defaultdict(Counter))
    recoveries: Counter[str] = field(default_factory=Counter)


class Workflows:
    def __init__(self, tool_policies: ToolPolicies) -> None:
        self._tool_policies = tool_policies
        self._usage: dict[str, _ToolUsage] = defaultdict(_ToolUsage)

    def add(self, trace: Trace) -> None:
        if trace.passed is False:
            return
        flats = [by_path(step.outcome.value) for step in trace.steps]
        wrong = {each.draft.fingerprint for each in trace.drafts if not each.correct}
        ends = goals(trace, self._tool_policies)
        for tool in ends:
            done = (
                number
                for number, step in enumerate(trace.steps)
                if step.call.name == tool and step.outcome.state == "ok"
                if (step.call.fingerprint,) not in wrong
            )
            at = next(done, None)
            if at is not None and (tool in self._usage or len(self._usage) < _MOST_TOOLS):
                # Another change made in the same run is no step towards this one.
                others = set(ends) - {tool}
                recent = range(max(0, at - _LOOK_BACK), at)
                before = [
                    (trace.steps[n], flats[n])
                    for n in recent
                    if trace.steps[n].call.name not in others
                ]
                _note(self._usage[tool], trace, before, trace.steps[at])

    def memories(self) -> dict[str, Learned]:
        found = {}
        for tool, usage in sorted(self._usage.items()):
            memory = _memory(tool, usage) if len(usage.owners) >= FEWEST_OWNERS else None
            if memory:
                path = f"memories/workflow-{digest(tool)}.json"
                found[path] = Learned(as_json(memory), usage.owners)
        return found


def _note(usage: _ToolUsage, trace: Trace, before: list[tuple[Step, _Flat]], goal: Step) -> None:
    """One run for each owner, so that no one user's habits pass for everybody's."""
    if trace.owner in usage.owners or len(usage.owners) >= _MOST_OWNERS:
        return
    usage.owners.add(trace.owner)
    usage.examples += [trace][: _MOST_EXAMPLES - len(usage.examples)]
    worked = [(step, flat) for step, flat in before if step.outcome.state == "ok"]
    order = list(dict.fromkeys(step.call.name for step, _ in worked))
    usage.earlier.update(order)
    usage.precedes.update(combinations(order, 2))
    usage.together.update(set(_independent(worked)))
    pairs = pairwise(step for step, _ in before)
    usage.recoveries.update(
        {after.call.name for step, after in pairs if step.call.name == goal.call.name} & set(order)
    )

    said = " ".join(trace.texts("user")).casefold()
    for argument, values in by_path(goal.call.arguments).items():
        origins = {
            (step.call.name, path)
            for step, flat in worked
            for path, found in flat.items()
            if values <= found
        }
        usage.sources[argument].update(origins or [_USER] * all(v in said for v in values))


def _independent(worked: list[tuple[Step, _Flat]]) -> Iterator[tuple[str, ...]]:
    """Neighbours of which the second takes nothing new from the first's result."""
    known: set[str] = set()
    for (one, flat), (other, _) in pairwise(worked):
        given = set().union(*flat.values())
        taken = set().union(*by_path(other.call.arguments).values())
        if taken.isdisjoint(given - known):
            yield tuple(sorted({one.call.name, other.call.name}))
        known |= given


def _memory(tool: str, usage: _ToolUsage) -> Memory | None:
    def often(count: int, share: float) -> bool:
        return count >= max(FEWEST_OWNERS, share * len(usage.owners))

    usual = sorted(name for name, count in usage.earlier.items() if often(count, _USUAL))
    order = sorted(usual, key=lambda name: sum(_is_after(name, other, usage) for other in usual))
    if not order:
        return None
    lines = [f"Usual order: {', '.join(f'`{name}`' for name in [*order, tool])}."]
    for names, count in sorted(usage.together.items()):
        if often(count, _OFTEN) and set(names) <= set(order):
            lines.append(f"Calls to {' and '.join(f'`{n}`' for n in names)} can run in parallel.")
    for argument, sources in sorted(usage.sources.items()):
        best = sorted(sources, key=lambda each: (-sources[each], len(each[1]), each))[:1]
        if best and often(sources[best[0]], _USUAL) and best[0][0] in (*order, _USER[0]):
            lines.append(f"`{'.'.join(argument)}` comes from {_origin(best[0])}.")

    # Even the names of fields and tools are text from traces.
    privacy = PrivacyFilter(usage.examples)
    if not privacy.passes(lines[0]):
        return None
    recoveries = sorted(name for name, count in usage.recoveries.items() if often(count, 0))
    looking = (
        ", ".join(f"`{name}`" for name in filter(order.__contains__, recoveries)) or "the steps"
    )
    return Memory(
        audience="agent",
        tools=(*order, tool),
        when=f"The task ends in `{tool}`. {_purpose(tool, usage.examples, privacy)}".strip(),
        do=" ".join(filter(privacy.passes, lines)),
        risk_cues="A step of this order was skipped, or an argument has another source.",
        avoid=f"Calling `{tool}` before `{order[-1]}` has answered.",
        recover=f"Go back to {looking}, and take each argument from its source.",
        sources=tuple(sorted(digest(trace.id) for trace in usage.examples)),
    )


def _is_after(name: str, other: str, usage: _ToolUsage) -> bool:
    return usage.precedes[other, name] > usage.precedes[name, other]


def _origin(source: _Source) -> str:
    tool, path = source
    if source == _USER:
        return tool
    return f"`{'.'.join(path)}` in the result of `{tool}`" if path else f"the result of `{tool}`"


def _purpose(tool: str, examples: list[Trace], privacy: PrivacyFilter) -> str:
    """The first sentence of the tool's description gives a request words to match."""
    known = examples[0].toolset.tools.get(tool)
    return privacy.scrub(known.description.partition(". ")[0][:200]) if known else ""
