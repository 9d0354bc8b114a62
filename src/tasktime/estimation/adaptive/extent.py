"""The range of jobs that a record has seen."""

from operator import le
from typing import Self

from msgspec import Struct

from tasktime.task_types.definition import Vector

WELL_ABOVE, WELL_BELOW = 1.25, 0.5
"""Where an answer starts to say that it is extrapolated. No number depends on these."""


class Extent(Struct, array_like=True, gc=False):
    """The least and the most that a task had of each term."""

    least: Vector
    most: Vector

    @classmethod
    def of(cls, amounts: Vector) -> Self:
        return cls(amounts, amounts)

    def holds(self, amounts: Vector) -> bool:
        return all(map(le, self.least, amounts)) and all(map(le, amounts, self.most))

    def include(self, amounts: Vector) -> None:
        if not self.holds(amounts):
            self.least, self.most = tuple(map(min, self.least, amounts)), tuple(map(max, self.most, amounts))

    def raised(self, amounts: Vector) -> Vector:
        return tuple([least if amount < least else amount for amount, least in zip(amounts, self.least, strict=True)])

    def lowered(self, amounts: Vector) -> Vector:
        return tuple([most if amount > most else amount for amount, most in zip(amounts, self.most, strict=True)])

    def times_beyond(self, amounts: Vector) -> float:
        """How many times the most that was seen the job has of any term, or 1."""
        pairs = zip(amounts, self.most, strict=False)
        return max([amount / most for amount, most in pairs if amount > most > 0], default=1.0)

    def is_well_outside(self, amounts: Vector) -> bool:
        for amount, least, most in zip(amounts, self.least, self.most, strict=False):
            if amount > most * WELL_ABOVE or amount < least * WELL_BELOW:
                return True
        return False
