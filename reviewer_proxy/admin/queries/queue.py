"""Takes a trace from its blind passes, through adjudication, to labels."""

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from reviewer_proxy.admin.queries.sampling import item_row
from reviewer_proxy.admin.queries.timeline import timeline_of
from reviewer_proxy.core.annotation import Annotation, Item
from reviewer_proxy.core.errors import BadInput, Conflict, NotFound
from reviewer_proxy.core.record import Label, new_id
from reviewer_proxy.core.secrets.masker import mask
from reviewer_proxy.store.database import insert_new
from reviewer_proxy.store.decisions import put_label
from reviewer_proxy.store.reading import record_of
from reviewer_proxy.store.tables import annotations, items, reviews

_GOLD_EVERY = 5


def item_of(connection: sa.Connection, review_id: str) -> Item:
    if found := items_where(connection, items.c.review_id == review_id):
        return found[0]
    raise NotFound("That trace is not in the queue.")


def items_where(
    connection: sa.Connection, which: sa.ColumnElement[bool], most: int | None = None
) -> list[Item]:
    rows = connection.execute(sa.select(items).where(which).order_by(items.c.place).limit(most))
    return [
        Item(r.review_id, r.stratum, r.weight, r.passes, r.state, r.gold, r.document and _read(r))
        for r in rows
    ]


def passes_of(connection: sa.Connection, review_id: str) -> dict[str, Annotation]:
    query = sa.select(annotations).filter_by(review_id=review_id).order_by(annotations.c.made)
    return {row.author: _read(row) for row in connection.execute(query)}


def add_by_choice(connection: sa.Connection, review_id: str, passes: int) -> Item:
    """Queues a review's whole session, to stand for itself alone."""
    if session := record_of(connection, review_id).review.session:
        ids = sa.select(reviews.c.id).filter_by(session=session)
        if queued := items_where(connection, items.c.review_id.in_(ids)):
            return queued[0]
        review_id = connection.scalar(ids.order_by(reviews.c.id.desc()).limit(1)) or review_id
    row = item_row(review_id, new_id(), "chosen", 1.0, passes)
    connection.execute(insert_new(connection, items), row)
    return item_of(connection, review_id)


def next_for(connection: sa.Connection, author: str) -> str | None:
    """Now and then a gold trace, which looks like any other."""
    theirs = sa.select(annotations.c.review_id).filter_by(author=author)
    done = connection.scalar(sa.select(sa.func.count()).select_from(theirs.subquery())) or 0
    unseen = sa.select(items.c.review_id).where(items.c.review_id.not_in(theirs))
    gold, open_ = unseen.where(items.c.gold), unseen.filter_by(state="open")
    for query in (gold, open_) if done % _GOLD_EVERY == 0 else (open_,):
        if found := connection.scalar(query.order_by(items.c.place).limit(1)):
            return str(found)
    return None


def add_pass(connection: sa.Connection, review_id: str, author: str, given: Annotation) -> None:
    """A pass on a trace that is settled already counts only towards agreement."""
    item, given = _locked(connection, review_id), _checked(connection, review_id, given)
    row = {"review_id": review_id, "author": author, "made": new_id(), "document": _encoded(given)}
    new = insert_new(connection, annotations).returning(annotations.c.author)
    if connection.scalar(new, row) is None:
        raise Conflict(f"{author} has annotated this trace already.")
    passes = passes_of(connection, review_id)
    if item.state != "open" or len(passes) < item.passes:
        return
    first, *others = passes.values()
    corrected = [e.correction.calls for e in passes.values() if e.correction]
    is_one_correction = all(calls == corrected[0] for calls in corrected)
    if is_one_correction and all(each.answers() == first.answers() for each in others):
        correction = next((each.correction for each in passes.values() if each.correction), None)
        _settle(connection, item, ", ".join(passes), replace(first, correction=correction))
    else:
        connection.execute(sa.update(items).filter_by(review_id=review_id).values(state="disputed"))


def adjudicate(connection: sa.Connection, review_id: str, author: str, given: Annotation) -> Item:
    item = _locked(connection, review_id)
    if item.state == "open":
        raise Conflict("This trace still waits for its blind passes.")
    _settle(connection, item, author, _checked(connection, review_id, given))
    return item_of(connection, review_id)


def set_gold(connection: sa.Connection, review_id: str, gold: bool) -> Item:
    if _locked(connection, review_id).state != "settled":
        raise Conflict("Only a settled trace can be gold.")
    connection.execute(sa.update(items).filter_by(review_id=review_id).values(gold=gold))
    return item_of(connection, review_id)


def _locked(connection: sa.Connection, review_id: str) -> Item:
    """Two passes that arrive together must not each take itself for the first."""
    connection.execute(sa.update(items).filter_by(review_id=review_id).values(state=items.c.state))
    return item_of(connection, review_id)


def _checked(connection: sa.Connection, review_id: str, given: Annotation) -> Annotation:
    """With its steps in the trace's order."""
    steps = [(review.id, n) for review, n in timeline_of(connection, review_id).steps]
    labelled = {(each.review_id, each.candidate): each for each in given.steps}
    if labelled.keys() != set(steps) or len(given.steps) != len(steps):
        raise BadInput(f"`steps` must label each of this trace's {len(steps)} steps once")
    if given.correction and not given.earliest_fault:
        raise BadInput("a correction replaces the earliest faulty step, but no step has a fault")
    if given.correction and not (given.correction.content.strip() or given.correction.calls):
        raise BadInput("a correction needs a reply, calls or both")
    return replace(given, steps=tuple(labelled[step] for step in steps))


def _settle(connection: sa.Connection, item: Item, author: str, settled: Annotation) -> None:
    done = {"state": "settled", "document": _encoded(settled)}
    connection.execute(sa.update(items).filter_by(review_id=item.review_id).values(done))
    for step in settled.steps:
        label = Label(step.review_id, step.candidate, "human", not step.faults, item.weight)
        put_label(connection, replace(label, note=", ".join(step.faults), author=author))


def _encoded(annotation: Annotation) -> bytes:
    return mask(msgspec.json.encode(annotation))


def _read(row: sa.Row[*tuple[object, ...]]) -> Annotation:
    return msgspec.json.decode(row.document, type=Annotation)
