"""A miss rate, judged by one rule wherever it is shown."""

import math
from typing import NamedTuple, Self

from tasktime.backtesting.scores import Scores
from tasktime.presentation import units
from tasktime.settings import Settings


def target_of(settings: Settings) -> float | None:
    """A fixed multiplier aims at no rate."""
    return settings.target_miss_rate if settings.policy == "adaptive" and not settings.timeout_multiplier else None


class Misses(NamedTuple):
    missed: int
    tasks: int
    target: float | None

    @classmethod
    def of(cls, scores: Scores, target: float | None) -> Self:
        return cls(round((scores.miss_percent or 0) / 100 * scores.warm_rows), scores.warm_rows, target)

    @property
    def rate(self) -> str:
        return units.percent(self.missed / self.tasks if self.tasks else None)

    @property
    def is_over_target(self) -> bool:
        """By more than chance explains: two standard deviations of a Poisson count, and one miss besides."""
        if self.target is None:
            return False
        expected = self.target * self.tasks
        return self.missed > expected + 2 * math.sqrt(expected) + 1

    @property
    def tone(self) -> str:
        if self.is_over_target:
            return "bad"
        return "warn" if self.target is not None and self.missed > self.target * self.tasks else ""

    @property
    def counts(self) -> str:
        return f"{self.missed:,} of {self.tasks:,}" if self.tasks else "none scored yet"

    @property
    def aim(self) -> str:
        if self.target is None:
            return "no target"
        return f"{'over target' if self.is_over_target else 'target'} {units.percent(self.target)}"
