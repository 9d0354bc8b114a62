"""A term: one cause of a task's time."""

from collections.abc import Mapping
from dataclasses import dataclass

Factors = tuple[tuple[str, float], ...]
"""A product of powers: each a size's name and its exponent."""

SWITCH: Factors = (("model_switched", 1),)


@dataclass(frozen=True)
class Term:
    """Its seconds are its coefficient times its amount, which is the product of its factors over `per`."""

    cause: str
    """The key in `Estimate.terms`."""
    factors: Factors
    coefficient: str = ""
    initial: float = 0.0
    label: str = ""
    """How people say it; shown with the coefficient times `display_scale`, or its inverse for a rate."""
    per: float = 1.0
    display_scale: float = 1.0
    is_rate: bool = False
    published_as: str | None = None
    published_scale: float = 1.0
    curves: str | None = None
    """The term whose units cost more in a bigger job, where this one is the excess. It has no coefficient to show."""

    @property
    def public_name(self) -> str:
        return self.published_as or self.coefficient

    def amount(self, values: Mapping[str, float]) -> float:
        product = 1.0
        for size, power in self.factors:
            product *= values.get(size, 0) ** power
        return product / self.per


def product(**powers: float) -> Factors:
    return tuple(powers.items())
