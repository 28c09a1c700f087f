"""Cross-validates the scorer by group through the real chain, and trains the weights that ship.

python -m benchmarks.scorer DATA [--ship]
"""

import asyncio
import sys
import tempfile
import time
import zlib
from functools import cache
from pathlib import Path
from statistics import median, quantiles

from rich.console import Console

from reviewer_proxy import prompting
from reviewer_proxy.cli.evaluate import tables
from reviewer_proxy.config.settings import Config
from reviewer_proxy.engine.pipeline import open_pipelines
from reviewer_proxy.evaluate.datasets import read_cases
from reviewer_proxy.evaluate.replay import Replayer, joined
from reviewer_proxy.evaluate.report import make_report
from reviewer_proxy.learn.scorer import sample_of, train
from reviewer_proxy.prompting.bundle import SCORER
from reviewer_proxy.reviewers.scorer.encoder import Encoder
from reviewer_proxy.reviewers.scorer.weights import Weights

FOLDS = 5
UNTRAINED = Weights("Xenova/all-MiniLM-L6-v2")
CANDIDATES = (
    "gpt-4o-2024-11-20",
    "gpt-4o-mini-2024-07-18",
    "gpt-4-turbo-2024-04-09",
    "gemini-2.0-flash-001",
    "gemini-1.5-pro-002",
)


def fold_of(case):
    return zlib.crc32(f"outer {case.group}".encode()) % FOLDS


def configured(weights, folder, **settings):
    path = Path(folder, SCORER)
    path.write_text(weights.as_text())
    scorer = {"enabled": True, "weights": path} | settings.pop("scorer", {})
    return Config.model_validate({"scorer": scorer} | settings)


async def inspect(cases):
    encode = cache(Encoder(UNTRAINED.encoder))
    async with open_pipelines(Config()) as pipelines:
        found = [await sample_of(case, pipelines.current, encode) for case in cases]
    return list(filter(None, found))


async def replay(config, cases, **options):
    async with open_pipelines(config) as pipelines:
        return await Replayer(pipeline=pipelines.current, **options).run(cases)


async def timed(config, cases):
    """Milliseconds for a new request: with tools never seen before, and then with known ones."""
    async with open_pipelines(config) as pipelines:
        chain, tool_policies = pipelines.current.chain, pipelines.current.tool_policies
        times = {True: [], False: []}
        seen = set()
        for case in cases:
            context = case.context(tool_policies)
            started = time.perf_counter()
            if await chain.scorer.review(case.drafts[0].draft, context):
                times[case.toolset.source.data in seen].append(time.perf_counter() - started)
                seen.add(case.toolset.source.data)
    for known, each in times.items():
        middle, high = 1000 * median(each), 1000 * quantiles(each, n=20)[-1]
        print(f"{'known' if known else 'new'} tools: median {middle:.1f} ms, 95% {high:.1f} ms")


async def main(data, ship):
    files = {path.name: list(read_cases(path)) for path in sorted(data.glob("cases/*.jsonl"))}
    cases = [case for each in files.values() for case in each]
    samples = await inspect(cases)
    if ship:
        weights, trials = train(samples, UNTRAINED)
        Path(prompting.__file__).with_name(SCORER).write_text(weights.as_text() + "\n")
        return print(*trials)

    judged, chosen = {name: [] for name in files}, []
    with tempfile.TemporaryDirectory() as folder:
        for fold in range(FOLDS):
            weights, _ = train([each for each in samples if fold_of(each.case) != fold], UNTRAINED)
            config = configured(weights, folder)
            for name, each in files.items():
                judged[name].append(await replay(config, (c for c in each if fold_of(c) == fold)))
            held_out = (case for case in cases if fold_of(case) == fold)
            chosen.append(await replay(config, held_out, strategy="select", models=CANDIDATES))
        await timed(config, cases)
    alone = make_report("scorer", "progressive", {n: joined(e) for n, e in judged.items()}, [], 0)
    choices = make_report("scorer", "select", {"five models": joined(chosen)}, [], 0)
    for report in (alone, choices):
        Console().print(*tables({"": report}))
    return None


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), "--ship" in sys.argv))
