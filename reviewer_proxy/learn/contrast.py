"""Learns memories of one task by contrasting its failures with its successes."""

from collections.abc import Sequence

import msgspec

from reviewer_proxy.domain.learning import Learned
from reviewer_proxy.evaluate.agent import StandIn
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.evaluate.corpus import labelled_cases
from reviewer_proxy.evaluate.traces import Trace
from reviewer_proxy.knowledge.lessons import Memory, as_json, digest
from reviewer_proxy.knowledge.prompts import fence
from reviewer_proxy.learn.casebook import Remark, study, turn_as_trace
from reviewer_proxy.learn.sieve import Sieve
from reviewer_proxy.learn.tasks import Task
from reviewer_proxy.learn.teaching import Claim, Claims, Note, Notes, Redraft
from reviewer_proxy.learn.workshop import Workshop

_STUDENTS = 3
_MOST_MEMORIES, _LONGEST_MEMORY = 4, 1500


async def memories_of_task(shop: Workshop, task: Task) -> list[tuple[Memory, Learned]]:
    runs = task.failures + task.successes
    redrafts = await _shadow(shop, task)
    if None in redrafts:
        return []
    shown = [list(filter(None, redrafts)), *[list[Remark]()] * (len(runs) - 1)]
    prompt = study(shop, "claims", runs, remarks=shown, tool=task.tool)
    found = await shop.ask(prompt, Claims)
    settled = [each for each in (found.claims if found else ()) if _is_settled(each, task)]
    if not settled:
        return []

    # The second request sees the claims that stood, and no run.
    claims = [fence(each.claim) for each in settled]
    prompt = study(shop, "distil", runs, with_runs=False, claims=claims)
    notes = await shop.ask(prompt, Notes)
    sieve, learned = Sieve(runs, shop.config.review.policy), []
    for note in notes.memories[:_MOST_MEMORIES] if notes else ():
        cited = [claim for number, claim in enumerate(settled) if number in note.claims]
        sources = [run for n, run in enumerate(runs) if any(n in c.supported_by for c in cited)]
        memory = as_memory(note, sources, tools=(task.tool,))
        if cited and memory and sieve.passes(memory.text):
            learned.append((memory, Learned(as_json(memory), {run.owner for run in sources})))
        elif cited and memory:
            shop.say(f"A memory about `{task.tool}` held text from a trace, and was dropped.")
    return learned


async def memories_of_user(shop: Workshop, runs: Sequence[Trace]) -> list[tuple[Memory, Learned]]:
    """These may quote the user, since they reach nobody else."""
    prompt = study(shop, "preferences", runs)
    notes, owner = await shop.ask(prompt, Notes), runs[0].owner
    # What the user wrote is theirs to have remembered. What a tool returned is not.
    said = [text for run in runs for text in run.texts("user")]
    sieve = Sieve(runs, "\n".join([*said, *(run.feedback for run in runs)]))
    memories = (
        as_memory(msgspec.structs.replace(note, audience="agent"), runs, user=digest(owner))
        for note in (notes.memories[:_MOST_MEMORIES] if notes else ())
    )
    kept = (memory for memory in memories if memory and sieve.passes(memory.text))
    return [(memory, Learned(as_json(memory), {owner})) for memory in kept]


def as_memory(
    note: Note, runs: Sequence[Trace], tools: tuple[str, ...] = (), user: str = ""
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


async def _shadow(shop: Workshop, task: Task) -> list[Remark | None]:
    """The first failure's earliest wrong turn, drafted again. None is an answer yet to come."""
    turn = next(
        (
            case
            for case in labelled_cases(task.failures[0])
            if any(
                not e.correct and task.tool in [c.name for c in e.draft.calls] for e in case.drafts
            )
        ),
        None,
    )
    if turn is None or not turn.conversation.transcript.messages:
        return []
    unlabelled = [turn_as_trace(turn)._replace(cases=())]
    prompt = study(shop, "redraft", unlabelled)
    taught = await shop.ask(prompt, Redraft)
    students = [await _student(shop, turn, seed) for seed in range(_STUDENTS if shop.agent else 0)]
    return [
        f"At the first wrong call, a teacher would: {taught.next_step}" if taught else None,
        *students,
    ]


async def _student(shop: Workshop, turn: Case, seed: int) -> Remark | None:
    assert shop.agent
    with shop.stopping_on_outage():
        draft = await StandIn(shop.agent, turn).draft(seed=seed)
        return "At the first wrong call, the agent's model drafted on another try:", draft
    return None
