"""A term: one cause of a task's time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tasktime.domain.errors import InvalidInput, did_you_mean

Factors = tuple[tuple[str, float], ...]
"""A product of powers: each a size's name and its exponent."""

SWITCH: Factors = (("model_switched", 1),)
HIGHEST_POWER = 6
"""Of all a term's factors together."""

_FACTOR = re.compile(r"\s*([A-Za-z_]\w*)\s*(?:\^\s*(\d+\.?\d*|\.\d+)\s*)?")
_LONGEST_TEXT = 400
_LEAST_AMOUNT, _MOST_AMOUNT = 1e-12, 1e40
"""Beyond these a fit's squares would leave the range of a float."""


@dataclass(frozen=True)
class Term:
    """Its seconds are its coefficient times its amount, which is the product of its factors over `per`."""

    cause: str
    """The key in `Estimate.terms`."""
    factors: Factors
    coefficient: str = ""
    initial: float | None = None
    """`None` where nobody has said what a unit might cost."""
    label: str = ""
    """How people say it; shown with the coefficient times `display_scale`, or its inverse for a rate."""
    per: float = 1.0
    display_scale: float = 1.0
    is_rate: bool = False
    published_as: str | None = None
    published_scale: float = 1.0
    public: bool = True
    """It is in Relay's fit and the public endpoint. A term added to a type that Relay has is in neither."""
    curves: str | None = None
    """The term whose units cost more in a bigger job, where this one is the excess. It has no coefficient to show."""

    @property
    def public_name(self) -> str:
        return self.published_as or self.coefficient

    def amount(self, values: Mapping[str, float]) -> float:
        product = 1.0
        for size, power in self.factors:
            product *= values.get(size, 0) ** power
        if _LEAST_AMOUNT <= product <= _MOST_AMOUNT:
            return product / self.per
        return 0.0 if product < _LEAST_AMOUNT else _MOST_AMOUNT / self.per


def product(**powers: float) -> Factors:
    return tuple(powers.items())


def parse_product(field: str, text: object, sizes: Sequence[str]) -> Factors:
    """Read text such as `megapixels * scale^2`. Powers are positive, so more work never takes less time."""
    wanted = 'must be a product of positive powers of sizes, such as "megapixels * scale^2"'
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
        raise InvalidInput(field, wanted)
    powers: dict[str, float] = {}
    for factor in text.replace("**", "^").split("*"):
        if not (found := _FACTOR.fullmatch(factor)) or not (power := float(found[2] or 1)):
            raise InvalidInput(field, f"{wanted}, not {text!r}")
        if found[1] not in sizes:
            hint = did_you_mean(found[1], sizes) or f"; they are: {', '.join(sizes)}"
            raise InvalidInput(field, f"{found[1]} is not one of this type's sizes{hint}")
        powers[found[1]] = powers.get(found[1], 0) + power
    if sum(powers.values()) > HIGHEST_POWER:
        raise InvalidInput(field, f"its powers must add up to at most {HIGHEST_POWER}")
    return tuple(powers.items())


def product_text(factors: Factors) -> str:
    return " * ".join(size if power == 1 else f"{size}^{power:g}" for size, power in factors) or "1"
