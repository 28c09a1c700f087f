"""What the store says, as Prometheus gauges. They are made afresh for each scrape."""

from collections.abc import Iterable
from typing import Any

from prometheus_client.metrics_core import GaugeMetricFamily

from reviewer_proxy.domain.figures import Rate, Report
from reviewer_proxy.telemetry.metrics import NAMESPACE

#: The values of the recent gauges' `window` label, and how many seconds each looks back.
WINDOWS = {"day": 86400, "week": 7 * 86400}

_RECENT = "recent_"
_MEANINGS = {
    "turns": "Labelled turns: fixed, missed, stopped, kept, broken and blocked.",
    "label_coverage": "Share of all turns that are labelled.",
    "helpfulness": "Share of wrong first drafts that ended in a right call.",
    "harmfulness": "Share of right first drafts that were broken or blocked.",
    "benefit_risk_ratio": "Helpfulness over harmfulness.",
    "net_change_per_100_turns": "Right calls gained, less right calls lost.",
    "catch_rate": "Share of wrong first drafts that were rejected.",
    "false_block_rate": "Share of right first drafts that were rejected.",
    "store_up": "Whether the store can be read and written.",
    "held_calls": "Calls that wait for a person.",
    "token_budget_used_ratio": "Share of today's reviewer tokens that is spent.",
}


class Gauges:
    """Not the library's own `Gauge`, which with several workers would keep old values in files."""

    def __init__(self) -> None:
        self._families: dict[str, GaugeMetricFamily] = {}

    def put(self, name: str, value: Rate | float | None, **labels: Any) -> None:
        if isinstance(value, Rate):
            self.put(name, value.value, **labels)
            self.put(f"{name}_interval", value.low, bound="low", **labels)
            self.put(f"{name}_interval", value.high, bound="high", **labels)
        elif value is not None:
            if name not in self._families:
                meaning = _MEANINGS.get(name.removeprefix(_RECENT), "The bounds of a 95% interval.")
                self._families[name] = GaugeMetricFamily(f"{NAMESPACE}_{name}", meaning)
            self._families[name].add_sample(f"{NAMESPACE}_{name}", labels, value)

    def put_figures(self, reports: Iterable[Report], window: str = "", **labels: str) -> None:
        """Reports that cover only a `window` go into the recent gauges."""
        prefix, labels = (_RECENT, labels | {"window": window}) if window else ("", labels)

        def put(name: str, value: Rate | float | None, **more: Any) -> None:
            self.put(prefix + name, value, **more)

        for report in reports:
            figures, mode, whose = report.figures, report.mode, {"source": report.source, **labels}
            for cell, count in figures.counts.items():
                put("turns", count, mode=mode, outcome=cell, **whose)
            put("label_coverage", report.coverage, mode=mode, **whose)
            put("catch_rate", figures.catch_rate, mode=mode, **whose)
            put("false_block_rate", figures.false_block_rate, mode=mode, **whose)
            put("helpfulness", figures.helpfulness, **whose)
            put("harmfulness", figures.harmfulness, **whose)
            put("benefit_risk_ratio", figures.benefit_risk, **whose)
            put("net_change_per_100_turns", figures.net_change_per_100, **whose)
            for bound, value in zip(
                ("low", "high"), figures.net_change_interval or (), strict=False
            ):
                put("net_change_per_100_turns_interval", value, bound=bound, **whose)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self._families.values()
