"""Fits a conversation into a budget, keeping what the draft under review depends on."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

_RECENT = 4
_SHORTEST_CLIP = 400
_ENTRY_OVERHEAD = 40


class Entry(NamedTuple):
    #: A message's role, or "call", "result", "receipt" or "omitted".
    role: str
    text: str
    tool: str = ""


def trim(entries: Sequence[Entry], values: Collection[str], budget: int) -> list[Entry]:
    """`values` are the draft's argument values: a result that holds one is kept."""
    if sum(_cost(entry) for entry in entries) <= budget:
        return list(entries)

    needed = _needed(entries, values)[: max(_RECENT, budget // _SHORTEST_CLIP)]
    cap = _fair_cap([_cost(entries[index]) for index in needed], budget)
    kept = {index: _clip(entries[index], values, cap - _ENTRY_OVERHEAD) for index in needed}
    room = budget - sum(map(_cost, kept.values()))
    for index in reversed(range(len(entries))):
        if index not in kept and _cost(entries[index]) <= room:
            kept[index] = entries[index]
            room -= _cost(entries[index])

    trimmed, last = [], -1
    for index in sorted(kept):
        if gap := index - last - 1:
            trimmed.append(Entry("omitted", f"{gap} earlier entries are left out here"))
        trimmed.append(kept[index])
        last = index
    return trimmed


def _needed(entries: Sequence[Entry], values: Collection[str]) -> list[int]:
    """Most needed first, for when even these are too many."""
    newest_first = range(len(entries) - 1, -1, -1)
    policy = [i for i in newest_first if entries[i].role in ("system", "developer")]
    users = [i for i in newest_first if entries[i].role == "user"]
    results = [i for i in newest_first if entries[i].role == "result"]
    sources = [[i for i in results if value in entries[i].text] for value in values]
    latest_sources = [found[0] for found in sources if found]
    all_sources = sorted({i for found in sources for i in found}, reverse=True)
    ranked = (
        *newest_first[:_RECENT],
        *policy,
        *users[:1],
        *users[-1:],
        *latest_sources,
        *users,
        *all_sources,
    )
    return list(dict.fromkeys(ranked))


def _fair_cap(costs: list[int], budget: int) -> int:
    """The largest size at which to clip entries so that they fit. Short ones stay whole."""
    for done, cost in enumerate(sorted(costs)):
        share = budget // (len(costs) - done)
        if cost > share:
            return share
        budget -= cost
    return max(costs)


def _clip(entry: Entry, values: Collection[str], size: int) -> Entry:
    """Keep the start, the end, and the text around each value."""
    text = entry.text
    if len(text) <= size:
        return entry
    places = sorted({0, len(text), *(at for v in values if (at := text.find(v)) >= 0)})
    width = size // len(places)
    pieces, reached = [], 0
    for place in places:
        start = max(reached, min(place - width // 2, len(text) - width))
        pieces += [" [...] " if start > reached else "", text[start : start + width]]
        reached = min(len(text), start + width)
    return entry._replace(text="".join(pieces))


def _cost(entry: Entry) -> int:
    return len(entry.text) + _ENTRY_OVERHEAD
