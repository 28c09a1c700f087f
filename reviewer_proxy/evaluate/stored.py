"""Reads labelled drafts from the store, each with the conversation as its review met it."""

from collections.abc import Iterator, Mapping

import msgspec

from reviewer_proxy.domain.catalogue import NO_CATALOGUE, Catalogue
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Conversation
from reviewer_proxy.domain.record import Source
from reviewer_proxy.evaluate.cases import Case, Labelled
from reviewer_proxy.flows.session import Session
from reviewer_proxy.store.records import Record, Store
from reviewer_proxy.wire.chat import read_catalogue, read_transcript

#: Of a draft's labels, the most trusted stands.
_TRUST: dict[Source, float] = {"human": 1.0, "dataset": 0.9, "outcome": 0.8, "judge": 0.6}
_TRUST_IN_REVIEWER = 0.4


def stored_cases(
    store: Store, catalogues: Mapping[str, Catalogue], *, with_verdicts: bool
) -> Iterator[Case]:
    """`catalogues` are the backends' own. `with_verdicts` takes the model's for labels too."""
    session = None
    for record in store.every_record():
        review = record.review
        if session is None or session.id != review.session:
            session = Session(review.session, rounds=0) if review.session else None
        if drafts := list(_labelled(record, with_verdicts)):
            transcript = NO_TRANSCRIPT
            if record.messages:
                transcript = read_transcript(record.messages, whole=review.whole)
            seen = session.conversation(transcript, review.door) if session else None
            catalogue = catalogues.get(review.backend, NO_CATALOGUE)
            yield Case(
                id=review.id,
                group=review.session or review.turn,
                # A draft that was rejected before is to be judged afresh.
                conversation=msgspec.structs.replace(seen or Conversation(transcript), setbacks={}),
                catalogue=read_catalogue(record.tools) if record.tools else catalogue,
                drafts=drafts,
                backend=review.backend,
            )
        if session:
            session.note(review)
            for result in record.results:
                session.finish(result)


def _labelled(record: Record, with_verdicts: bool) -> Iterator[Labelled]:
    review = record.review
    labels = [(_TRUST[each.source], each.candidate, each.correct) for each in record.labels]
    for index, verdict in enumerate(review.verdicts if with_verdicts else ()):
        if verdict and verdict.reviewer == "model" and verdict.decision != "unavailable":
            labels.append((_TRUST_IN_REVIEWER, index, verdict.approves))
    best = {index: (correct, trust) for trust, index, correct in sorted(labels)}
    for index, (correct, trust) in sorted(best.items()):
        yield Labelled(review.drafts[index], correct, trust=trust)
