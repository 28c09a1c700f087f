"""How far the queue has got, and how well people agree with each other, gold and the judge."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import get_args

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.annotation import Annotation, Family, ItemState
from reviewer_proxy.store.tables import annotations, items, labels

#: A question, and two answers to it.
_Pair = tuple[str, Hashable, Hashable]


class Agreement(msgspec.Struct, frozen=True):
    pairs: int
    share: float | None
    #: Agreement beyond chance (Fleiss's kappa). None where every answer was the same.
    kappa: float | None


class Progress(msgspec.Struct, frozen=True):
    traces: dict[ItemState, int]
    #: Between the first two passes.
    families: dict[Family, Agreement]
    #: Of each annotator with the gold traces that they saw after these were settled.
    gold: dict[str, Agreement]
    judge: Agreement


def progress(connection: sa.Connection) -> Progress:
    counted = sa.select(items.c.state, sa.func.count()).group_by(items.c.state)
    states = dict.fromkeys(get_args(ItemState), 0) | dict(connection.execute(counted).all())
    families: dict[Family, list[_Pair]] = {family: [] for family in get_args(Family)}
    gold: dict[str, list[_Pair]] = defaultdict(list)
    passes: dict[str, list[Annotation]] = defaultdict(list)
    facts = (items.c.passes, items.c.gold, items.c.document.label("settled"))
    query = sa.select(annotations, *facts).join(items, items.c.review_id == annotations.c.review_id)
    for row in connection.execute(query.order_by(annotations.c.made)):
        made = passes[row.review_id]
        made.append(msgspec.json.decode(row.document, type=Annotation))
        if row.gold and len(made) > row.passes:
            standard = msgspec.json.decode(row.settled, type=Annotation)
            gold[row.author] += [pair for _, pair in _pairs(made[-1], standard)]
        elif len(made) == 2:
            for family, pair in _pairs(*made):
                families[family].append(pair)
    return Progress(
        states,
        {family: agreement(pairs) for family, pairs in families.items()},
        {author: agreement(pairs) for author, pairs in sorted(gold.items())},
        agreement(("right", *pair) for pair in connection.execute(_with_the_judge())),
    )


def agreement(pairs: Iterable[_Pair]) -> Agreement:
    """Chance is worked out for each question apart, from how often each answer is given."""
    given: dict[str, Counter[Hashable]] = defaultdict(Counter)
    count = alike = 0
    for question, one, other in pairs:
        given[question].update((one, other))
        count, alike = count + 1, alike + (one == other)
    if not count:
        return Agreement(0, None, None)
    by_chance = sum(n * n / each.total() / 2 for each in given.values() for n in each.values())
    kappa = (alike - by_chance) / (count - by_chance) if by_chance < count else None
    return Agreement(count, alike / count, kappa)


def _pairs(one: Annotation, other: Annotation) -> list[tuple[Family, _Pair]]:
    mine, theirs = one.answers(), other.answers()
    return [(key[0], (key[1], mine[key], theirs[key])) for key in mine if key in theirs]


def _with_the_judge() -> sa.Select[bool, bool]:
    human, judge = labels.alias(), labels.alias()
    same = (judge.c.review_id == human.c.review_id) & (judge.c.candidate == human.c.candidate)
    both = sa.select(human.c.correct, judge.c.correct).join_from(human, judge, same)
    return both.where(human.c.source == "human", judge.c.source == "judge")
