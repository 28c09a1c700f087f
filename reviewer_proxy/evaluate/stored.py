"""Reads the proxy's own records as traces, each turn with the conversation as its review met it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from reviewer_proxy.domain.catalogue import NO_CATALOGUE, Catalogue
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Conversation, Step, Transcript
from reviewer_proxy.domain.record import Review, Source
from reviewer_proxy.domain.restoring import StoredConversation
from reviewer_proxy.evaluate.cases import Case, Labelled
from reviewer_proxy.evaluate.traces import Trace, group_of_run
from reviewer_proxy.flows.session import Session
from reviewer_proxy.store.history import Aftermath, Entry
from reviewer_proxy.wire.chat import read_catalogue, read_transcript

#: Of a draft's labels, the most trusted stands.
_TRUST: dict[Source, float] = {"human": 1.0, "dataset": 0.9, "outcome": 0.8, "judge": 0.6}
#: The reviewer model's own verdict can teach the scorer, but is never a label to test by.
OWN_VERDICT = 0.4


def recorded_traces(
    entries: Iterable[Entry],
    catalogues: Mapping[str, Catalogue],
    wanted: Callable[[str], bool],
    mask_key: str,
) -> Iterator[Trace]:
    """One for each session and backend. `catalogues` are the backends' own."""
    for _, together in itertools.groupby(entries, lambda e: e.review.session or e.review.id):
        run = list(together)
        last = run[-1]
        user = max(each.review.user or "" for each in run) or last.aftermath.user
        session = last.review.session
        group = user or group_of_run(user, session, _setting(last, {})[0], last.review.id)
        if wanted(group):
            yield from _traces(
                run,
                Trace(group, (), user=user, session=session),
                last.aftermath,
                catalogues,
                mask_key,
            )


def _traces(
    run: list[Entry],
    whose: Trace,
    aftermath: Aftermath,
    catalogues: Mapping[str, Catalogue],
    mask_key: str,
) -> Iterator[Trace]:
    name = run[0].review.session
    session = Session(name) if name else None
    cases: dict[str, list[Case]] = defaultdict(list)
    forwarded: dict[str, list[Step]] = defaultdict(list)
    for entry in run:
        review = entry.review
        if drafts := list(_labelled(entry)):
            transcript, catalogue = _setting(entry, catalogues)
            seen = session.conversation(transcript, review.door) if session else None
            # A draft that was rejected before is to be judged afresh.
            afresh = msgspec.structs.replace(seen or Conversation(transcript), setbacks={})
            afresh = StoredConversation.of(afresh, mask_key)
            named = f"{name or ''}#{review.id}".removeprefix("#")
            case = Case(named, whose.group, afresh, catalogue, drafts, called_at=review.created_at)
            cases[review.backend].append(
                case._replace(backend=review.backend, user=whose.user, session=name)
            )
        if session:
            session.note(review)
            for result in entry.results:
                session.finish(result)
                forwarded[review.backend] += filter(None, [session.latest])
    for backend, entry in {each.review.backend: each for each in run}.items():
        transcript, catalogue = _setting(entry, catalogues)
        yield whose._replace(
            steps=forwarded[backend] or transcript.steps,
            passed=aftermath.passed,
            backend=backend,
            id=name or entry.review.id,
            transcript=transcript,
            catalogue=catalogue,
            feedback=aftermath.feedback,
            cases=cases[backend],
        )


def _setting(entry: Entry, catalogues: Mapping[str, Catalogue]) -> tuple[Transcript, Catalogue]:
    messages, tools = entry.texts()
    return (
        read_transcript(messages, whole=entry.review.whole) if messages else NO_TRANSCRIPT,
        read_catalogue(tools) if tools else catalogues.get(entry.review.backend, NO_CATALOGUE),
    )


def _labelled(entry: Entry) -> Iterator[Labelled]:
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
