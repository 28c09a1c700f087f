"""`learn memories`: proposes new memories, and retires those that do harm."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import msgspec

from reviewer_proxy.domain.learning import Learned
from reviewer_proxy.evaluate.sampling import Best, shuffled
from reviewer_proxy.evaluate.traces import Trace
from reviewer_proxy.knowledge.lessons import Memory, as_json, memories_by_path
from reviewer_proxy.learn.contrast import memories_of_task, memories_of_user
from reviewer_proxy.learn.tasks import Tasks
from reviewer_proxy.learn.workflows import Workflows
from reviewer_proxy.learn.workshop import Workshop

_MOST_USERS, _RUNS_PER_USER = 200, 4
_FEWEST_HARMS = 3
#: Two memories that share this much of their words say the same thing.
_ALIKE = 0.6

_Changes = dict[str, Learned | None]


async def learn_memories(shop: Workshop) -> None:
    tasks, workflows = Tasks(shop.current.handlings), Workflows(shop.current.handlings)
    count = 0
    for trace in shop.traces():
        count += 1
        tasks.add(trace)
        workflows.add(trace)
    mined = workflows.memories()
    shop.say(f"{count} traces to learn from; {len(mined)} workflows mined.")

    taught = []
    if shop.teacher:
        lessons = await shop.each(tasks.recurring(), partial(memories_of_task, shop), "Contrasting")
        lessons += await shop.each(_corrected(shop), partial(memories_of_user, shop), "Users")
        taught = [each for some in lessons for each in some]
    else:
        shop.say("The config has no [teacher] or [reviewer], so only workflows are learned.")
    if shop.is_waiting:
        return

    kept = memories_by_path(shop.current.bundle.learned)
    proposals: dict[str, _Changes] = defaultdict(dict, agent=dict(_new_workflows(mined, kept)))
    for memory, learned in taught:
        if not any(_are_alike(memory, other) for other in kept.values()):
            kept[memory.path] = memory
            proposals[_reach(memory)][memory.path] = learned
    for memory, path, change in _recounted(shop):
        if change is None or proposals[_reach(memory)]:
            proposals[_reach(memory)].setdefault(path, change)

    if not any(proposals.values()):
        shop.say("memories: nothing new to propose.")
    for reach in ("users", "agent", "reviewer"):
        if changes := proposals[reach]:
            users = {
                o for each in changes.values() if each and reach == "users" for o in each.owners
            }
            trial = shop.trial_of_lessons("reviewer" if reach == "reviewer" else "agent", users)
            await shop.propose(f"memories for {reach}", changes, trial)


def _reach(memory: Memory) -> str:
    return "users" if memory.user else memory.audience


def _corrected(shop: Workshop) -> list[list[Trace]]:
    """For each user who has corrected the agent, the runs that say so."""
    runs: dict[str, Best[Trace]] = {}
    for trace in shop.corrected_traces():
        if trace.owner in runs or len(runs) < _MOST_USERS:
            kept = runs.setdefault(trace.owner, Best(_RUNS_PER_USER))
            kept.offer(trace.id, (shuffled(trace.id),), trace)
    return [runs[user].items() for user in sorted(runs)]


def _new_workflows(
    mined: dict[str, Learned], kept: dict[str, Memory]
) -> Iterator[tuple[str, Learned]]:
    for path, learned in mined.items():
        if (
            path not in kept
            or kept[path].text != msgspec.json.decode(learned.text, type=Memory).text
        ):
            yield path, learned


def _recounted(shop: Workshop) -> Iterator[tuple[Memory, str, Learned | None]]:
    """Each memory whose counts have moved: as it now stands, or None to retire it."""
    shelf, credits = shop.gate.shelf, defaultdict(lambda: [0, 0], shop.live_credits())
    for attempt in shelf.attempts():
        for lesson, counts in attempt.comparison.credits.items() if attempt.comparison else ():
            credits[lesson] = [a + b for a, b in zip(credits[lesson], counts, strict=True)]
    files = shop.current.bundle.learned
    for path, memory in memories_by_path(files).items():
        helpful, harmful = credits[memory.id]
        if harmful >= _FEWEST_HARMS and harmful > helpful:
            yield memory, path, None
        elif (helpful, harmful) != (memory.helpful, memory.harmful):
            counted = msgspec.structs.replace(memory, helpful=helpful, harmful=harmful)
            yield memory, path, Learned(as_json(counted), shelf.owners(files[path]))


def _are_alike(one: Memory, other: Memory) -> bool:
    if (one.audience, one.user, one.tools) != (other.audience, other.user, other.tools):
        return False
    mine, theirs = (set(re.findall(r"\w+", each.text.casefold())) for each in (one, other))
    return len(mine & theirs) >= _ALIKE * len(mine | theirs)
