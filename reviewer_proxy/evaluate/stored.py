"""Reads the proxy's own records as traces, each turn with the conversation as its review met it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from reviewer_proxy.core.conversation import NO_TRANSCRIPT, Conversation, Step, Transcript
from reviewer_proxy.core.record import Review, Source
from reviewer_proxy.core.secrets.restoring import StoredConversation
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.evaluate.cases import Case, Labelled, Trace, group_of_run
from reviewer_proxy.protocols.review_api import read_toolset, read_transcript
from reviewer_proxy.store.history import StoredReview

#: Of a draft's labels, the most trusted is used.
_TRUST: dict[Source, float] = {"human": 1.0, "dataset": 0.9, "outcome": 0.8, "judge": 0.6}
#: The reviewer model's own verdict can teach the scorer, but is never a label to test by.
OWN_VERDICT = 0.4


def recorded_traces(
    entries: Iterable[StoredReview],
    toolsets: Mapping[str, ToolSet],
    wanted: Callable[[str], bool],
    mask_key: str,
) -> Iterator[Trace]:
    """One for each session and backend. `toolsets` are the backends' own."""
    for _, together in itertools.groupby(entries, lambda e: e.review.session or e.review.id):
        run = list(together)
        last = run[-1]
        named_user, passed, feedback = last.outcome
        user = max(each.review.user or "" for each in run) or named_user
        session = last.review.session
        group = user or group_of_run(user, session, _setting(last, {})[0], last.review.id)
        if wanted(group):
            whose = Trace(group, (), passed, user=user, session=session, feedback=feedback)
            yield from _traces(run, whose, toolsets, mask_key)


def _traces(
    run: list[StoredReview], whose: Trace, toolsets: Mapping[str, ToolSet], mask_key: str
) -> Iterator[Trace]:
    name = run[0].review.session
    session = Session(name) if name else None
    cases: dict[str, list[Case]] = defaultdict(list)
    forwarded: dict[str, list[Step]] = defaultdict(list)
    for entry in run:
        review = entry.review
        if drafts := list(_labelled(entry)):
            transcript, toolset = _setting(entry, toolsets)
            seen = session.conversation(transcript, review.door) if session else None
            # A draft that was rejected before is to be judged afresh.
            afresh = msgspec.structs.replace(seen or Conversation(transcript), recent_failures={})
            afresh = StoredConversation.of(afresh, mask_key)
            named = f"{name or ''}#{review.id}".removeprefix("#")
            case = Case(named, whose.group, afresh, toolset, drafts, called_at=review.created_at)
            cases[review.backend].append(
                case._replace(backend=review.backend, user=whose.user, session=name)
            )
        if session:
            session.note(review)
            for result in entry.results:
                session.finish(result)
                forwarded[review.backend] += filter(None, [session.latest])
    for backend, entry in {each.review.backend: each for each in run}.items():
        transcript, toolset = _setting(entry, toolsets)
        yield whose._replace(
            steps=forwarded[backend] or transcript.steps,
            backend=backend,
            id=name or entry.review.id,
            transcript=transcript,
            toolset=toolset,
            cases=cases[backend],
        )


def _setting(entry: StoredReview, toolsets: Mapping[str, ToolSet]) -> tuple[Transcript, ToolSet]:
    messages, tools = entry.texts()
    return (
        read_transcript(messages, whole=entry.review.whole) if messages else NO_TRANSCRIPT,
        read_toolset(tools) if tools else toolsets.get(entry.review.backend, NO_TOOLSET),
    )


def _labelled(entry: StoredReview) -> Iterator[Labelled]:
    review = entry.review
    labels = [(_TRUST[e.source], e.candidate, e.correct, e.note) for e in entry.labels]
    for index, verdict in enumerate(review.verdicts):
        if verdict and verdict.reviewer == "model" and verdict.decision != "unavailable":
            labels.append((OWN_VERDICT, index, verdict.approves, ""))
    best = {index: (correct, trust, note) for trust, index, correct, note in sorted(labels)}
    for index, (correct, trust, note) in sorted(best.items()):
        overruled = _objection(review, index) if correct else ""
        yield Labelled(review.drafts[index], correct, error=note, trust=trust, overruled=overruled)


def _objection(review: Review, index: int) -> str:
    verdict = review.verdicts[index] if index < len(review.verdicts) else None
    return verdict.feedback if verdict and verdict.rejects and verdict.reviewer == "model" else ""
