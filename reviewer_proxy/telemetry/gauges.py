"""What the store says, as Prometheus gauges. They are made afresh for each scrape."""

from collections.abc import Iterable
from typing import Any

from prometheus_client.metrics_core import GaugeMetricFamily

from reviewer_proxy.domain.figures import Rate, Report
from reviewer_proxy.telemetry.metrics import NAMESPACE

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
                meaning = _MEANINGS.get(name, "The bounds of a 95% interval.")
                self._families[name] = GaugeMetricFamily(f"{NAMESPACE}_{name}", meaning)
            self._families[name].add_sample(f"{NAMESPACE}_{name}", labels, value)

    def put_figures(self, reports: Iterable[Report], **labels: str) -> None:
        for report in reports:
            figures, mode, whose = report.figures, report.mode, {"source": report.source, **labels}
            for cell, count in figures.counts.items():
                self.put("turns", count, mode=mode, outcome=cell, **whose)
            self.put("label_coverage", report.coverage, mode=mode, **whose)
            self.put("catch_rate", figures.catch_rate, mode=mode, **whose)
            self.put("false_block_rate", figures.false_block_rate, mode=mode, **whose)
            self.put("helpfulness", figures.helpfulness, **whose)
            self.put("harmfulness", figures.harmfulness, **whose)
            self.put("benefit_risk_ratio", figures.benefit_risk, **whose)
            self.put("net_change_per_100_turns", figures.net_change_per_100, **whose)
            for bound, value in zip(
                ("low", "high"), figures.net_change_interval or (), strict=False
            ):
                self.put("net_change_per_100_turns_interval", value, bound=bound, **whose)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self._families.values()
