"""Fits the scorer's table from labels on whole drafts, though it weighs their parts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from reviewer_proxy.review.scorer.weights import BIAS, Signs, Table

Numbers = NDArray[np.float64]
Parts = Sequence[tuple[str, Signs]]

#: Some labels are simply wrong, and none of those should drag the weights far.
_NOISE = 0.03
_FIRST_BIAS = -3.0
_SMALLEST_SPREAD = 0.15


class Design:
    """The signs of many drafts as one matrix, with a row for each part."""

    def __init__(self, drafts: Sequence[Parts], prior: Table) -> None:
        known = [(kind, name) for kind, weights in prior.items() for name in weights]
        columns: dict[tuple[str, str], int] = defaultdict(lambda: len(columns))
        columns.update({key: number for number, key in enumerate(known)})
        parts = [part for each in drafts for part in each]
        cells = [
            (row, columns[kind, name], value)
            for row, (kind, signs) in enumerate(parts)
            for name, value in (signs | {BIAS: 1}).items()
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

    def fit(self, wrong: Numbers, trust: Numbers, pull: float) -> Numbers:
        """`pull` holds the weights near the prior, so that few labels move them little."""

        def loss(steps: Numbers) -> tuple[float, Numbers]:
            logits = self._matrix @ self._weights(steps)
            safe = np.exp(-np.bincount(self._owners, np.logaddexp(0, logits)))
            risks = _NOISE + (1 - 2 * _NOISE) * (1 - safe)
            fit = trust @ np.log(np.where(wrong, risks, 1 - risks))
            by_draft = trust * (risks - wrong) / (risks * (1 - risks)) * (1 - 2 * _NOISE) * safe
            by_weight = self._matrix.T @ (by_draft[self._owners] * special.expit(logits))
            slopes = (by_weight - self._means * by_weight[self._biases]) / self._spreads
            return pull / 2 * steps @ steps - fit, slopes + pull * steps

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
        """Steps are in units of each sign's spread about its mean, so that all are pulled alike."""
        moves = steps / self._spreads
        centring = np.bincount(self._biases, moves * self._means, len(moves))
        weights: Numbers = self._prior + moves - centring
        return weights
