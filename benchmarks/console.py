"""How long each console page takes with many reviews stored, and how long exports take.

python -m benchmarks.console [--reviews 1000000] [--store URL]

The reviews are made up: 30 tools over 90 days, in sessions of ten, 8% of them rejected. A judge has
labelled 5% and people 0.5%. They are written through the store's own writer.
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import aiohttp
import orjson
import uvloop

from benchmarks import processes
from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.record import Label, Result, Review, first_id_at
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.protocols.review_api import read_transcript
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Answered, Reviewed

_SECONDS = 90 * 86400
_PAGES = [
    "",
    "?window=day",
    "?window=all&source=judge",
    "/reviews",
    "/reviews?decision=stopped",
    "/reviews?decision=unavailable",
    "/reviews?tool=tool_7&label=wrong",
    "/reviews?q=session-50",
    "/reviews?q=nowhere+to+be+found",
    "/reviews/{review}",
    "/held",
    "/annotation",
    "/annotation/{trace}",
    "/bundles",
    "/audit",
]


async def fill(settings, count):
    rng, start = random.Random(0), time.time() - _SECONDS
    async with contextlib.aclosing(Store(settings)) as store:
        for number in range(count):
            moment = start + _SECONDS * number / count
            if number % 10 == 0:
                said = [{"role": "user", "content": f"Please refund order A{number}. " * 10}]
                transcript, rejected = read_transcript(orjson.dumps(said)), None
            review = _review(number, moment, rejected, rng)
            rejected = None if review.choice == 0 else review.turn
            store.add_review(review, transcript, NO_TOOLSET)
            if review.choice == 0:
                outcome = Outcome("ok", 200, '{"status": "accepted"}')
                store.add_result(Result(review.id, 0, outcome, moment, 0.1), review.session)
            for source, share in (("judge", 0.05), ("human", 0.005)):
                if rng.random() < share:
                    correct = (review.choice == 0) == (rng.random() < 0.9)
                    store.add_label(Label(review.id, 0, source, correct, 1 / share))
            store.sums.observe(Reviewed(review, review.verdict, "other"))
            store.sums.observe(Answered("tools", rng.random() / 100))
            if number % 200 == 199:
                with mock.patch("time.time", return_value=moment):
                    store.add_sums()
            if number % 10_000 == 0:
                await store.sync()


def _review(number, moment, retry_of, rng):
    arguments = {"order_id": f"A{number}", "amount": rng.randrange(999), "note": "late " * 20}
    is_approved = rng.random() > 0.08
    verdict = Verdict("approve", "model", 0.1)
    verdict = (
        verdict if is_approved else Verdict("revise", "model", 0.7, "Look the order up first.")
    )
    return Review(
        id=f"{first_id_at(moment)}{rng.getrandbits(64):016x}",
        created_at=moment,
        door="tools",
        backend="shop",
        session=f"session-{number // 10}",
        mode="enforce",
        strategy="progressive",
        bundle="shipped",
        drafts=(Draft((Call.of(f"tool_{rng.randrange(30)}", arguments),)),),
        retry_of=retry_of,
        verdict=verdict,
        verdicts=(verdict,),
        choice=0 if is_approved else None,
        heard=1,
    )


async def time_pages(url):
    async def timed(method, path, **body):
        started = time.perf_counter()
        async with http.request(method, path, allow_redirects=False, **body) as response:
            data = await response.read()
        if response.status not in (200, 409):
            raise SystemExit(f"{path}: {response.status}")
        return 1000 * (time.perf_counter() - started), data

    async with aiohttp.ClientSession(url, headers={"X-Reviewer-Name": "timer"}) as http:
        print(f"{'drawing a sample':<44}{(await timed('POST', '/v1/queue/draws'))[0]:8.0f} ms")
        named = {"trace": orjson.loads((await timed("GET", "/v1/queue/next"))[1])["review_id"]}
        found = orjson.loads((await timed("GET", "/v1/reviews?q=session-50"))[1])
        named["review"] = found["reviews"][5]["id"]
        for page in [*(f"/console{each}" for each in _PAGES), "/metrics"]:
            times = [(await timed("GET", page.format(**named)))[0] for _ in range(7)]
            print(f"{page:<44}{statistics.median(times):8.0f} ms, first {times[0]:.0f}")
        took, data = await timed("GET", "/v1/exports/golden")
        print(f"{f'exporting {len(data.splitlines())} labels':<44}{took:8.0f} ms")


def measure(url, reviews):
    if reviews:
        uvloop.run(fill(StoreConfig(url=url), reviews))
    port = processes.free_port()
    with processes.start_proxy(f'[store]\nurl = "{url}"', admin_port=port):
        uvloop.run(time_pages(f"http://127.0.0.1:{port}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, default=1_000_000, help="how many to add")
    parser.add_argument("--store", help="by default, a temporary SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(options.store or f"sqlite:///{Path(folder, 'store.db')}", options.reviews)


if __name__ == "__main__":
    main()
