"""Load: how many other tasks a task shares its worker with."""

import math
from typing import NamedTuple

from msgspec import Struct, field

from tasktime.domain.conditions import Conditions
from tasktime.estimation.adaptive.quantile import Quantile
from tasktime.estimation.tuning import Tuning

MOST_LOAD = 1e6


class Load(NamedTuple):
    ahead: float
    """The others in flight at its start, which it may have to wait for."""
    beside: float
    """The mean number in flight while it runs, which share the GPU with it."""

    @staticmethod
    def of(ahead: float, beside: float) -> "Load":
        """Within a range and a precision that keep the fit's arithmetic finite."""
        if not (ahead or beside):
            return ALONE
        return Load(round(min(float(ahead), MOST_LOAD), 2), round(min(float(beside), MOST_LOAD), 2))

    @property
    def news(self) -> float:
        """How much a task at this load counts towards forgetting the past: 1 if it ran alone.

        Tasks that overlap meet the same luck, so a burst of 100 says about as much as 10 tasks in a row.
        """
        load = max(self)
        return 1 / math.sqrt(1 + load) if load >= 1 else 1.0


ALONE = Load(0.0, 0.0)


class Crowding(Struct, array_like=True, gc=False):
    """The loads that a record has seen, and from them the load that a task will meet.

    The fit learns from the mean load during a task, which is known only at its end. So an answer needs a forecast.
    `seconds` below is how long the task would take at the load of its start.
    """

    usual: float = 0.0
    peak: float = 0.0
    """The highest recent load. It fades over about 1 / the miss rate tasks."""
    least: Load | None = None
    most: Load = ALONE
    rise: Quantile = field(default_factory=Quantile)
    """Corrects the first guess at how many more tasks may arrive."""

    def stated(self, conditions: Conditions) -> Load:
        """The load as far as it is stated, and otherwise the usual one."""
        ahead, beside = conditions.in_flight, conditions.mean_in_flight
        if ahead is None and beside is None:
            return Load.of(self.usual, self.usual)
        return Load.of((beside or 0) if ahead is None else ahead, (ahead or 0) if beside is None else beside)

    def likely(self, conditions: Conditions, seconds: float) -> Load:
        """A load that is rising goes on to the usual one, as far as the task lasts."""
        load = self.stated(conditions)
        if conditions.mean_in_flight is not None or not conditions.in_flight_growth:
            return load
        rise = min(conditions.in_flight_growth * seconds, max(self.usual - load.ahead, 0))
        return Load(load.ahead, load.ahead + rise)

    def highest(self, conditions: Conditions, seconds: float, tuning: Tuning) -> Load:
        """A load that the task is unlikely to exceed. Tasks that come with it may be served before it."""
        ahead = self.peak if conditions.in_flight is None else float(conditions.in_flight)
        now = max(ahead, conditions.mean_in_flight or 0.0)
        rise = self._rise(now, conditions, seconds, tuning)
        if now < 1:  # a quiet worker is given no more room than a recent task has needed
            rise = min(rise, self.peak)
        least = self.least or ALONE
        return Load(max(ahead + rise, least.ahead), max(now + rise, least.beside))

    def within_seen(self, load: Load) -> tuple[Load, float]:
        """The nearest load that is no higher than those seen, and how many times higher this one is."""
        most = self.most
        times = max((1 + load.ahead) / (1 + most.ahead), (1 + load.beside) / (1 + most.beside), 1.0)
        return Load(min(load.ahead, most.ahead), min(load.beside, most.beside)), times

    def learn(
        self, met: Load, at_start: Conditions, seconds: float, tasks: int, miss_rate: float, tuning: Tuning
    ) -> None:
        """Every task that ends shows what load there is, even one that timed out. `tasks` have ended before it."""
        ahead = self.peak if at_start.in_flight is None else at_start.in_flight
        if met.beside > ahead + self._rise(ahead, at_start, seconds, tuning):
            self.rise.missed()
        else:
            self.rise.met(miss_rate)
        self.peak = max(self.peak * (1 - miss_rate * met.news), *met)
        self.usual += (met.beside - self.usual) * max(1 / (tasks + 1), tuning.long_memory)

    def include(self, load: Load) -> None:
        """The fit has learned from a task at this load."""
        if load == self.least:
            return
        least = self.least or load
        self.least = Load(min(load.ahead, least.ahead), min(load.beside, least.beside))
        self.most = Load(max(load.ahead, self.most.ahead), max(load.beside, self.most.beside))

    def _rise(self, now: float, conditions: Conditions, seconds: float, tuning: Tuning) -> float:
        """A load that is rising goes on, even past the peak, and more tasks may arrive unforeseen."""
        trend = min(tuning.headroom * (conditions.in_flight_growth or 0) * seconds, tuning.headroom * self.peak - now)
        return max(trend, (now / tuning.arrivals + tuning.arrivals) * self.rise.factor(tuning))
