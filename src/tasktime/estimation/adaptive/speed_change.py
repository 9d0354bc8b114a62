"""Whether a record has become slower or faster, apart from any change in its jobs or its load."""

import math
from statistics import median
from typing import NamedTuple

from tasktime.estimation.records import dot
from tasktime.estimation.serialization import unpacked

LONGER_PAST_TASKS = 200
NOTABLE_CHANGE = 1.25
WANDERING_SPREADS = 2.0
"""As real load comes and goes, weights may be this many spreads off on a server whose speed stays the same."""


class Moment(NamedTuple):
    """A record as it stood after some number of samples."""

    samples: int
    weights: bytes
    usual: bytes
    """The features of its usual job at its usual load. Both vectors are packed."""
    spread: float
    is_busy: bool

    def is_outdated(self, samples: int) -> bool:
        """A young record keeps a moment each time that its samples double."""
        return samples - self.samples >= min(self.samples, LONGER_PAST_TASKS)


def speed_change(then: Moment, now: Moment) -> float | None:
    """How many times as long tasks take now, or `None` where load could explain the change.

    Weights are only a guess for jobs and loads that they have not met. So the usual job of each moment is timed by
    the weights of both, and a change counts as far as the two jobs agree on it.
    """
    old, new, *jobs = map(unpacked, (then.weights, now.weights, then.usual, now.usual))
    pairs = [(dot(new, job), dot(old, job)) for job in jobs]
    change = median([1.0, *[min(max(after / before, 1e-9), 1e9) if before > 0 else 1.0 for after, before in pairs]])
    wandering = WANDERING_SPREADS * (then.spread + now.spread) if then.is_busy or now.is_busy else 0.0
    return None if math.log(NOTABLE_CHANGE) <= abs(math.log(change)) < wandering else change
