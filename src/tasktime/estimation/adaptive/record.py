"""One record under the `adaptive` policy: what it takes from a finished task."""

import math

from msgspec import Struct, field

from tasktime.estimation.adaptive.extent import Extent
from tasktime.estimation.adaptive.fit import TINY_SECONDS, Fit
from tasktime.estimation.adaptive.margin import Margin
from tasktime.estimation.records import Record, dot
from tasktime.task_types.definition import Definition, Vector

ABSURD = 5.0
"""A task this many times off is held back."""
SHORTEST_RUN, LONGEST_RUN, SAMPLES_PER_RUN = 3, 10, 30
"""A run of those, of one kind and on one side, means that the fit is what is wrong. A mature fit needs a longer one."""
SAMPLES_TO_JUDGE = 5
LOAD_MEMORY = 0.95
LOAD_ROOM = 1.5
USUAL_MEMORY = 200
LARGEST_WEIGHT = 1e30


class Learned(Struct, array_like=True, gc=False):
    """The part of a record that exists from its first sample on."""

    fit: Fit
    extent: Extent
    last_job: Vector
    usual_seconds: float
    """The geometric mean of recent estimates."""
    slowest_load: float = 0.0
    """The longest recent cost of an occasional term. Loads vary far more than the rest of a task."""
    held: dict[int, int] = {}
    """Per kind of task (a bit for each term that it exercises), the run of absurd ones; negative if too fast."""


class AdaptiveRecord(Record, kw_only=True):
    learned: Learned | None = None
    margin: Margin = field(default_factory=Margin)

    def begin(self, definition: Definition, shape: Vector, features: Vector, seconds: float) -> None:
        """Start from one sample. It sets the speed, and `shape` says how the time splits between terms."""
        speed = seconds / max(dot(shape, features), TINY_SECONDS)
        self.weights = tuple([weight * speed for weight in shape])
        extent = Extent.of(features[: len(definition.linear)], seconds)
        self.learned = Learned(Fit.starting_from(self.weights, features), extent, features, seconds)
        self._refit(self.learned, definition, features, seconds, seconds)

    def learn(self, learned: Learned, definition: Definition, features: Vector, seconds: float, bound: float) -> bool:
        """Learn a later sample, unless it is held back. `bound` is what `self.bound` said of it."""
        expected = max(dot(self.weights, features), TINY_SECONDS)
        absurd = self.samples >= SAMPLES_TO_JUDGE and not expected / ABSURD <= seconds <= bound * ABSURD
        if absurd or learned.held:
            exercised = sum(1 << term for term, amount in enumerate(features) if amount)
            run = learned.held.pop(exercised, 0)
            if absurd:
                learned.held[exercised] = run = max(run, 0) + 1 if seconds > expected else min(run, 0) - 1
                # A second very long load is the truth about loads, and says nothing about the other terms.
                if run < 2 or not any(features[term] for term in definition.loads):
                    if abs(run) >= min(SHORTEST_RUN + self.samples // SAMPLES_PER_RUN, LONGEST_RUN):
                        self._restart(learned, definition, features, seconds, seconds / expected)
                    return False

        for term in definition.loads:
            if features[term]:
                load = self.weights[term] + seconds - expected
                learned.slowest_load = max(learned.slowest_load * LOAD_MEMORY, load)
        learned.last_job = features
        learned.usual_seconds *= math.pow(expected / learned.usual_seconds, 1 / min(self.samples + 1, USUAL_MEMORY))
        learned.extent.include(features, seconds)
        self._refit(learned, definition, features, seconds, expected)
        self.margin.learn_residual(math.log(seconds / expected))
        return True

    def bound(self, learned: Learned, definition: Definition, features: Vector, initial: Vector) -> float:
        """The longest that the job should take if it meets no noise."""
        seconds = learned.extent.bound(self.weights, features, initial)
        for term in definition.loads:
            if features[term]:
                seconds += LOAD_ROOM * max(learned.slowest_load, self.weights[term]) - self.weights[term]
        return seconds + TINY_SECONDS

    def has_seen(self, term: int) -> bool:
        return self.learned is not None and self.learned.extent.most[term] > 0

    def linear(self, definition: Definition) -> Vector:
        if not self.coefficients and self.learned:
            self.coefficients = self.learned.fit.straightened(self.weights, len(definition.linear))
        return self.coefficients

    def _restart(
        self, learned: Learned, definition: Definition, features: Vector, seconds: float, speed: float
    ) -> None:
        """Fit afresh at the new speed. Terms that this task did not exercise keep their weights."""
        self.weights = tuple([w * speed if amount else w for w, amount in zip(self.weights, features, strict=True)])
        learned.fit, learned.usual_seconds, learned.held = Fit.starting_from(self.weights, features), seconds, {}
        learned.extent.seconds_at_most = [min(old * speed, LARGEST_WEIGHT) for old in learned.extent.seconds_at_most]
        self._refit(learned, definition, features, seconds, seconds)

    def _refit(
        self, learned: Learned, definition: Definition, features: Vector, seconds: float, expected: float
    ) -> None:
        weights = learned.fit.learn(definition, features, seconds, expected, self.margin.spread)
        if sum(weights) < LARGEST_WEIGHT:
            self.weights = weights
        else:  # sizes many orders of magnitude apart have exhausted the precision
            learned.fit = Fit.starting_from(self.weights, features)
        self.coefficients = ()  # worked out again when someone asks
