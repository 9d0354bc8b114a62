"""The fit: a few Kalman filters over the same non-negative weights, mixed by their recent error.

Each filter assumes that the weights drift at a different rate, from not at all to every task. A steady record
thus gets the precision of a long memory, and a changing one the speed of a short one. Drift touches only the
terms that a task exercised, so a rare term such as the load time is kept however long it goes unseen.

Noise is taken as relative, so long tasks do not drown short ones, and a residual far beyond the usual counts
for less (Huber's weight). The mix is known as multiple-model adaptive estimation.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from tasktime.estimation.serialization import Array
from tasktime.task_types.definition import Definition, Vector

# Variances here are in units of one task's noise variance.
DRIFTS = ((0.0002, 0.00001), (0.1, 0.003), (5.0, 0.03), (1.0, 100.0))
"""Per filter and task: the variance added to the overall speed, and to each weight by itself."""
SPEED_DOUBT = 1000.0
"""The variance of the overall speed before the first sample."""
SHAPE_DOUBT = 100.0
"""The variance of a term's share of the duration when it is first exercised."""
HUBER_SPREADS = 1.75
"""A residual beyond this many spreads counts for less."""
LOSS_MEMORY = 0.95
"""Filters are judged on about their last 20 tasks."""

TINY_SECONDS = 1e-9


class Fit(Struct, array_like=True, gc=False):
    """Arrays hold one column per filter, and covariances are flattened. On arrays this small NumPy's cost is
    per call, and calls without broadcasting cost a third as much."""

    means: Array
    covariances: Array
    losses: list[float]
    """Each filter's recent absolute log error, in units of the record's spread."""
    unseen: list[int]
    """The terms that no sample has exercised yet."""

    @classmethod
    def starting_from(cls, weights: Vector, features: Vector) -> Self:
        means = np.array(weights).repeat(len(DRIFTS)).reshape(len(weights), -1)
        covariances = _outer(means)
        covariances *= _layout(tuple(map(bool, features))).speed_doubt
        return cls(means, covariances, [0.0] * len(DRIFTS), list(range(len(weights))))

    def learn(self, definition: Definition, features: Vector, seconds: float, expected: float, spread: float) -> Vector:
        """Take in one task and return the mixed weights.

        `expected` is what the last mix said of this task, and `spread` its usual absolute log error.
        """
        for term in self.unseen:
            if features[term]:
                self._open_terms(definition, features, seconds)
                break
        x, means, covariances, losses = np.array(features), self.means, self.covariances, self.losses
        drift = _outer(means)
        drift *= _layout(tuple(map(bool, features))).drift
        covariances += drift

        step = x.dot(covariances.reshape(len(x), -1)).reshape(means.shape)
        doubts = x.dot(step).tolist()
        noise, floor = _noise(seconds, expected, spread), seconds / 100
        scales, gaps = [], []
        for index, predicted in enumerate(x.dot(means).tolist()):
            error = abs(math.log((predicted if predicted > floor else floor) / seconds))
            losses[index] = losses[index] * LOSS_MEMORY + error / spread
            scales.append(scale := (abs(doubts[index]) + noise) ** -0.5)
            gaps.append((seconds - predicted) * scale)
        step *= np.array(scales)
        covariances -= _outer(step)
        step *= np.array(gaps)
        means += step

        least = min(losses)
        trust = [math.exp(least - loss) for loss in losses]
        total = sum(trust)
        mix = means.dot([share / total for share in trust]).tolist()
        return _constrained(mix, covariances[:, losses.index(least)].tolist(), []) if min(mix) < 0 else tuple(mix)

    def straightened(self, weights: Vector, terms: int) -> Vector:
        """The linear weights that stand in best for `weights` on the jobs that have been seen."""
        if not any(weights[terms:]):
            return weights[:terms]
        return _constrained(list(weights), self.covariances[:, 0].tolist(), list(range(terms, len(weights))))[:terms]

    def _open_terms(self, definition: Definition, features: Vector, seconds: float) -> None:
        """Doubt a term by what it could cost, not by its prior, which may be wrong by any factor."""
        size, terms = len(features), len(definition.linear)
        doubts = [0.0] * size**2
        for term in self.unseen:
            if features[term]:
                cost = seconds / features[term] * (1 if term < terms else definition.curvature_share)
                doubts[term * size + term] += SHAPE_DOUBT * cost * cost
                if term >= terms:  # curvature takes the place of part of its term, so this job's time stays known
                    own = definition.curved[term - terms]
                    relief = cost * features[term] / features[own]
                    doubts[own * size + own] += SHAPE_DOUBT * relief * relief
                    doubts[own * size + term] = doubts[term * size + own] = -SHAPE_DOUBT * cost * relief
        self.covariances += np.array(doubts)[:, None]
        self.unseen = [term for term in self.unseen if not features[term]]


def _noise(seconds: float, expected: float, spread: float) -> float:
    """The task's noise variance, chosen so that a small step is proportional to the log residual."""
    residual = math.log(seconds / expected)
    logarithmic_mean = (seconds - expected) / residual if abs(residual) > 1e-6 else expected
    return expected * logarithmic_mean * max(abs(residual) / (HUBER_SPREADS * spread), 1)


class _Layout(NamedTuple):
    """Factors on the weights' outer product, zero wherever a term is not exercised."""

    speed_doubt: Array
    drift: Array


@cache
def _layout(exercised: tuple[bool, ...]) -> _Layout:
    among, alone = np.outer(exercised, exercised).reshape(-1, 1), np.diag(exercised).reshape(-1, 1)
    speed, each = np.array(DRIFTS).T
    return _Layout(among * np.full(len(DRIFTS), SPEED_DOUBT), among * speed + alone * each)


def _outer(columns: Array) -> Array:
    """Each column's outer product with itself, flattened."""
    product: Array = columns.repeat(len(columns), 0)
    product *= columns.reshape(1, -1).repeat(len(columns), 0).reshape(product.shape)
    return product


def _constrained(weights: list[float], covariance: list[float], to_zero: list[int]) -> Vector:
    """The likeliest weights that are zero at `to_zero` and negative nowhere.

    Each is pinned in turn, the most clearly negative first, and the weights that made up for it give way.
    """
    size = len(weights)
    pinned: list[tuple[int, list[float]]] = []
    while to_zero or min(weights) < 0:
        if to_zero:
            term = to_zero.pop()
        else:
            term = min([(-w * w / (covariance[i * size + i] or 1), i) for i, w in enumerate(weights) if w < 0])[1]
        links = covariance[term * size : term * size + size]
        variance = abs(links[term])
        for other, other_links in pinned:
            share = other_links[term] / other_links[other]
            links = [own - share * theirs for own, theirs in zip(links, other_links, strict=False)]
        if links[term] > 1e-9 * variance:
            for other, _ in pinned:
                links[other] = 0.0
            shift = weights[term] / links[term]
            weights = [weight - shift * link for weight, link in zip(weights, links, strict=False)]
            pinned.append((term, links))
        weights[term] = 0.0
    return tuple(weights)
