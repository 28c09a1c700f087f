"""`learn skills`: a maintainer adds to the wiki, and a proposer changes one skill."""

import re
from collections.abc import Sequence
from typing import Any

from reviewer_proxy.core.learning import GateAttempt, Learned
from reviewer_proxy.evaluate.cases import Trace
from reviewer_proxy.evaluate.corpus import Best, shuffled
from reviewer_proxy.learn.casebook import study
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.privacy import PrivacyFilter
from reviewer_proxy.learn.teaching import Pages, SkillChange
from reviewer_proxy.learn.workflows import faults_of
from reviewer_proxy.prompting.bundle import diff
from reviewer_proxy.prompting.memories import (
    CHARACTERS_PER_TOKEN,
    LOG,
    Skill,
    as_text,
    digest,
    skills_in,
)
from reviewer_proxy.prompting.rendering import fence

_FAILURES, _SUCCESSES, _MOST_TOOLSETS = 5, 3, 100
_MOST_ENTRIES, _WIKI_CHARACTERS = 8, 40_000
_LONGEST_NAME, _LONGEST_DESCRIPTION = 64, 1024  # As the SKILL.md format has them.


async def learn_skills(ctx: LearnerContext) -> None:
    repository, bundle = ctx.gate.repository, ctx.current.bundle
    ctx.need_teacher()
    wiki = repository.wiki()
    runs = _unread(ctx, as_text(wiki))
    if len({run.owner for run in runs}) < 2 or not any(map(faults_of, runs)):
        return ctx.say("skills: too few traces that the wiki has not read; nothing is proposed.")
    privacy, owners = PrivacyFilter(runs, ctx.config.review.policy), {run.owner for run in runs}

    def known(entries: Sequence[tuple[str, str]]) -> str:
        return fence(as_text(entries, _WIKI_CHARACTERS))

    prompt = study(ctx, "maintainer", runs, wiki=known(wiki))
    if (pages := await ctx.ask(prompt, Pages)) is None:
        return None
    named = ((_slug(privacy, each.page), privacy.scrub(each.text)) for each in pages.entries)
    added = [(page, text) for page, text in named if page not in ("", LOG) and text][:_MOST_ENTRIES]

    longest = ctx.config.review.lesson_tokens * CHARACTERS_PER_TOKEN * 3 // 4
    skills = [fence(text) for each in skills_in(bundle.learned) for text in each.files().values()]
    values: dict[str, Any] = {"wiki": known([*wiki, *added]), "skills": skills, "longest": longest}
    prompt = study(ctx, "proposer", runs, has_agent=bool(ctx.agent), **values)
    if (change := await ctx.ask(prompt, SkillChange)) is None:
        return None

    skill, attempt = _skill(change, runs, privacy), None
    if skill and len(skill.description) + len(skill.body) <= longest * 4 // 3:
        files = {name: Learned(text, owners) for name, text in skill.files().items()}
        attempt = await ctx.propose("skills", files, ctx.trial_of_lessons(skill.audience))
    else:
        ctx.say("skills: the proposal was empty, too long, or made of text from traces.")
    if not ctx.is_waiting:  # Else the next pass must find the wiki as this one did.
        read = f"Read {' '.join(digest(run.id) for run in runs)}."
        log = f"{read}\n{_outcome(ctx, attempt)}".strip()
        ctx.gate.refuse_if_erased()
        repository.add_to_wiki(
            [(page, Learned(text, owners)) for page, text in [*added, (LOG, log)]]
        )
        ctx.say(f"The wiki gained {len(added)} entries.")
    return None


def _unread(ctx: LearnerContext, wiki: str) -> list[Trace]:
    """Failures and successes among the same tools, since one request shows one set of tools."""
    read = set(re.findall(r"\b[0-9a-f]{16}\b", wiki))
    kinds: dict[frozenset[str], tuple[Best[Trace], Best[Trace]]] = {}
    for trace in ctx.traces():
        tools = frozenset(trace.toolset.tools)
        if digest(trace.id) not in read and (tools in kinds or len(kinds) < _MOST_TOOLSETS):
            failures, successes = kinds.setdefault(tools, (Best(_FAILURES), Best(_SUCCESSES)))
            if faults_of(trace) or trace.passed is not False:
                kept = failures if faults_of(trace) else successes
                kept.offer(trace.owner, (shuffled(trace.id),), trace)
    samples = [(failures.items(), successes.items()) for failures, successes in kinds.values()]
    # Among equals the draw decides, so that each set of tools has its turn.
    ranked = sorted(samples, key=lambda s: (-len(s[0]), [shuffled(run.id) for run in s[0]]))
    return [run for some in ranked[0] for run in some] if ranked else []


def _skill(change: SkillChange, runs: Sequence[Trace], privacy: PrivacyFilter) -> Skill | None:
    known = {
        name for run in runs for name in (*run.toolset.tools, *(s.call.name for s in run.steps))
    }
    skill = Skill(
        name=_slug(privacy, change.name),
        description=privacy.scrub(" ".join(change.description.split()))[:_LONGEST_DESCRIPTION],
        audience=change.audience,
        tools=tuple(sorted(filter(privacy.passes, known.intersection(change.tools)))),
        body=privacy.scrub(change.body),
        sources=tuple(sorted(digest(run.id) for run in runs)),
    )
    return skill if skill.name and skill.description and skill.body else None


def _slug(privacy: PrivacyFilter, name: str) -> str:
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "-".join(words)[:_LONGEST_NAME].strip("-") if privacy.passes(" ".join(words)) else ""


def _outcome(ctx: LearnerContext, attempt: GateAttempt | None) -> str:
    if attempt is None:
        return "No skill was proposed."
    repository = ctx.gate.repository
    changed = diff(repository.files(attempt.parent), repository.files(attempt.version))
    fate = f"Proposal {attempt.version} was {attempt.status}: {attempt.reason}."
    return f"{fate}\n\n````diff\n{changed}````"
