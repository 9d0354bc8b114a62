"""The range of jobs that a record has seen, and what a job outside it might cost."""

import math
from operator import gt
from typing import Self

from msgspec import Struct

from tasktime.estimation.records import dot
from tasktime.task_types.definition import Vector

GROWTH = 1.2
"""A job k times the largest seen is allowed k to this power times that one's duration."""
WELL_ABOVE, WELL_BELOW = 1.25, 0.5


class Extent(Struct, array_like=True, gc=False):
    """Per term: the least and most seen, and how long the task with the most took."""

    least: list[float]
    most: list[float]
    seconds_at_most: list[float]

    @classmethod
    def of(cls, features: Vector, seconds: float) -> Self:
        return cls(list(features), list(features), [seconds] * len(features))

    def include(self, features: Vector, seconds: float) -> None:
        for term, most in enumerate(self.most):
            if features[term] > most:
                self.most[term], self.seconds_at_most[term] = features[term], seconds
            elif features[term] < self.least[term]:
                self.least[term] = features[term]

    def bound(self, weights: Vector, features: Vector, unseen_weights: Vector) -> float:
        """The estimate, plus what the fit cannot know about a job outside the range.

        Jobs that look alike cannot show which term takes the time. So a smaller job is allowed as long as the
        smallest seen, a larger one as if each grown term took all the time, and a term never seen its price in
        `unseen_weights`. Each part grows with the job, so more work never gets a shorter deadline.
        """
        seconds = dot(weights, features)
        if not (any(map(gt, features, self.most)) or any(map(gt, self.least, features))):
            return seconds
        for term, unseen_weight in enumerate(unseen_weights):
            amount, most = features[term], self.most[term]
            if amount > most > 0:
                seconds += self.seconds_at_most[term] * (math.pow(amount / most, GROWTH) - 1)
            elif amount > most:
                seconds += max(unseen_weight - weights[term], 0) * amount
            elif amount < self.least[term]:
                seconds += weights[term] * (self.least[term] - amount)
        return seconds

    def is_well_outside(self, features: Vector) -> bool:
        for amount, least, most in zip(features, self.least, self.most, strict=False):
            if amount > most * WELL_ABOVE or amount < least * WELL_BELOW:
                return True
        return False
