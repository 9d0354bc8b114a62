"""How long a model's outputs are. This does not depend on the GPU, so all of a model's records share it."""

import math

from msgspec import Struct

KEPT = 256
NEEDED = 10
CUT_SHORT = 4
"""An output that used up its budget is taken to have wanted this many times more."""


class Lengths(Struct, array_like=True, gc=False):
    recent: list[int] = []
    longest: int = 0

    def add(self, length: int, budget: int | None) -> None:
        if budget is not None and length >= budget:
            length *= CUT_SHORT
        self.recent.append(length)
        if length > self.longest:
            self.longest = length
        if len(self.recent) > KEPT and self.recent.pop(0) == self.longest:
            self.longest = max(self.recent)

    def usual(self) -> int | None:
        return sorted(self.recent)[len(self.recent) // 2] if len(self.recent) >= NEEDED else None

    def longest_likely(self, miss_rate: float) -> float | None:
        """A length that about `miss_rate` of outputs exceed, or fewer.

        The longest of n is exceeded once in n + 1 times. Each tenfold step from there to the target doubles it.
        """
        if len(self.recent) < NEEDED:
            return None
        return self.longest * math.pow(2, max(-math.log10(miss_rate * len(self.recent)), 0))
