"""What the `adaptive` policy keeps for one GPU and model."""

import math

from msgspec import Struct, field

from tasktime.estimation.adaptive.crowding import Crowding
from tasktime.estimation.adaptive.extent import Extent
from tasktime.estimation.adaptive.fit import Fit
from tasktime.estimation.adaptive.loading import Loading
from tasktime.estimation.adaptive.noise import Noise
from tasktime.estimation.adaptive.past import Past
from tasktime.estimation.adaptive.widening import Widening
from tasktime.estimation.backoff import Backoff
from tasktime.estimation.records import Record
from tasktime.task_types.definition import Definition, Vector


class Learned(Struct, array_like=True, gc=False):
    """The part of a record that exists from its first finished task on."""

    fit: Fit
    extent: Extent
    noise: Noise
    usual_amounts: Vector
    usual_cached_share: float
    past: Past = field(default_factory=Past)
    crowding: Crowding = field(default_factory=Crowding)
    loading: Loading = field(default_factory=Loading)
    widening: Widening = field(default_factory=Widening)
    outliers: dict[int, float] = {}
    """For tasks without (0) and with (1) a model load, the run of outliers; negative if they were too fast."""


class AdaptiveRecord(Record, kw_only=True):
    learned: Learned | None = None
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    """By the kind of task, while they last."""
    last_missed: bool = False
    not_told_apart: tuple[int, ...] | None = None
    """Like `coefficients`, it is worked out when someone asks, and dropped when the fit changes."""

    def has_seen(self, term: int) -> bool:
        return self.learned is not None and self.learned.extent.most[term] > 0

    def linear(self, definition: Definition) -> Vector:
        if not self.coefficients and self.learned:
            self.coefficients = self.learned.fit.straightened(self.weights, _curvature(definition))
        return self.coefficients

    def is_assumed(self, term: int, definition: Definition) -> bool:
        if self.learned is None or not self.has_seen(term):
            return True
        if self.not_told_apart is None:
            self.not_told_apart = self.learned.fit.not_told_apart(_curvature(definition))
        return term in self.not_told_apart

    def standard_error(self, term: int) -> float:
        learned = self.learned
        return learned.noise.spread * math.sqrt(abs(learned.fit.steady.covariance[term, term])) if learned else 0.0


def _curvature(definition: Definition) -> range:
    return range(len(definition.linear), len(definition.terms))
