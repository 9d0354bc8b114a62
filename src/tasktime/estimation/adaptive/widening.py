"""The widening: the tracked quantile that corrects a deadline's cushion."""

import math

from msgspec import Struct, field

from tasktime.estimation.adaptive.quantile import Quantile
from tasktime.estimation.tuning import Tuning


class Widening(Struct, array_like=True, gc=False):
    """Timeouts feed the quantile too, though a timeout does not say whether its task was slow or hung.

    Widening finds out: a task that times out at the widest has hung. The quantile then falls back to what finished
    tasks needed, and the next timeouts are taken for hangs as well. An `overrun` is a task's time over its deadline.
    """

    quantile: Quantile = field(default_factory=Quantile)
    needed: float = 1.0
    """The largest factor that a finished task has needed since there was no debt."""
    excused: float = 0.0
    """How many timeouts are still to be taken for hangs."""

    def factor(self, tuning: Tuning) -> float:
        return self.quantile.factor(tuning)

    def finished(self, overrun: float, miss_rate: float, tuning: Tuning) -> None:
        needed = overrun * self.factor(tuning)
        if needed > tuning.widest:  # no widening would have saved it
            return
        self.needed = max(self.needed, needed) if self.quantile.debt else 1.0
        if overrun > 1:
            self.quantile.missed()
        elif self.excused > 0:
            self.excused -= miss_rate
        else:
            self.quantile.met(miss_rate)

    def timed_out(self, overrun: float, tuning: Tuning) -> None:
        if self.excused > 0:
            self.excused -= 1
        elif overrun * self.factor(tuning) < tuning.widest:
            self.quantile.missed()
        else:
            self.quantile.debt = min(self.quantile.debt, 1 + math.log(self.needed, tuning.quantile_step))
            self.excused = 1 / tuning.long_memory
