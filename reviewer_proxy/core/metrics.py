"""Helpfulness, harmfulness and related rates: the one place where labels become metrics."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

from reviewer_proxy.core.record import Source
from reviewer_proxy.core.reviewer import Mode

Cell = Literal["fixed", "missed", "stopped", "kept", "broken", "blocked"]
CELLS: tuple[Cell, ...] = get_args(Cell)

_Z = 1.959964  # 95%, two-sided


class Tally(msgspec.Struct, frozen=True):
    """A number of labelled turns that went the same way."""

    first_right: bool
    first_rejected: bool
    released: bool
    #: None where nothing was released, or where the released draft has no label yet.
    released_right: bool | None
    weight: float = 1.0
    count: int = 1
    #: Whether a correction could have come only as another request with no session, and one did.
    lone: bool = False
    retried: bool = False
    #: Turns of one group, such as a customer's, tend to go the same way. "" is no group.
    group: str = ""

    @property
    def cell(self) -> Cell | None:
        if not self.released:
            return "blocked" if self.first_right else "stopped"
        if self.released_right is None:
            return None
        if self.first_right:
            return "kept" if self.released_right else "broken"
        return "fixed" if self.released_right else "missed"


class Rate(msgspec.Struct, frozen=True):
    """A weighted share with its 95% Wilson interval, and the plain counts behind it."""

    value: float
    low: float
    high: float
    hits: int
    of: int


class QualityMetrics(msgspec.Struct, frozen=True):
    """A metric that the labels leave undefined is None."""

    counts: dict[Cell, int]
    catch_rate: Rate | None = None
    false_block_rate: Rate | None = None
    helpfulness: Rate | None = None
    harmfulness: Rate | None = None
    benefit_risk: float | None = None
    net_change_per_100: float | None = None
    net_change_interval: tuple[float, float] | None = None


class Report(msgspec.Struct, frozen=True):
    """What one source's labels say of live traffic in one mode."""

    source: Source
    mode: Mode
    coverage: float
    figures: QualityMetrics


def report(source: Source, mode: Mode, tallies: Iterable[Tally], turns: int) -> Report:
    found = quality_metrics(tallies)
    if source == "outcome":
        # Only calls that ran and failed get these labels, so no share of them means anything.
        found = QualityMetrics(found.counts)
    elif mode == "shadow":
        # The agent heard no feedback, so nothing was helped or harmed.
        found = QualityMetrics(found.counts, found.catch_rate, found.false_block_rate)
    labelled = sum(found.counts.values())
    # A proxy that is killed loses up to a second of its count of turns.
    return Report(source, mode, labelled / max(turns, labelled, 1), found)


def quality_metrics(tallies: Iterable[Tally]) -> QualityMetrics:
    labelled = list(tallies)
    found, lone = _metrics(labelled), [tally for tally in labelled if tally.lone]
    if any(t.retried for t in lone) or not any(t.cell == "stopped" for t in lone):
        return found
    # Until a lone call's retry has been recognised, one that seems stopped may have been fixed.
    rest = _metrics([tally for tally in labelled if not tally.lone])
    return msgspec.structs.replace(
        found,
        helpfulness=rest.helpfulness,
        benefit_risk=_quotient(rest.helpfulness, found.harmfulness),
        net_change_per_100=rest.net_change_per_100,
        net_change_interval=rest.net_change_interval,
    )


def _metrics(labelled: list[Tally]) -> QualityMetrics:
    whole = [tally for tally in labelled if tally.cell]
    counts: Counter[Cell | None] = Counter()
    for tally in whole:
        counts[tally.cell] += tally.count

    helped = _rate([(t, t.cell == "fixed") for t in whole if not t.first_right])
    harmed = _rate([(t, t.cell != "kept") for t in whole if t.first_right])
    total = sum(t.weight * t.count for t in whole)
    wrong = sum(t.weight * t.count for t in whole if not t.first_right)
    gain = sum(t.weight * t.count * (bool(t.released_right) - t.first_right) for t in whole)
    return QualityMetrics(
        counts={cell: counts[cell] for cell in CELLS},
        helpfulness=helped,
        harmfulness=harmed,
        benefit_risk=_quotient(helped, harmed),
        net_change_per_100=100 * gain / total if total else None,
        net_change_interval=_net_interval(helped, harmed, wrong / total) if total else None,
        catch_rate=_rate([(t, t.first_rejected) for t in labelled if not t.first_right]),
        false_block_rate=_rate([(t, t.first_rejected) for t in labelled if t.first_right]),
    )


def _rate(rows: list[tuple[Tally, bool]]) -> Rate | None:
    total = sum(tally.weight * tally.count for tally, _ in rows)
    if not total:
        return None
    share = sum(tally.weight * tally.count for tally, hit in rows if hit) / total
    # Kish's effective size: unequal weights carry less evidence than their count suggests.
    size = total**2 / sum(tally.weight**2 * tally.count for tally, _ in rows)
    size = min(size, _size_by_group(rows, share, total))
    centre = share + _Z**2 / (2 * size)
    spread = _Z * math.sqrt(max(0.0, share * (1 - share)) / size + _Z**2 / (4 * size**2))
    scale = 1 + _Z**2 / size
    return Rate(
        value=share,
        low=max(0.0, (centre - spread) / scale),
        high=min(1.0, (centre + spread) / scale),
        hits=sum(tally.count for tally, hit in rows if hit),
        of=sum(tally.count for tally, _ in rows),
    )


def _size_by_group(rows: list[tuple[Tally, bool]], share: float, total: float) -> float:
    """How many independent turns would vary as much as these groups do among themselves."""
    surpluses: dict[str, float] = defaultdict(float)
    for tally, hit in rows:
        surpluses[tally.group] += tally.weight * tally.count * (hit - share)
    groups = len(surpluses)
    if "" in surpluses:
        return math.inf
    if groups == 1 or share in (0, 1):
        return groups  # No variation was seen, so each group may be all of one kind.
    variance = sum(each**2 for each in surpluses.values()) / total**2 * groups / (groups - 1)
    return share * (1 - share) / variance if variance else math.inf


def _net_interval(helped: Rate | None, harmed: Rate | None, wrong: float) -> tuple[float, float]:
    """Joins the two rates' intervals as Newcombe does, given the share of wrong first drafts."""
    gain, loss = (rate or Rate(0, 0, 0, 0, 0) for rate in (helped, harmed))
    right = 1 - wrong
    net = wrong * gain.value - right * loss.value
    below = math.hypot(wrong * (gain.value - gain.low), right * (loss.high - loss.value))
    above = math.hypot(wrong * (gain.high - gain.value), right * (loss.value - loss.low))
    return 100 * (net - below), 100 * (net + above)


def _quotient(helped: Rate | None, harmed: Rate | None) -> float | None:
    if helped is None or harmed is None:
        return None
    if harmed.value:
        return helped.value / harmed.value
    return math.inf if helped.value else None
