"""What the `adaptive` policy keeps for one GPU and model."""

import math

from msgspec import Struct, field

from tasktime.estimation.adaptive.features import Cliff, Costs, Extent
from tasktime.estimation.adaptive.fit import Fit
from tasktime.estimation.adaptive.silences import Silences
from tasktime.estimation.adaptive.speed_change import Moment
from tasktime.estimation.adaptive.unknowns import Crowding, Delays, Luck
from tasktime.estimation.records import Record, dot
from tasktime.estimation.serialization import packed, unpacked
from tasktime.estimation.timeouts import Timeouts
from tasktime.task_types.definition import Definition, Vector

_OLDEST_TASKS = 1024


class Past(Struct, array_like=True, gc=False):
    """The weights after each of the last few tasks, and ever fewer of those before: two for each doubling of age."""

    weights: dict[int, bytes] = {}
    """By the number of tasks that had been learned, oldest first."""

    def add(self, weights: Vector) -> None:
        """An entry whose number divides by 2ᵏ, and by no higher power, lasts for 4 × 2ᵏ tasks."""
        tasks = next(reversed(self.weights), 0) + 1
        self.weights[tasks] = packed(weights)
        self.weights.pop(tasks - 4 * min(tasks & -tasks, _OLDEST_TASKS // 4), None)

    def change(self, features: Vector, tasks_ago: float) -> float:
        """How many times as long the latest weights make a task as those of about that many tasks ago."""
        latest = next(reversed(self.weights))
        then = max((tasks for tasks in self.weights if latest - tasks >= tasks_ago), default=min(self.weights))
        before, now = dot(self.after(then), features), dot(self.after(latest), features)
        return min(max(now / before, 1e-9), 1e9) if before > 0 else 1.0

    def after(self, tasks: int) -> Vector:
        return unpacked(self.weights[tasks])


class AdaptiveRecord(Record, kw_only=True):
    fit: Fit | None = None
    """`None` until a task has finished."""
    past: Past = field(default_factory=Past)
    moments: tuple[Moment, ...] = ()
    """The last two that were kept. `speed_change` compares with the older."""
    outliers: dict[int, float] = field(default_factory=dict)
    """For tasks without (0) and with (1) a model load, the run of outliers; negative if they were too fast."""
    not_told_apart: tuple[int, ...] | None = None
    """Like `coefficients`, it is worked out when someone asks, and dropped when the fit changes."""

    extent: Extent = field(default_factory=Extent)
    costs: Costs = field(default_factory=Costs)
    cliff: Cliff | None = None
    usual_amounts: Vector = ()
    usual_cached_share: float = 0.0

    luck: Luck = field(default_factory=Luck)
    crowding: Crowding = field(default_factory=Crowding)
    delays: Delays = field(default_factory=Delays)
    silences: dict[int, Silences] = field(default_factory=dict)
    """Of requests without tools (0) and with them (1), from the first that timed its first token."""
    missed: dict[str, Timeouts] = field(default_factory=dict)
    """By the kind of task, from its first miss on."""

    def start_again(self, features: Vector) -> None:
        """Doubt the weights anew. What was slow by them was no delay."""
        self.fit, self.outliers, self.delays.unexplained = Fit.starting_from(self.weights, features), {}, []
        self.coefficients, self.not_told_apart = (), None

    @property
    def weights_alone(self) -> Vector:
        return self.weights[: len(self.usual_amounts) or None]

    def has_seen(self, term: int) -> bool:
        return bool(self.extent.most) and self.extent.most[term] > 0

    def linear(self, definition: Definition) -> Vector:
        if not self.coefficients and self.fit:
            self.coefficients = self.fit.straightened(self.weights, _curvature(definition))
        return self.coefficients

    def is_assumed(self, term: int, definition: Definition) -> bool:
        if self.fit is None or not self.has_seen(term):
            return True
        if self.not_told_apart is None:
            self.not_told_apart = self.fit.not_told_apart(_curvature(definition))
        return term in self.not_told_apart

    def standard_error(self, term: int) -> float:
        return self.luck.spread * math.sqrt(abs(self.fit.steady.covariance[term, term])) if self.fit else 0.0


def _curvature(definition: Definition) -> range:
    return range(len(definition.linear), len(definition.terms))
