"""What nobody knows when a job starts, as recent tasks show it: its output's length, the load that it will meet,
a delay such as a model load, and its luck.

Each is read from the ranks of recent values, as in conformal prediction, so none assumes a shape for its noise.
*Beyond* is the share of tasks that exceed a value: the 99th percentile has 0.01 beyond it.
"""

import math
import struct
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct, field

from tasktime.domain.conditions import Conditions
from tasktime.estimation.adaptive.features import ALONE, WELL_ABOVE, WELL_BELOW, Load
from tasktime.estimation.policy import Job
from tasktime.estimation.serialization import Array
from tasktime.settings import Settings

SHARES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.997, 0.999)
"""The points of the distribution, besides the deadline's."""
FEWEST_KEPT, MOST_KEPT = 250, 1000
"""A window holds the fewest at a miss rate of 1%, so that two or three values lie beyond the deadline. A stricter
rate needs more than the most, so its window's top is remembered after it has left."""
MOST_REMEMBERED = 2500
RARE = 0.05
"""A value with less than this share beyond it is in the tail."""
TAIL_RANK = 20
"""A tail starts at this rank from the top, and its slope is measured from there to the second largest."""
LEAST_SLOPE, MOST_SLOPE = 0.1, 0.55
"""A tenfold step in rarity makes a value from 1.3 to 3.5 times as large."""
SHORT_MEMORY, LONG_MEMORY = 0.05, 0.01
"""The weight of the newest task in what must follow a change quickly, and in what describes the usual task."""


class Levels(NamedTuple):
    """The points of the distribution, from the shortest duration to the longest."""

    miss_rate: float
    shares: tuple[float, ...]
    median: int
    deadline: int
    """The places of one half, and of 1 − the miss rate."""
    beyond: Array
    """For each point, its own *rare* share and a *mild* one: 0.001 and 0.1 for the 99.9th percentile.

    Two independent unknowns are that rare together along a circle of their normal scores. One at the rare share
    with the other at the mild one is a corner of the octagon around that circle.
    """
    first_luck: Array
    """The luck at those shares until it is learned, and the least that rare luck is ever taken to be."""
    kept: int
    remembered: int
    enough: int
    """How many values a window holds, for how many more it remembers its top, and how many it needs."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        miss_rate = settings.target_miss_rate
        normal, deadline = NormalDist(), min(1 - miss_rate, math.nextafter(1, 0))
        shares = tuple(sorted({*SHARES, deadline}))
        scores = [normal.inv_cdf(share) for share in shares]
        beyond = np.array([[normal.cdf(-score), normal.cdf(-score * math.tan(math.pi / 8))] for score in scores])
        beyond = np.maximum(beyond, 1e-16)
        # Laplace's law, whose mean absolute value is one spread, with a heavier tail.
        bad = np.maximum(-np.log(2 * beyond), HARDEST_LUCK * (0.01 / beyond) ** LUCK_TAIL)
        luck = np.where(beyond < 1 / 2, bad, FIRST_SPREAD * np.log(2 - 2 * beyond))
        needed = round(min(max(FEWEST_KEPT * 0.01 / miss_rate, FEWEST_KEPT), MOST_REMEMBERED))
        kept = min(needed, MOST_KEPT)
        return cls(
            miss_rate,
            shares,
            shares.index(0.5),
            shares.index(deadline),
            beyond,
            luck,
            kept,
            needed - kept,
            settings.warmup_samples,
        )


class Window(Struct, array_like=True, gc=False):
    """The latest values of a logarithm, oldest first. Two bytes hold one to within half a percent."""

    packed: bytearray = field(default_factory=bytearray)
    unread: int = 0
    tail_from: float = 0.0
    top: float = -100.0
    top_age: int = 0
    """The highest that the second largest value has lately been, and how many values have come since it was."""

    def __len__(self) -> int:
        return len(self.packed) // 2

    def add(self, value: float, most: int, times: int = 1) -> bool:
        """Returns whether to `read` it again: a value has entered the tail, or a sixteenth of them are new."""
        self.packed += struct.pack("<e", value) * times
        del self.packed[: -2 * most]
        self.unread += times
        return value > self.tail_from or 16 * self.unread > len(self)

    def read(self, beyond: Array, remembered: int = 0, caution: float = 1.0) -> Array:
        """The values with those shares beyond them. Of n values, the kth largest has k / (n + 1) beyond it.

        The largest is left out, so that it takes two odd tasks to move an answer far. The other top ranks are too
        few to trust alone, so a rare value is at least that of an exponential tail (Weissman's estimate): each
        e-fold in rarity adds a slope. `caution` reads that tail as if the shares were so many times rarer.
        """
        count, largest_first = len(self), np.sort(np.frombuffer(self.packed, "<f2").astype(float))[::-1]
        ranks, tail_rank = beyond * (count + 1), max(min(TAIL_RANK, count // 2), 3)
        seen = largest_first.take(np.maximum(ranks.round().astype(int), 2) - 1, mode="clip")
        second, self.tail_from = largest_first.take([1, tail_rank - 1], mode="clip").tolist()
        self.top_age += self.unread
        if second >= self.top or self.top_age > remembered:
            self.top, self.top_age = second, 0
        seen = np.where(ranks < 2, self.top, seen)
        slope = (second - self.tail_from) / math.log(tail_rank / 2)
        tail = self.tail_from + min(max(slope, LEAST_SLOPE), MOST_SLOPE) * np.log(caution * tail_rank / ranks)
        self.unread = 0
        found: Array = np.where((ranks < tail_rank) & (beyond < RARE), np.maximum(tail, seen), seen)
        return found


# Luck

FIRST_SPREAD = 0.3
LEAST_SPREAD = 0.006
"""Added to every error, since a run of tasks that take just the same time promises little."""
MOST_SPREADS = 5.0
"""An error counts as at most this many spreads in the spread itself."""
HARDEST_LUCK = 3.9
"""The luck at which a task meets the hardest case. By Laplace's law, one task in 100 has it."""
LUCK_TAIL = 0.65
"""Real errors have a heavy tail. Rare bad luck is taken to grow at least with its rarity to this power."""


class Luck(Struct, array_like=True, gc=False):
    """How far tasks end from the time that was expected for their real output.

    Good luck is the log of a task's time over the expected one. Bad luck is counted in *spreads*. The spread is the
    fit's usual absolute log error, and follows a change within about 20 tasks. So what calm times have shown carries
    over to rough ones, as in filtered historical simulation.
    """

    spread: float = FIRST_SPREAD
    tasks: float = 0.0
    window: Window = field(default_factory=Window)
    """Holds the inverse hyperbolic sine, which is a logarithm that takes either sign."""
    learned: Array | None = None
    """The luck at `Levels.beyond`, once the record is ready. Tasks that overlapped count for less towards that."""

    def add(self, luck: float, times: int, levels: Levels) -> None:
        if self.window.add(math.asinh(luck), levels.kept, times) and self.tasks >= levels.enough - 1:
            least = np.where(levels.beyond < RARE, levels.first_luck, -np.inf)
            self.learned = np.maximum(np.sinh(self.window.read(levels.beyond, levels.remembered)), least)

    def learn_spread(self, log_error: float, weight: float) -> None:
        self.tasks += weight
        error = min(abs(log_error), MOST_SPREADS * self.spread) + LEAST_SPREAD
        self.spread += (error - self.spread) * weight * max(2 / (self.tasks + 2), SHORT_MEMORY)


# The output's length

LENGTH_CAUTION = 2.0
"""What people ask a model changes, and a killed answer shows no length. So lengths are read as this much rarer."""
BUDGET_RATIO = 4
"""Budgets are *alike* from one power of this up to the next: 1,024 to 4,095, for example."""
_NO_BUDGET, _LARGEST_BUDGETS = -1, 9


class Lengths(Struct, array_like=True, gc=False):
    """How long a model's outputs are, for each kind of budget. All of a model's records share this."""

    windows: dict[int, Window] = {}
    learned: dict[int, Array] = {}
    """The lengths at `Levels.beyond`, for the kinds that have had `warmup_samples` outputs."""

    def add(self, length: int, budget: int | None, times: int, levels: Levels) -> None:
        """An output that its budget cut short counts as using up any like budget."""
        kind = _kind_of(budget)
        if budget is not None and length >= budget:
            length = max(length, BUDGET_RATIO ** (kind + 1))
        window = self.windows.get(kind) or self.windows.setdefault(kind, Window())
        if window.add(math.log1p(length), levels.kept, times) and len(window) >= min(levels.enough, levels.kept):
            logs = window.read(levels.beyond, levels.remembered, LENGTH_CAUTION)
            self.learned[kind] = np.expm1(logs).round()

    def for_budget(self, budget: int | None) -> tuple[Array | None, bool]:
        """The lengths at `Levels.beyond`, and whether requests with such budgets, or with larger ones, have shown them.

        Otherwise they are those of the requests that had most room, which is only a guess.
        """
        own = _kind_of(budget)
        if own in self.learned:
            return self.learned[own], True
        if shown := [kind for kind in self.learned if kind > own > _NO_BUDGET]:
            return self.learned[min(shown)], True
        return self.learned.get(_NO_BUDGET if _NO_BUDGET in self.learned else max(self.learned, default=0)), False


def _kind_of(budget: int | None) -> int:
    return _NO_BUDGET if budget is None else min(int(math.log(budget + 0.5, BUDGET_RATIO)), _LARGEST_BUDGETS)


# Load

HEADROOM = 2.0
"""A rising load may go on this many times as fast, to this many times the highest seen."""
ARRIVALS = 3.0
"""Where tasks overlap, this many more may come unforeseen, and one more for each this many in flight."""

Start = Literal["alone", "busy", "untold"]
"""What a task found on its worker. `untold` is where nobody said."""


class Crowding(Struct, array_like=True, gc=False):
    """The loads that a record has seen, and from them the load that a task will meet.

    The fit learns from the mean load during a task, which is known only at its end. `seconds` below is how long
    the task would take at the load of its start.
    """

    usual: float = 0.0
    least: Load | None = None
    most: Load = ALONE
    """These two are of the tasks that the fit has learned."""
    peak: float = 0.0
    windows: dict[Start, Window] = {}
    """How many times the load foreseen for them tasks have met, by what was known of it at their start."""
    surprises: dict[Start, float] = {}
    """From each window, the factor that all but the miss rate of tasks stay within."""
    swing: float = 0.0
    """The usual variance of the load while one task runs. For a random walk, that is half the square of the distance
    from its start to its mean."""
    least_lately: float = 0.0
    """The lightest load that the fit still follows. It falls at once, and rises towards the load of later tasks."""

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

    def highest(self, conditions: Conditions, seconds: float) -> Load:
        """A load that the task is unlikely to exceed. Tasks that come with it may be served before it."""
        now, least = max(conditions.in_flight or 0, conditions.mean_in_flight or 0), self.least or ALONE
        foreseen, surprise = self._foreseen(conditions, seconds), self.surprises.get(_start_of(conditions), 1.0)
        surprising = min((1 + foreseen) * surprise - 1, HEADROOM * self.peak)
        rise = max(foreseen, surprising) - now
        return Load(max((conditions.in_flight or 0) + rise, least.ahead), max(now + rise, least.beside))

    def within_seen(self, load: Load) -> tuple[Load, float]:
        """The nearest load that is no higher than those seen, and how many times higher this one is."""
        most = self.most
        times = max((1 + load.ahead) / (1 + most.ahead), (1 + load.beside) / (1 + most.beside), 1.0)
        return Load(min(load.ahead, most.ahead), min(load.beside, most.beside)), times

    def is_well_outside(self, in_flight: int | None) -> bool:
        low, high = WELL_BELOW * (1 + self.least_lately), WELL_ABOVE * (1 + self.most.ahead)
        return in_flight is not None and not low <= 1 + in_flight <= high

    def shows_cost(self, conditions: Conditions) -> bool:
        """Whether tasks have run near that load, and at loads far enough apart to tell what load costs."""
        has_varied = 1 + (self.least or ALONE).beside <= WELL_BELOW * (1 + max(self.most))
        return has_varied and not self.is_well_outside(conditions.in_flight)

    def learn(self, met: Load, at_start: Conditions, seconds: float, tasks: int, miss_rate: float) -> None:
        """Every task that ends shows what load there is, even one that timed out. `tasks` have ended before it."""
        if met is ALONE and not self.peak:
            return
        surprises: dict[Start, float] = {"untold": 1 + max(met)}
        surprises.setdefault(_start_of(at_start), (1 + met.beside) / (1 + self._foreseen(at_start, seconds)))
        for start, surprise in surprises.items():
            if start not in self.windows:  # all tasks before the first load ran alone
                self.windows[start] = Window(
                    bytearray(0 if self.peak or start == "busy" else 2 * min(tasks, FEWEST_KEPT))
                )
            window = self.windows[start]
            if window.add(math.log(surprise), FEWEST_KEPT):
                self.surprises[start] = max(math.exp(window.read(np.array([miss_rate])).item()), 1.0)
        self.peak = max(self.peak, *met)
        rate = max(1 / (tasks + 1), LONG_MEMORY)
        self.usual += (met.beside - self.usual) * rate
        self.swing += ((met.ahead - met.beside) ** 2 / 2 - self.swing) * rate

    def include(self, load: Load) -> None:
        """The fit has learned from a task at this load."""
        lightest = min(self.least_lately, load.beside) if self.least else load.beside
        self.least_lately = (1 + lightest) * math.pow((1 + load.beside) / (1 + lightest), LONG_MEMORY) - 1
        if load != self.least:
            self.least, self.most = Load(*map(min, load, self.least or load)), Load(*map(max, load, self.most))

    def _foreseen(self, conditions: Conditions, seconds: float) -> float:
        now = max(conditions.in_flight or 0, conditions.mean_in_flight or 0)
        if now < 1:
            return now
        trend = min(HEADROOM * (conditions.in_flight_growth or 0) * seconds, HEADROOM * self.peak - now)
        return now + max(trend, now / ARRIVALS + ARRIVALS)


def _start_of(conditions: Conditions) -> Start:
    if (conditions.in_flight or 0) >= 1 or (conditions.mean_in_flight or 0) >= 1:
        return "busy"
    return "untold" if conditions.in_flight is None else "alone"


# Delays

REST_SECONDS = 240.0
"""A worker that was idle for this long may have unloaded its model. Ollama does so after five minutes."""
DELAY_ROOM = 2.0
"""A delay or a cache miss is allowed this many times a long recent one, since they vary far more than work does."""
DELAYS_KEPT = 20

Situation = Literal["switching", "rested", "new worker", "untold", "warm"]


def situation_of(job: Job) -> Situation:
    """What is known of whether the job's model is loaded."""
    conditions = job.conditions
    if conditions.model_switched:
        return "switching"
    if (conditions.idle_seconds or 0) >= REST_SECONDS:
        return "rested"
    if conditions.model_switched is None:
        return "new worker" if job.new_worker else "untold"
    return "warm"


class Tally(Struct, array_like=True, gc=False):
    tasks: int = 0
    share: float = 0.0
    """The recent share of them that loaded the model. The first to do so is left out, as in a window."""
    has_loaded: bool = False


class Delays(Struct, array_like=True, gc=False):
    """Time that does not grow with the job: model loads, and the excess of tasks that were slow for no known reason."""

    tallies: dict[Situation, Tally] = {}
    slowest_load: float = 0.0
    unexplained: list[tuple[int, float]] = []
    """The latest, each with the number of samples that the record had then."""

    def is_load_likely(self, job: Job) -> bool:
        """Whether the load was announced, or most tasks in the job's situation were seen to have one."""
        if job.conditions.model_switched or not self.slowest_load:
            return bool(job.conditions.model_switched)
        return (self.tallies.get(situation_of(job)) or Tally()).share > 1 / 2

    def load_chance(self, job: Job, settings: Settings) -> float:
        """Until enough tasks have been in the job's situation, it errs on the side of a load."""
        situation = situation_of(job)
        tally = self.tallies.get(situation) or Tally()
        if tally.tasks < settings.warmup_samples:
            if situation == "rested":
                return max(tally.share, RARE, 2 * settings.target_miss_rate)
            if situation == "untold" and "switching" in self.tallies:
                return self.tallies["switching"].tasks / sum(each.tasks for each in self.tallies.values())
        return tally.share

    def unexplained_delays(self, samples: int, levels: Levels) -> list[tuple[float, float]]:
        """Their chance and the time to allow, if there have been two. The longest is left out, as in a window."""
        delays = [(then, seconds) for then, seconds in self.unexplained if samples - then < levels.kept]
        if len(delays) < 2:
            return []
        tasks = samples - delays[0][0] if len(delays) == DELAYS_KEPT else min(samples, levels.kept)
        return [(min(len(delays) / (tasks + 1), 1.0), DELAY_ROOM * sorted([seconds for _, seconds in delays])[-2])]

    def count(self, job: Job, loaded: bool, settings: Settings) -> None:
        situation = situation_of(job)
        tally = self.tallies.get(situation) or self.tallies.setdefault(situation, Tally())
        tally.tasks += 1
        tally.share += ((loaded and tally.has_loaded) - tally.share) * max(1 / tally.tasks, settings.target_miss_rate)
        tally.has_loaded |= loaded

    def add_load(self, seconds: float) -> None:
        self.slowest_load = max(self.slowest_load * (1 - SHORT_MEMORY), seconds)

    def add_unexplained(self, samples: int, seconds: float, times: int) -> None:
        self.unexplained = [*self.unexplained, *[(samples, seconds)] * times][-DELAYS_KEPT:]
