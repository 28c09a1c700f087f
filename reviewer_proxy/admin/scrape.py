"""`/metrics`: the counters, and gauges from each tenant's store."""

import contextlib
import time

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reviewer_proxy.admin.reception import Reception
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.store import approvals
from reviewer_proxy.store.reports import read_reports
from reviewer_proxy.telemetry.gauges import WINDOWS, Gauges
from reviewer_proxy.telemetry.metrics import Metrics


async def scrape(reception: Reception, metrics: Metrics, request: web.Request) -> web.Response:
    operator, tenancies = reception.admit(request), reception.tenancies
    is_alone = len(tenancies) == 1
    # It shows every tenant's figures.
    if not (operator.may("scrape") or (operator.role == "admin" and is_alone)):
        raise web.HTTPForbidden(text="Make a key for this: reviewer-proxy key NAME --role metrics")
    gauges, tokens = Gauges(), reception.config.limits.reviewer_tokens_per_day
    for tenant, (adviser, _, budget) in tenancies.items():
        store, is_up = adviser.store, False
        whose = {} if is_alone else {"tenant": tenant}
        # The counters matter most just when the store is down, so nothing waits for it.
        with contextlib.suppress(Unavailable):
            if not store.is_failing:
                gauges.put("held_calls", len(await store.ask(approvals.waiting)), **whose)
                gauges.put_figures(await store.transact(read_reports), **whose)
                for window, seconds in WINDOWS.items():
                    recent = await store.transact(read_reports, time.time() - seconds)
                    gauges.put_figures(recent, window, **whose)
                is_up = not store.is_failing
        gauges.put("store_up", is_up, **whose)
        gauges.put("token_budget_used_ratio", budget.spent / tokens, **whose)
    body = generate_latest(metrics.registry) + generate_latest(gauges)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
