"""How long a model's outputs are. This does not depend on the GPU, so all of a model's records share it."""

import math

from msgspec import Struct

from tasktime.estimation.tuning import Tuning

KEPT = 256


class Lengths(Struct, array_like=True, gc=False):
    recent: list[float] = []
    longest: float = 0
    unforced: int = 0
    """Outputs that had room to be long and ended by themselves. Only these show what no budget means."""

    def add(self, length: float, budget: int | None, roomy_budget: int, tuning: Tuning) -> None:
        if budget is not None and length >= budget:
            length *= tuning.backoff_step
        elif budget is None or budget >= roomy_budget:
            self.unforced += 1
        self.recent.append(float(length))
        self.longest = max(self.longest, float(length))
        if len(self.recent) > KEPT and self.recent.pop(0) == self.longest:
            self.longest = max(self.recent)

    def quantiles(self, outside: float) -> list[float]:
        """A short, the median and a long output. The share `outside` is shorter than the first."""
        ranked = sorted(self.recent)
        return [ranked[int(share * len(ranked))] for share in (outside, 1 / 2, 1 - outside)]

    def longest_likely(self, miss_rate: float) -> float:
        """A length that about `miss_rate` of outputs exceed, or fewer.

        The longest of n is exceeded once in n + 1 times. Each tenfold step from there to the target doubles it.
        """
        return self.longest * math.pow(2, max(-math.log10(miss_rate * len(self.recent)), 0))
