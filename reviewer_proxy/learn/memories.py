"""`learn memories`: proposes new memories, and retires those that do harm."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from reviewer_proxy.core.calls import calls_in
from reviewer_proxy.core.learning import Learned
from reviewer_proxy.evaluate.agent import SimulatedAgent
from reviewer_proxy.evaluate.cases import Case, Trace
from reviewer_proxy.evaluate.corpus import Best, labelled_cases, shuffled
from reviewer_proxy.learn.casebook import Remark, study, turn_as_trace
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.privacy import PrivacyFilter
from reviewer_proxy.learn.teaching import Claim, Claims, MemoryNote, Notes, Redraft
from reviewer_proxy.learn.workflows import Task, Tasks, Workflows
from reviewer_proxy.prompting.memories import Memory, as_json, digest, memories_by_path
from reviewer_proxy.prompting.rendering import fence

_STUDENTS = 3
_MOST_MEMORIES, _LONGEST_MEMORY = 4, 1500
_MOST_USERS, _RUNS_PER_USER = 200, 4
_FEWEST_HARMS = 3
#: Two memories that share this much of their words say the same thing.
_ALIKE = 0.6

_Changes = dict[str, Learned | None]


async def memories_of_task(ctx: LearnerContext, task: Task) -> list[tuple[Memory, Learned]]:
    runs = task.failures + task.successes
    redrafts = await _redrafts(ctx, task)
    if None in redrafts:
        return []
    shown = [list(filter(None, redrafts)), *[list[Remark]()] * (len(runs) - 1)]
    prompt = study(ctx, "claims", runs, remarks=shown, tool=task.tool)
    found = await ctx.ask(prompt, Claims)
    settled = [each for each in (found.claims if found else ()) if _is_settled(each, task)]
    if not settled:
        return []

    # The second request sees the claims that were accepted, and no run.
    claims = [fence(each.claim) for each in settled]
    prompt = study(ctx, "distil", runs, with_runs=False, claims=claims)
    notes = await ctx.ask(prompt, Notes)
    privacy, learned = PrivacyFilter(runs, ctx.config.review.policy), []
    for note in notes.memories[:_MOST_MEMORIES] if notes else ():
        cited = [claim for number, claim in enumerate(settled) if number in note.claims]
        sources = [run for n, run in enumerate(runs) if any(n in c.supported_by for c in cited)]
        memory = as_memory(note, sources, tools=(task.tool,))
        if cited and memory and privacy.passes(memory.text):
            learned.append((memory, Learned(as_json(memory), {run.owner for run in sources})))
        elif cited and memory:
            ctx.say(f"A memory about `{task.tool}` held text from a trace, and was dropped.")
    return learned


async def memories_of_user(
    ctx: LearnerContext, runs: Sequence[Trace]
) -> list[tuple[Memory, Learned]]:
    """These may quote the user, since they reach nobody else."""
    prompt = study(ctx, "preferences", runs)
    notes, owner = await ctx.ask(prompt, Notes), runs[0].owner
    # What the user wrote is theirs to have remembered. What a tool returned is not.
    said = [text for run in runs for text in run.texts("user")]
    privacy = PrivacyFilter(runs, "\n".join([*said, *(run.feedback for run in runs)]))
    memories = (
        as_memory(msgspec.structs.replace(note, audience="agent"), runs, user=digest(owner))
        for note in (notes.memories[:_MOST_MEMORIES] if notes else ())
    )
    kept = (memory for memory in memories if memory and privacy.passes(memory.text))
    return [(memory, Learned(as_json(memory), {owner})) for memory in kept]


def as_memory(
    note: MemoryNote, runs: Sequence[Trace], tools: tuple[str, ...] = (), user: str = ""
) -> Memory | None:
    """A memory of success alone misleads, so each must say where it applies and how it fails."""
    fields = {
        k: " ".join(v.split()) for k, v in msgspec.structs.asdict(note).items() if k != "claims"
    }
    sources = sorted({digest(run.id) for run in runs})
    memory = msgspec.convert(fields | {"tools": tools, "user": user, "sources": sources}, Memory)
    return memory if all(fields.values()) and len(memory.text) <= _LONGEST_MEMORY else None


def _is_settled(claim: Claim, task: Task) -> bool:
    """Two owners' runs bear it out, and only a success can outrank a failure against it."""
    runs, failures = task.failures + task.successes, set(range(len(task.failures)))
    support, against = set(claim.supported_by) & set(range(len(runs))), set(claim.contradicted_by)
    is_outranked = against <= failures - support and bool(support - failures)
    return len({runs[n].owner for n in support}) > 1 and (not against or is_outranked)


async def _redrafts(ctx: LearnerContext, task: Task) -> list[Remark | None]:
    """The first failure's earliest wrong turn, drafted again. None is an answer yet to come."""

    def is_wrong(case: Case) -> bool:
        wrong_calls = calls_in(each.draft for each in case.drafts if not each.correct)
        return any(call.name == task.tool for call in wrong_calls)

    turn = next(filter(is_wrong, labelled_cases(task.failures[0])), None)
    if turn is None or not turn.conversation.transcript.messages:
        return []
    prompt = study(ctx, "redraft", [turn_as_trace(turn)._replace(cases=())])
    taught = await ctx.ask(prompt, Redraft)
    students = [await _student(ctx, turn, seed) for seed in range(_STUDENTS if ctx.agent else 0)]
    return [
        f"At the first wrong call, a teacher would: {taught.next_step}" if taught else None,
        *students,
    ]


async def _student(ctx: LearnerContext, turn: Case, seed: int) -> Remark | None:
    assert ctx.agent
    with ctx.stopping_on_outage():
        draft = await SimulatedAgent(ctx.agent, turn).draft(seed=seed)
        return "At the first wrong call, the agent's model drafted on another try:", draft
    return None


async def learn_memories(ctx: LearnerContext) -> None:
    tasks, workflows = Tasks(ctx.current.tool_policies), Workflows(ctx.current.tool_policies)
    count = 0
    for trace in ctx.traces():
        count += 1
        tasks.add(trace)
        workflows.add(trace)
    mined = workflows.memories()
    ctx.say(f"{count} traces to learn from; {len(mined)} workflows mined.")

    taught = []
    if ctx.teacher:
        lessons = await ctx.each(tasks.recurring(), partial(memories_of_task, ctx), "Contrasting")
        lessons += await ctx.each(_corrected(ctx), partial(memories_of_user, ctx), "Users")
        taught = [each for some in lessons for each in some]
    else:
        ctx.say("The config has no [teacher] or [reviewer], so only workflows are learned.")
    if ctx.is_waiting:
        return

    kept = memories_by_path(ctx.current.bundle.learned)
    proposals: dict[str, _Changes] = defaultdict(dict, agent=dict(_new_workflows(mined, kept)))
    for memory, learned in taught:
        if not any(_are_alike(memory, other) for other in kept.values()):
            kept[memory.path] = memory
            proposals[_reach(memory)][memory.path] = learned
    for memory, path, change in _recounted(ctx):
        if change is None or proposals[_reach(memory)]:
            proposals[_reach(memory)].setdefault(path, change)

    if not any(proposals.values()):
        ctx.say("memories: nothing new to propose.")
    for reach in ("users", "agent", "reviewer"):
        if changes := proposals[reach]:
            users = {
                o for each in changes.values() if each and reach == "users" for o in each.owners
            }
            trial = ctx.trial_of_lessons("reviewer" if reach == "reviewer" else "agent", users)
            await ctx.propose(f"memories for {reach}", changes, trial)


def _reach(memory: Memory) -> str:
    return "users" if memory.user else memory.audience


def _corrected(ctx: LearnerContext) -> list[list[Trace]]:
    """For each user who has corrected the agent, the runs that say so."""
    runs: dict[str, Best[Trace]] = {}
    for trace in ctx.corrected_traces():
        if trace.owner in runs or len(runs) < _MOST_USERS:
            kept = runs.setdefault(trace.owner, Best(_RUNS_PER_USER))
            kept.offer(trace.id, (shuffled(trace.id),), trace)
    return [runs[user].items() for user in sorted(runs)]


def _new_workflows(
    mined: dict[str, Learned], kept: dict[str, Memory]
) -> Iterator[tuple[str, Learned]]:
    for path, learned in mined.items():
        memory = msgspec.json.decode(learned.text, type=Memory)
        if path not in kept or kept[path].text != memory.text:
            yield path, learned


def _recounted(ctx: LearnerContext) -> Iterator[tuple[Memory, str, Learned | None]]:
    """Each memory whose counts have moved: as it now stands, or None to retire it."""
    repository, credits = ctx.gate.repository, defaultdict(lambda: [0, 0], ctx.live_credits())
    for attempt in repository.attempts():
        for lesson, counts in attempt.comparison.credits.items() if attempt.comparison else ():
            credits[lesson] = [a + b for a, b in zip(credits[lesson], counts, strict=True)]
    files = ctx.current.bundle.learned
    for path, memory in memories_by_path(files).items():
        helpful, harmful = credits[memory.id]
        if harmful >= _FEWEST_HARMS and harmful > helpful:
            yield memory, path, None
        elif (helpful, harmful) != (memory.helpful, memory.harmful):
            counted = msgspec.structs.replace(memory, helpful=helpful, harmful=harmful)
            yield memory, path, Learned(as_json(counted), repository.owners(files[path]))


def _are_alike(one: Memory, other: Memory) -> bool:
    if (one.audience, one.user, one.tools) != (other.audience, other.user, other.tools):
        return False
    mine, theirs = (set(re.findall(r"\w+", each.text.casefold())) for each in (one, other))
    return len(mine & theirs) >= _ALIKE * len(mine | theirs)
