"""`learn scorer`: trains the scorer on labelled drafts, starting from the active weights."""

import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from reviewer_proxy.core.learning import Learned
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.evaluate.cases import Case, Labelled
from reviewer_proxy.evaluate.corpus import Best, shuffled
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.prompting.bundle import SCORER
from reviewer_proxy.reviewers.scorer.agreement import agreement_features
from reviewer_proxy.reviewers.scorer.encoder import Encoder
from reviewer_proxy.reviewers.scorer.parts import DraftPart, Inspection
from reviewer_proxy.reviewers.scorer.scorer import alone
from reviewer_proxy.reviewers.scorer.weights import (
    BIAS,
    Features,
    Stage,
    StageName,
    Table,
    Weights,
    can_inspect,
    stage_of,
)

Numbers = NDArray[np.float64]
Parts = Sequence[tuple[str, Features]]

#: Some labels are simply wrong, and none of those should drag the weights far.
_NOISE = 0.03
_FIRST_BIAS = -3.0
_SMALLEST_SPREAD = 0.15
FEWEST_DRAFTS = 100
_FOLDS = 5
#: The share of right drafts that the limit on risk may block, in cross-validation.
_FALSE_BLOCKS = 0.005
_LOWEST_LIMIT = 0.8
#: Having seen this many tools it may judge any; else only those that it saw this often.
_MANY_TOOLS, _OFTEN = 100, 10
_REGULARISATION = 12.0
_CHOICES_PER_CASE = 6
# These cost no request, so the gate can afford many more than for a model.
_SCORER_TURNS, _MOST_SAMPLES = 2000, 20_000


class Design:
    """The features of many drafts as one matrix, with a row for each part."""

    def __init__(self, drafts: Sequence[Parts], prior: Table) -> None:
        known = [(kind, name) for kind, weights in prior.items() for name in weights]
        columns: dict[tuple[str, str], int] = defaultdict(lambda: len(columns))
        columns.update({key: number for number, key in enumerate(known)})
        parts = [part for each in drafts for part in each]
        cells = [
            (row, columns[kind, name], value)
            for row, (kind, features) in enumerate(parts)
            for name, value in (features | {BIAS: 1}).items()
            if value
        ]
        rows, places, values = np.array(cells, dtype=float).T
        self._columns = list(columns)
        self._matrix = sparse.csr_array((values, (rows, places)), (len(parts), len(columns)))
        self._owners = np.repeat(np.arange(len(drafts)), [len(each) for each in drafts])
        self._biases = np.array([columns[kind, BIAS] for kind, _ in self._columns])
        self._prior = np.array(
            [prior.get(k, {}).get(name, _FIRST_BIAS * (name == BIAS)) for k, name in columns]
        )
        sizes = np.maximum(self._matrix.sum(axis=0)[self._biases], 1)
        self._means = self._matrix.sum(axis=0) / sizes
        variances = self._matrix.power(2).sum(axis=0) / sizes - self._means**2
        self._spreads = np.sqrt(np.maximum(variances, 0)) + _SMALLEST_SPREAD
        self._means[self._biases], self._spreads[self._biases] = 0, 1

    def fit(self, wrong: Numbers, trust: Numbers, penalty: float) -> Numbers:
        """`penalty` holds the weights near the prior, so that few labels move them little."""

        def loss(steps: Numbers) -> tuple[float, Numbers]:
            logits = self._matrix @ self._weights(steps)
            safe = np.exp(-np.bincount(self._owners, np.logaddexp(0, logits)))
            risks = _NOISE + (1 - 2 * _NOISE) * (1 - safe)
            fit = trust @ np.log(np.where(wrong, risks, 1 - risks))
            by_draft = trust * (risks - wrong) / (risks * (1 - risks)) * (1 - 2 * _NOISE) * safe
            by_weight = self._matrix.T @ (by_draft[self._owners] * special.expit(logits))
            slopes = (by_weight - self._means * by_weight[self._biases]) / self._spreads
            return penalty / 2 * steps @ steps - fit, slopes + penalty * steps

        found: Any = optimize.minimize(
            loss, np.zeros(len(self._prior)), jac=True, method="L-BFGS-B"
        )
        return self._weights(found.x)

    def risks(self, weights: Numbers) -> Numbers:
        logits = self._matrix @ weights
        return -np.expm1(-np.bincount(self._owners, np.logaddexp(0, logits)))

    def table(self, weights: Numbers) -> Table:
        table: Table = defaultdict(dict)
        for (kind, name), weight in zip(self._columns, weights, strict=True):
            table[kind][name] = round(float(weight), 4)
        return dict(table)

    def _weights(self, steps: Numbers) -> Numbers:
        """Steps are in units of each feature's spread, so that one penalty suits them all."""
        moves = steps / self._spreads
        centring = np.bincount(self._biases, moves * self._means, len(moves))
        weights: Numbers = self._prior + moves - centring
        return weights


class Sample(NamedTuple):
    """A case as the scorer sees it."""

    case: Case
    stage: StageName
    #: For each draft: its parts, or None where a check rejects it.
    parts: list[list[DraftPart] | None]
    best_fit: float


class Validation(NamedTuple):
    """What cross-validation found of one stage, at its limit on risk."""

    stage: StageName
    max_risk: float
    wrong: int
    caught: int
    right: int
    blocked: int


class _Row(NamedTuple):
    group: str
    labelled: Labelled
    parts: Parts
    #: How many recorded drafts it stands for.
    twins: int = 1


async def learn_scorer(ctx: LearnerContext) -> None:
    """The learning's config must have the scorer on, and no reviewer model."""
    current = Weights.parse(ctx.current.bundle.files[SCORER], SCORER)
    encode = Encoder(ctx.config.scorer.encoder or current.encoder)
    drawn = Best[Case](_MOST_SAMPLES)
    for case in (case for trace in ctx.traces() for case in trace.cases):
        drawn.offer(case.id, (shuffled(case.id),), case)
    found = await ctx.each(
        drawn.items(), lambda case: sample_of(case, ctx.current, encode), "Reading drafts"
    )
    samples = list(filter(None, found))
    weights, validations = train(samples, current)
    if not validations:
        usable = sum(bool(parts) for sample in samples for parts in sample.parts)
        return ctx.say(
            f"scorer: too few labels. It takes {FEWEST_DRAFTS} drafts from five groups, each with "
            f"its conversation and its tools' descriptions, and there are {usable} to learn from."
        )
    for each in validations:
        ctx.say(
            f"{each.stage} turns, cross-validated: above risk {each.max_risk:g} it catches "
            f"{each.caught} of {each.wrong} wrong drafts that the checks pass, and blocks "
            f"{each.blocked} of {each.right} right ones."
        )
    owners = {each.case.user or each.case.session or each.case.group for each in samples}
    changes = {SCORER: Learned(weights.as_text() + "\n", owners)}
    await ctx.propose("scorer", changes, ctx.trial_of_scorer(_SCORER_TURNS))
    return None


async def sample_of(case: Case, pipeline: Pipeline, encode: Encoder) -> Sample | None:
    """Less the drafts on which the scorer would abstain."""
    stage = stage_of(case.conversation, case.toolset)
    if stage is None:
        return None
    context = case.context(pipeline.tool_policies)
    inspection = Inspection(case.conversation, case.toolset, encode)
    drafts, parts = [], list[list[DraftPart] | None]()
    for each in case.drafts:
        rejected = await pipeline.chain.screen(each.draft, context)
        if rejected or not each.draft.calls or can_inspect(each.draft, case.toolset):
            drafts.append(each)
            parts.append(None if rejected else inspection.parts(each.draft))
    return Sample(case._replace(drafts=drafts), stage, parts, inspection.best_fit)


def train(samples: Sequence[Sample], current: Weights) -> tuple[Weights, list[Validation]]:
    """A stage with too few drafts keeps what it had."""
    stages, validations, choice = dict(current.stages), [], current.choice
    for name in sorted({sample.stage for sample in samples}):
        of_stage = [sample for sample in samples if sample.stage == name]
        rows = [row for sample in of_stage for row in _rows(sample)]
        if len(rows) >= FEWEST_DRAFTS and len({row.group for row in rows}) >= _FOLDS:
            stages[name], validation = _train_stage(name, rows, stages.get(name))
            validations.append(validation)
            if name == "opening":
                choice = _train_choice(of_stage, stages[name].table, choice)
    return Weights(current.encoder, stages, choice), validations


def _rows(sample: Sample) -> Iterator[_Row]:
    twins = defaultdict(list)
    for each, parts in zip(sample.case.drafts, sample.parts, strict=True):
        if parts:
            twins[each.draft.fingerprint, each.correct].append((each, parts))
    for (each, parts), *others in twins.values():
        features = [(part.kind, part.features) for part in parts]
        yield _Row(sample.case.group, each, features, 1 + len(others))


def _train_stage(
    name: StageName, rows: list[_Row], before: Stage | None
) -> tuple[Stage, Validation]:
    design = Design([row.parts for row in rows], before.table if before else {})
    wrong, trust = _labels(rows)
    folds = np.array([zlib.crc32(row.group.encode()) % _FOLDS for row in rows])
    unseen = np.zeros(len(rows))
    for fold in range(_FOLDS):
        weights = design.fit(wrong, trust * (folds != fold), _REGULARISATION)
        unseen[folds == fold] = design.risks(weights)[folds == fold]

    twins = [row.twins for row in rows]
    risks, is_wrong = np.repeat(unseen, twins), np.repeat(wrong, twins) > 0
    of_right = risks[~is_wrong]
    limit = before.max_risk if before else 1.0
    if len(of_right) * _FALSE_BLOCKS >= 1:  # With fewer, no such share can be told from none.
        highest = np.quantile(of_right, 1 - _FALSE_BLOCKS, method="higher")
        limit = max(_LOWEST_LIMIT, float(np.ceil(highest * 1000) / 1000))

    table = design.table(design.fit(wrong, trust, _REGULARISATION))
    counts = (is_wrong, risks[is_wrong] > limit, ~is_wrong, of_right > limit)
    validation = Validation(name, limit, *(int(each.sum()) for each in counts))
    return Stage(table, limit, _known_tools(rows, before)), validation


def _labels(rows: Sequence[_Row]) -> tuple[Numbers, Numbers]:
    """Twins, and the drafts of a large group, say much the same thing, so each counts for less."""
    sizes = Counter(row.group for row in rows)
    trust = np.array(
        [row.labelled.trust * row.twins**0.75 / sizes[row.group] ** 0.3 for row in rows]
    )
    return np.array([not row.labelled.correct for row in rows], dtype=float), trust


def _known_tools(rows: Sequence[_Row], before: Stage | None) -> frozenset[str] | None:
    seen = Counter(call.name for row in rows for call in row.labelled.draft.calls)
    earlier = before.tools if before else frozenset()
    if earlier is None or len(seen) >= _MANY_TOOLS:
        return None
    return earlier.union(tool for tool, count in seen.items() if count >= _OFTEN)


def _train_choice(samples: Sequence[Sample], table: Table, before: Table) -> Table:
    draw = random.Random(0)
    rows = [row for sample in samples for row in _choice_rows(sample, table, draw)]
    if len(rows) < FEWEST_DRAFTS:
        return before
    design = Design([row.parts for row in rows], before)
    return design.table(design.fit(*_labels(rows), _REGULARISATION))


def _choice_rows(sample: Sample, table: Table, draw: random.Random) -> Iterator[_Row]:
    """Turns made of a few of a case's drafts, drawn at random so that no place is favoured."""
    case = sample.case
    drafts = [
        (each, None if parts is None else alone(each.draft, parts, table))
        for each, parts in zip(case.drafts, sample.parts, strict=True)
    ]
    for _ in range(min(_CHOICES_PER_CASE, len(drafts) - 1)):
        drawn = draw.sample(drafts, min(len(drafts), draw.randint(2, 7)))
        passed = [(each, candidate) for each, candidate in drawn if candidate]
        candidates = [candidate for _, candidate in passed]
        if any(candidate.draft.calls for candidate in candidates):
            rejected = len(drawn) - len(passed)
            features = agreement_features(candidates, rejected, case.toolset, sample.best_fit)
            rows = (_Row(case.group, e, [s]) for (e, _), s in zip(passed, features, strict=True))
            yield from {row.labelled.draft.fingerprint: row for row in rows}.values()
