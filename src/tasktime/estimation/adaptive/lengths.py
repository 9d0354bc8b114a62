"""How long a model's outputs are. This does not depend on the GPU, so all of a model's records share it."""

import math

from msgspec import Struct

KEPT = 256
NEEDED = 10
ROOMY_BUDGET = 256
CUT_SHORT = 4
"""An output that used up its budget is taken to have wanted this many times more."""


class Lengths(Struct, array_like=True, gc=False):
    recent: list[int] = []
    longest: int = 0
    unforced: int = 0
    """Outputs that had room to be long and ended by themselves. Only these show what no budget means."""

    def add(self, length: int, budget: int | None) -> None:
        if budget is not None and length >= budget:
            length *= CUT_SHORT
        elif budget is None or budget >= ROOMY_BUDGET:
            self.unforced += 1
        self.recent.append(length)
        if length > self.longest:
            self.longest = length
        if len(self.recent) > KEPT and self.recent.pop(0) == self.longest:
            self.longest = max(self.recent)

    def usual(self) -> int | None:
        return sorted(self.recent)[len(self.recent) // 2] if len(self.recent) >= NEEDED else None

    def longest_likely(self, miss_rate: float, at_least: int) -> float | None:
        """A length that about `miss_rate` of outputs exceed, or fewer.

        The longest of n is exceeded once in n + 1 times. Each tenfold step from there to the target doubles it.
        """
        if self.unforced < NEEDED:
            return None
        return max(self.longest * math.pow(2, max(-math.log10(miss_rate * len(self.recent)), 0)), at_least)
