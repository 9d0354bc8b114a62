"""How long an honest task stays silent: before its first output, and between two later ones.

A silence is learned for each doubling of the size that it grows with, which for an LLM's first token is the
uncached prompt. A window holds how many times that tasks' silences were, and a limit is its rare value with a margin.
Time that a task spent behind others that made progress is no silence, since `Traffic` does not count it either.
"""

import math

import numpy as np
from msgspec import Struct, field

from tasktime.estimation.adaptive.unknowns import SHORT_MEMORY, Levels, Window
from tasktime.estimation.timeouts import NEARLY, Timeouts

MARGIN = 1.25
"""A limit is this many times the rare silence, since a kill costs more than a few seconds of waiting."""
GROWTH = 1.5
"""At k times the largest size seen, a silence may be k to this power times as long. Attention is quadratic."""
BACKOFF_STEP, TRIAL_FACTOR = 1.5, 5.0
"""How a limit grows after a timeout, and in a trial. Both are gentler than a whole task's, as a silence varies less."""
_SHORTEST_SECONDS = 1e-3


class Silence(Struct, array_like=True, gc=False):
    """One kind of silence, on one record."""

    usual: dict[int, float] = {}
    """The recent mean of ln(seconds) in each doubling of size."""
    overall: float = 0.0
    """And at all sizes."""
    window: Window = field(default_factory=Window)
    rare: float = 0.0
    """How many times its `scale` all but the miss rate of silences stay within."""
    timeouts: Timeouts = field(default_factory=Timeouts)

    def typical(self, size: float) -> float:
        """At that size, as the sizes up to it show. So a larger job never gets less."""
        band, largest = _band(size), max(self.usual)
        logs = [log for each, log in self.usual.items() if each <= band] or [self.usual[min(self.usual)]]
        return math.exp(max(logs)) * math.pow(2, GROWTH * max(band - largest, 0))

    def scale(self, size: float) -> float:
        """Small jobs meet the same hitches as the usual job."""
        return max(self.typical(size), math.exp(self.overall))

    def usual_limit(self, size: float) -> float:
        return MARGIN * self.rare * self.scale(size)

    def lengthened(self, seconds: float) -> float:
        return seconds * max(self.timeouts.backoff.factor, TRIAL_FACTOR if self.timeouts.trial_tasks_left else 1.0)

    def learn(self, seconds: float, size: float, limit: float, levels: Levels) -> None:
        """From a silence that ended. `limit` is the one that it had, less any lengthening."""
        overrun, log, band = seconds / limit, math.log(max(seconds, _SHORTEST_SECONDS)), _band(size)
        times = self.timeouts.finished(overrun, levels.miss_rate, overdue=overrun > 1, step=BACKOFF_STEP)
        rate = max(1 / (len(self.window) + 1), SHORT_MEMORY)
        self.overall += (log - self.overall) * rate
        # A new size starts from the others, so that one odd task cannot set it.
        start = self.usual.get(band, min(log, math.log(self.typical(size))) if self.usual else log)
        self.usual[band] = start + (log - start) * SHORT_MEMORY
        if self.window.add(log - math.log(self.scale(size)), levels.kept, times):
            self.rare = math.exp(self.window.read(np.array([levels.miss_rate]), levels.remembered).item())

    def learn_timeout(self, seconds: float, limit: float) -> None:
        if (overrun := seconds / limit) >= NEARLY:
            self.timeouts.timed_out(overrun, had_trial_time=overrun >= NEARLY * TRIAL_FACTOR, step=BACKOFF_STEP)


class Silences(Struct, array_like=True, gc=False):
    """Of a record's requests with tools, or of those without."""

    first: Silence = field(default_factory=Silence)
    stall: Silence = field(default_factory=Silence)
    per_token: Silence = field(default_factory=Silence)
    """A stream's mean time for each token after its first."""
    queued_per_task: float = 0.0
    """The recent seconds spent behind each task that was ahead."""


def _band(size: float) -> int:
    return math.ceil(math.log2(max(size, _SHORTEST_SECONDS)))
