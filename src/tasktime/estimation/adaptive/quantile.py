"""A high quantile, tracked from whether each task went over it."""

from msgspec import Struct

from tasktime.estimation.tuning import Tuning


class Quantile(Struct, array_like=True, gc=False):
    """A factor of 1 or more on a first guess. It grows with each miss and shrinks a little with each task within it.

    It comes to rest where the misses are at the target, whatever the shape of the noise, as in adaptive
    conformal inference. The first miss is free, so that one odd task changes nothing.
    """

    debt: float = 0.0
    """The misses beyond the target."""

    def factor(self, tuning: Tuning) -> float:
        return float(tuning.quantile_step ** (self.debt - 1)) if self.debt > 1 else 1.0

    def missed(self) -> None:
        self.debt += 1

    def met(self, miss_rate: float) -> None:
        self.debt = max(self.debt - miss_rate, 0.0)
