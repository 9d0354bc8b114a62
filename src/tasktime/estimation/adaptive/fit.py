"""The fit: two Kalman filters over the same non-negative weights, mixed by their recent error.

The steady filter assumes that only the overall speed moves, and slowly. The restless one assumes that each weight
may change with every task. A stable record thus gets the precision of a long memory, and a changing one the speed
of a short one. Drift touches only the terms that a task exercised, so a rare term such as the load time is kept
however long it goes unseen. The mix is known as multiple-model adaptive estimation.
"""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec import Struct

from tasktime.estimation.adaptive.unknowns import SHORT_MEMORY
from tasktime.estimation.serialization import Array
from tasktime.task_types.definition import Vector

# Variances are in units of one task's noise.
STEADY_DRIFT = 0.003
"""The variance by which the steady filter expects the overall speed to move with each task."""
RESTLESS_DRIFT = 10.0
"""The variance by which the restless filter expects each weight to move."""
FIRST_DOUBT = 100.0
"""The variance of a term's share of the duration, when a task first exercises it."""
HUBER_SPREADS = 2.0
"""An error beyond this many times the usual one counts for less."""

TINY_SECONDS = 1e-9
_ROUNDING = 1e-9
_DEAREST = 1e30  # seconds a unit; keeps a square finite


class Filter(Struct, array_like=True, gc=False):
    """A normal belief about the weights."""

    mean: Array
    covariance: Array
    loss: float = 0.0
    """Its recent absolute log error, in spreads."""

    def drift_together(self, exercised: Array, variance: float) -> None:
        moving = self.mean * exercised
        self.covariance += _outer(variance * moving, moving)

    def drift_apart(self, exercised: Array, variance: float) -> None:
        moving = self.mean * exercised
        self.covariance.flat[:: len(moving) + 1] += variance * moving * moving  # the diagonal

    def update(self, x: Array, seconds: float, noise: float) -> float:
        """Take in one measurement of x · weights, and return what was predicted for it."""
        predicted = float(x.dot(self.mean))
        link = self.covariance.dot(x)  # P x
        gain = link / (abs(float(x.dot(link))) + noise)  # K = P x / (xᵀ P x + R)
        self.mean += gain * (seconds - predicted)  # w ← w + K (y − xᵀ w)
        self.covariance -= _outer(gain, link)  # P ← P − K xᵀ P
        self.mean = _non_negative(self.mean, self.covariance)
        return predicted


class Fit(Struct, array_like=True, gc=False):
    steady: Filter
    restless: Filter
    first_doubts: list[float]
    """Each weight's variance when a task first exercised it, or 0 while none has."""

    @classmethod
    def starting_from(cls, weights: Vector, features: Vector) -> Self:
        """Begin with weights whose proportions are a guess, and whose overall speed is unknown."""
        size = len(weights)
        filters = [Filter(np.array(weights), np.zeros((size, size))) for _ in range(2)]
        for belief in filters:
            belief.drift_together(np.sign(_padded(features[:size], size)), FIRST_DOUBT)
        return cls(filters[0], filters[1], [0.0] * size)

    def open_terms(self, features: Vector, seconds: float, shares: Vector) -> None:
        """Doubt a new term by what it could cost this task, not by its first weight, which may be off by any factor."""
        if (more := len(features) - len(self.first_doubts)) > 0:
            self.first_doubts += [0.0] * more
            for belief in (self.steady, self.restless):
                belief.mean, belief.covariance = np.pad(belief.mean, (0, more)), np.pad(belief.covariance, (0, more))
        for term, amount in enumerate(features):
            if amount and not self.first_doubts[term]:
                self.first_doubts[term] = doubt = FIRST_DOUBT * shares[term] * min(seconds / amount, _DEAREST) ** 2
                for belief in (self.steady, self.restless):
                    belief.covariance[term, term] += doubt

    def learn(self, features: Vector, seconds: float, noise: float, spread: float, weight: float) -> None:
        """The task's `weight` is 1 if it ran alone, and less under load.

        Tasks that overlap finish out of order, the quick ones first, which the restless filter would take for
        changes of speed. So under load it behaves as the steady one does.
        """
        x = _padded(features, len(self.first_doubts))
        exercised = np.sign(x)
        self.steady.drift_together(exercised, weight * STEADY_DRIFT)
        if weight < 1:
            self.restless.drift_together(exercised, weight * STEADY_DRIFT)
        else:
            self.restless.drift_apart(exercised, RESTLESS_DRIFT)
        for belief in (self.steady, self.restless):
            predicted = max(belief.update(x, seconds, noise), TINY_SECONDS)
            belief.loss = belief.loss * (1 - SHORT_MEMORY) + abs(math.log(predicted / seconds)) / spread

    def learn_part(self, features: Vector, seconds: float, noise: float) -> None:
        """Take in a part of a task that the server measured by itself."""
        x = _padded(features, len(self.first_doubts))
        for belief in (self.steady, self.restless):
            belief.drift_apart(np.sign(x), STEADY_DRIFT)
            belief.update(x, seconds, noise)

    def weights(self) -> Vector:
        """Each filter counts in proportion to exp(−its loss)."""
        trust = (1 + math.tanh((self.restless.loss - self.steady.loss) / 2)) / 2
        return tuple((trust * self.steady.mean + (1 - trust) * self.restless.mean).tolist())

    def straightened(self, weights: Vector, curvature: range) -> Vector:
        """The weights before `curvature` that stand in best for all of them, on the jobs that have been seen."""
        mean = _non_negative(_padded(weights, len(self.first_doubts)), self.steady.covariance, curvature)
        return tuple(mean[: curvature.start].tolist())

    def not_told_apart(self, curvature: range) -> tuple[int, ...]:
        """The terms before `curvature` whose doubt the tasks have not brought below a tenth of what it was."""
        variances = self.steady.covariance.diagonal().copy()
        given: list[_Pin] = []
        for term in curvature:
            if pin := _pin(self.steady.covariance, term, given):
                given.append(pin)
                variances -= pin[0] * pin[1]
        return tuple(term for term in range(curvature.start) if variances[term] > self.first_doubts[term] / 10)


def relative_noise(seconds: float, expected: float, spread: float) -> float:
    """A task's noise variance, chosen so that a small step of the fit is proportional to the log residual.

    Long tasks thus do not drown short ones. A residual far beyond the usual counts for less (Huber's weight).
    """
    residual = math.log(seconds / expected)
    logarithmic_mean = (seconds - expected) / residual if abs(residual) > 1e-6 else expected
    return expected * logarithmic_mean * max(abs(residual) / (HUBER_SPREADS * spread), 1)


_Pin = tuple[Array, Array]


def _pin(covariance: Array, term: int, given: list[_Pin]) -> _Pin | None:
    """The gain and the link of measuring one weight exactly, given those measured before; `None` if they imply it."""
    link = covariance[term]
    for other_gain, other_link in given:
        link = link - other_gain * other_link[term]
    return (link / link[term], link) if link[term] > _ROUNDING * abs(covariance[term, term]) else None


def _non_negative(mean: Array, covariance: Array, zero: Iterable[int] = ()) -> Array:
    """The likeliest weights that are negative nowhere, and 0 at `zero`.

    Each is pinned at 0 in turn, and the weights that made up for it give way.
    """
    waiting, pinned = list(zero), []
    given: list[_Pin] = []
    while waiting or mean[lowest := int(mean.argmin())] < 0:
        term = waiting.pop() if waiting else lowest
        if pin := _pin(covariance, term, given):
            given.append(pin)
            mean = mean - pin[0] * mean[term]
        pinned.append(term)
        for each in pinned:
            mean[each] = 0.0
    return mean


def _outer(column: Array, row: Array) -> Array:
    product: Array = column[:, None].dot(row[None])  # half the cost of np.outer at this size
    return product


def _padded(features: Vector, size: int) -> Array:
    return np.array(features + (0.0,) * (size - len(features)))
