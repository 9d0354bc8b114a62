"""How far tasks end from their estimates. Errors are log ratios."""

import math
from typing import Self

from msgspec import Struct

from tasktime.estimation.tuning import Tuning

ERRORS_KEPT = 64
OUTSIDE = 0.1
"""The share of tasks that end below an estimate's range, and the share that end above it."""


class Noise(Struct, array_like=True, gc=False):
    spread: float
    """The usual absolute error of the fit, given the conditions as they turned out."""
    errors: list[float]
    """Recent errors of the estimate, given only what was known at the start."""
    tasks: float = 0.0
    """The sum of their `news`, which is 1 for a task that ran alone and less under load."""

    @classmethod
    def unknown(cls, tuning: Tuning) -> Self:
        return cls(tuning.first_spread, [])

    def learn(self, fit_error: float, forecast_error: float, news: float, tuning: Tuning) -> None:
        whole_tasks, self.tasks = int(self.tasks), self.tasks + news
        error = min(abs(fit_error), tuning.outlier_ratio * self.spread) + tuning.least_spread
        self.spread += (error - self.spread) * news * max(2 / (self.tasks + 2), tuning.short_memory)
        if int(self.tasks) > whole_tasks or len(self.errors) < ERRORS_KEPT:
            self.errors.append(forecast_error)
            del self.errors[:-ERRORS_KEPT]

    def range(self, news: float) -> tuple[float, float]:
        """The factors on an estimate between which 8 of 10 tasks end."""
        if len(self.errors) < 1 / OUTSIDE:
            return math.exp(-2 * self.spread), math.exp(2 * self.spread)
        # Under load a task has more luck in common with those just before it than with those to come, so reach further.
        share = OUTSIDE if news == 1 else OUTSIDE * 2 / 3
        ranked, outside = sorted(self.errors), max(round(share * (len(self.errors) + 1)), 1)
        return math.exp(min(ranked[outside - 1], 0)), math.exp(max(ranked[-outside], 0))

    def cushion(self, miss_rate: float, under_load: bool, tuning: Tuning) -> float:
        """A first guess at the share by which all but `miss_rate` of tasks exceed the fit, at most.

        Under load, delays compound: a task that is held up meets more tasks, which hold it up again.
        """
        share = tuning.cushion_spreads * self.spread
        return (math.expm1(min(share, 100)) if under_load else share) * math.pow(0.01 / miss_rate, tuning.tail_exponent)
