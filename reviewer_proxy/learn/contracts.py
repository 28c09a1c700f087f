"""`learn contracts`: mines contracts from clean results, and recoveries from failures."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.learning import Learned
from reviewer_proxy.evaluate.cases import Trace
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.shapes import Seen, result_schema
from reviewer_proxy.learn.trials import is_clean
from reviewer_proxy.prompting.bundle import CONTRACTS
from reviewer_proxy.prompting.memories import as_json
from reviewer_proxy.receipts.contracts import (
    ANY_FAILURE,
    Echo,
    Mined,
    Path,
    by_path,
    echoes,
    failure_kind,
    parse_mined,
)

#: Of each tool's results: how many are kept to learn from, and how much text.
_MOST_RESULTS, _MOST_CHARACTERS = 2000, 8 * 2**20
_FEWEST_ECHOED = 3
_STEPS_TO_RECOVER = 3
_FEWEST_RECOVERED, _LEAST_SHARE = 2, 0.2


class _Clean(NamedTuple):
    step: Step
    group: str


class _Results:
    """An even sample of one tool's distinct results, in bounded memory."""

    def __init__(self) -> None:
        self._kept: dict[int, _Clean] = {}
        self._characters = 0
        self._ceiling = 2**32

    def add(self, step: Step, group: str) -> None:
        text = step.outcome.text or ""
        key = zlib.crc32(step.call.shown + f"{group} {text}".encode())
        if key < self._ceiling and key not in self._kept:
            self._kept[key] = _Clean(step, group)
            self._characters += len(text)
        while len(self._kept) > _MOST_RESULTS or self._characters > _MOST_CHARACTERS:
            self._ceiling = self._ceiling * 3 // 4
            self._kept = {key: each for key, each in self._kept.items() if key < self._ceiling}
            self._characters = sum(len(e.step.outcome.text or "") for e in self._kept.values())

    def halves(self) -> list[list[_Clean]]:
        """No group is in both, so that what one suggests the other can test."""
        groups = sorted({each.group for each in self._kept.values()})
        first = set(groups[::2])
        return [
            [e for e in self._kept.values() if (e.group in first) is side] for side in (True, False)
        ]


async def learn_contracts(ctx: LearnerContext) -> None:
    users: dict[str, set[str]] = defaultdict(set)

    def noted(trace: Trace) -> Trace:
        for step in trace.steps:
            users[_key_of(trace, step)].add(trace.owner)
        return trace

    if not (mined := mine(map(noted, ctx.traces()))):
        return ctx.say("contracts: too few traces; a tool needs results from four users.")
    ctx.say(f"Mined contracts for {', '.join(mined)}.")
    kept = parse_mined(ctx.current.bundle.files.get(CONTRACTS, "{}"), CONTRACTS)
    owners = {owner for tool in mined for owner in users[tool]}
    if learned := ctx.current.bundle.learned.get(CONTRACTS):
        owners |= ctx.gate.repository.owners(learned)
    changes = {CONTRACTS: Learned(as_json(kept | mined), owners)}
    await ctx.propose("contracts", changes, ctx.trial_of_contracts())
    return None


def mine(traces: Iterable[Trace]) -> dict[str, Mined]:
    results: dict[str, _Results] = defaultdict(_Results)
    #: By tool and kind of failure: the groups in which each other tool led to a recovery.
    recovered: dict[str, dict[str, dict[str, set[str]]]] = defaultdict(lambda: defaultdict(dict))
    for trace in traces:
        for number, step in enumerate(trace.steps):
            tool = _key_of(trace, step)
            if is_clean(step):
                results[tool].add(step, trace.owner)
            elif step.outcome.is_refusal or step.outcome.receipt:
                for helper in _recovering_tools(trace, number):
                    for kind in (failure_kind(step.outcome), ANY_FAILURE):
                        recovered[tool][kind].setdefault(helper, set()).add(trace.owner)

    mined = {}
    for tool in sorted(results.keys() | recovered.keys()):
        halves = results[tool].halves()
        values = [[Seen(each.step.outcome.value, each.group) for each in half] for half in halves]
        recoveries = {kind: best for kind, by in recovered[tool].items() if (best := _usual(by))}
        mined[tool] = Mined(result_schema(values), _echoes(halves), recoveries)
    return {tool: each for tool, each in mined.items() if each != Mined()}


def _key_of(trace: Trace, step: Step) -> str:
    return f"{trace.backend}/{step.call.name}" if trace.backend else step.call.name


def _recovering_tools(trace: Trace, failed: int) -> Iterator[str]:
    """The other tools that worked soon after, in a trace that ended well."""
    tool, later = trace.steps[failed].call.name, trace.steps[failed + 1 :]
    if trace.passed is None:
        ended_well = any(step.call.name == tool and is_clean(step) for step in later)
    else:
        ended_well = trace.passed
    for step in later[:_STEPS_TO_RECOVER] if ended_well else ():
        if is_clean(step):
            if step.call.name != tool:
                yield step.call.name
            return


def _usual(groups_by_tool: dict[str, set[str]]) -> list[str]:
    counts = Counter({tool: len(groups) for tool, groups in sorted(groups_by_tool.items())})
    fewest = max(_FEWEST_RECOVERED, _LEAST_SHARE * counts.total())
    return [tool for tool, count in counts.most_common() if count >= fewest]


def _echoes(halves: Sequence[Sequence[_Clean]]) -> list[Echo]:
    one, other = map(_echoes_in, halves)
    both = one & other
    return sorted(e for e in both if e.every or Echo(e.argument, e.path, every=True) not in both)


def _echoes_in(half: Sequence[_Clean]) -> set[Echo]:
    """Those that never failed, and held for enough different values not to be chance."""
    held: dict[Echo, set[frozenset[str]]] = defaultdict(set)
    groups: dict[Echo, set[str]] = defaultdict(set)
    broken: dict[tuple[Path, bool], set[Path]] = defaultdict(set)
    for step, group in half:
        found = by_path(step.outcome.value)
        for argument, given in by_path(step.call.arguments).items():
            for every in (True, False):
                for path in found.keys() - broken[argument, every]:
                    echo = Echo(argument, path, every)
                    if echoes(given, found[path], every=every):
                        held[echo].add(frozenset(given))
                        groups[echo].add(group)
                    else:
                        broken[argument, every].add(path)
    return {
        echo
        for echo, values in held.items()
        if len(values) > 1
        and len(groups[echo]) >= _FEWEST_ECHOED
        and echo.path not in broken[echo.argument, echo.every]
    }
