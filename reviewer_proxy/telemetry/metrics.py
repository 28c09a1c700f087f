"""Prometheus metrics. Every label value comes from the config or the code."""

import os
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from reviewer_proxy.core.metrics import Rate, Report
from reviewer_proxy.core.record import Review
from reviewer_proxy.telemetry.events import (
    Answered,
    Event,
    Forwarded,
    Inspected,
    ModelAsked,
    Reviewed,
)

NAMESPACE = "reviewer_proxy"
#: Names the folder in which workers keep their counts, so that any of them can give the sum.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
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


class Metrics:
    def __init__(self) -> None:
        self.registry = self._own = CollectorRegistry()
        if SHARED_FOLDER in os.environ:
            self.registry = CollectorRegistry()
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=self.registry)
        self._series = cache(lambda metric, *labels: metric.labels(*labels))
        counter = partial(Counter, namespace=NAMESPACE, registry=self._own)
        self.refusals = counter("refusals", "Requests refused before review.", ["status"])
        self.reloads = counter("reloads", "Reloads of the config.", ["result"])
        # A series that starts at 1 shows no increase, and so would raise no alert.
        for result in ("ok", "failed"):
            self.reloads.labels(result)
        for status in (401, 403, 429):
            self.refusals.labels(status)
        self._decisions = self._counter(
            "decisions", "Reviews by their decision.", "tool", "reviewer", "decision", "mode"
        )
        self._unreviewed = self._counter(
            "forwarded_unreviewed", "Drafts released during an outage, by opt-in.", "tool"
        )
        self._calls = self._counter("backend_calls", "Calls forwarded.", "backend", "outcome")
        self._violations = self._counter(
            "violations", "Results that broke a contract.", "tool", "source"
        )
        self._receipts = self._counter("receipts", "Receipts given to agents.", "tool", "cause")
        self._repeats = self._counter("repeats", "Drafts stopped as exact repeats.", "tool")
        self._recoveries = self._counter(
            "recoveries", "Calls that worked and followed a receipt's advice.", "tool"
        )
        self._requests = self._counter("model_requests", "Requests to models.", "role", "result")
        self._tokens = self._counter("tokens", "Tokens that models used.", "role", "type")
        self._rounds = self._histogram(
            "rounds", "The round of its turn that each review was.", (1, 2, 3, 4, 6, 11)
        )
        self._review = self._histogram("review_seconds", "Time to reach a verdict.", _SECONDS)
        self._backend = self._histogram(
            "backend_seconds", "Time that a backend took.", _SECONDS, "backend"
        )
        self._added = self._histogram(
            "added_seconds", "Wait that the proxy added for the agent.", _SECONDS, "door"
        )

    def observe(self, tenant: str, event: Event) -> None:
        series = self._series
        match event:
            case Reviewed(review, verdict, tool):
                for reviewer, decision in _decisions(review):
                    series(self._decisions, tenant, tool, reviewer, decision, review.mode).inc()
                series(self._review, tenant).observe(review.seconds)
                for each in review.verdicts:
                    if each and each.reviewer == "repeats":
                        series(self._repeats, tenant, tool).inc()
                if verdict.decision != "unavailable":
                    series(self._rounds, tenant).observe(review.round)
                elif review.choice is not None and review.mode == "enforce":
                    series(self._unreviewed, tenant, tool).inc()
            case Answered(door, seconds):
                series(self._added, tenant, door).observe(seconds)
            case Forwarded(backend, result):
                series(self._calls, tenant, backend, result.outcome.state).inc()
                series(self._backend, tenant, backend).observe(result.seconds)
            case Inspected(tool, receipt, shown, recovered):
                if receipt and receipt.cause != "error":
                    series(self._violations, tenant, tool, receipt.cause).inc()
                if receipt and shown:
                    series(self._receipts, tenant, tool, receipt.cause).inc()
                if recovered:
                    series(self._recoveries, tenant, tool).inc()
            case ModelAsked(role, failure):
                series(self._requests, tenant, role, "failed" if failure else "ok").inc()
                series(self._tokens, tenant, role, "input").inc(event.input_tokens)
                series(self._tokens, tenant, role, "cached_input").inc(event.cached_tokens)
                series(self._tokens, tenant, role, "output").inc(event.output_tokens)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, ("tenant", *labels), NAMESPACE, registry=self._own)

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        labels = ("tenant", *labels)
        return Histogram(name, meaning, labels, NAMESPACE, registry=self._own, buckets=buckets)


def _decisions(review: Review) -> set[tuple[str, str]]:
    """Each with its reviewer. A rejection counts even where a later draft was approved."""
    listed = review.listed_verdict
    if listed is None or (review.duplicate_of and review.mode == "shadow"):
        return set()
    # Of drafts that compete, only the first is one that the agent would have made anyway.
    proposed = review.verdicts if review.strategy == "progressive" else review.verdicts[:1]
    rejections = (e for e in proposed if e and e.rejects) if len(review.drafts) > 1 else ()
    return {(listed.reviewer, listed.decision), *((e.reviewer, e.decision) for e in rejections)}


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

    def put_reports(self, reports: Iterable[Report], window: str = "", **labels: str) -> None:
        """Reports that cover only a `window` go into the recent gauges."""
        prefix, labels = (_RECENT, labels | {"window": window}) if window else ("", labels)

        def put(name: str, value: Rate | float | None, **more: Any) -> None:
            self.put(prefix + name, value, **more)

        for report in reports:
            found, mode, whose = report.figures, report.mode, {"source": report.source, **labels}
            for cell, count in found.counts.items():
                put("turns", count, mode=mode, outcome=cell, **whose)
            put("label_coverage", report.coverage, mode=mode, **whose)
            put("catch_rate", found.catch_rate, mode=mode, **whose)
            put("false_block_rate", found.false_block_rate, mode=mode, **whose)
            put("helpfulness", found.helpfulness, **whose)
            put("harmfulness", found.harmfulness, **whose)
            put("benefit_risk_ratio", found.benefit_risk, **whose)
            put("net_change_per_100_turns", found.net_change_per_100, **whose)
            for bound, value in zip(("low", "high"), found.net_change_interval or (), strict=False):
                put("net_change_per_100_turns_interval", value, bound=bound, **whose)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self._families.values()
