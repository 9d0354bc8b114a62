"""A task and its parts. The store keeps these as JSON: add fields only with defaults, and rename none."""

import math
from typing import Literal

from msgspec import Struct

from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.distribution import Distribution
from tasktime.domain.identity import Gpu
from tasktime.domain.order import Capability, Order
from tasktime.domain.sample import LimitPassed
from tasktime.fleet.plan import Span
from tasktime.fleet.pulse import Pulse
from tasktime.fleet.traffic import Mark

Status = Literal["queued", "started", "score_ready", "validated", "succeeded", "failed", "invalidated", "aborted"]
TERMINAL: frozenset[Status] = frozenset({"succeeded", "failed", "invalidated", "aborted"})
_UNFORESEEN = 1e-4
"""A task that has outlasted all but this share of its kind may end at any time until it is stopped."""


class Moment(Struct, frozen=True):
    """The time, and how long the service has been down in all."""

    wall: float
    downtime: float = 0.0

    @property
    def uptime(self) -> float:
        """A clock that stands still while the service is down. Deadlines are kept on it."""
        return self.wall - self.downtime


class Offer(Struct, frozen=True, kw_only=True):
    """A worker that is ready to start a task."""

    worker: str
    capability: Capability
    loaded_models: frozenset[str] | None = None
    model_switched: bool | None = None
    lease_seconds: float | None = None
    request_id: str | None = None


class ProgressLimits(Struct, frozen=True):
    """What takes the place of a task's deadline once its worker reports `progress`. All are seconds."""

    first_rise: float
    stall: float
    whole_task: float
    """For the work after a progress of 1, and as a head start on `slowest`."""
    slowest: float
    """A task whose progress would take longer from 0 to 1 is a trickle."""
    longest: float
    """`max_timeout_seconds`"""


class TaskRun(Struct, frozen=True, kw_only=True):
    """The attempt in hand."""

    worker: str
    gpu: Gpu
    started: Moment
    model_switched: bool
    timeout_seconds: int
    expected_seconds: float
    limit_seconds: float
    """When it is stopped, progress aside: its timeout, or `max_timeout_seconds` where deadlines are only watched."""
    request_id: str | None = None
    mark: Mark | None = None
    """Its place in its worker's traffic."""
    conditions: Conditions = UNKNOWN
    """As they turned out, once the worker is done with it."""
    lease_seconds: float | None = None
    heard_after_seconds: float = 0.0
    """When the last heartbeat came, on the uptime clock and from the start."""
    progress: float | None = None
    progress_after_seconds: float = 0.0
    distribution: Distribution | None = None
    """Of its duration, as it was known at its start."""
    guess: Distribution | None = None
    """The same where no sample stood behind it. It gives only the range of the time left."""
    is_guess: bool = False
    """No ready record stood behind that."""
    limits: ProgressLimits | None = None
    """With none, as under `relay`, progress does not move the deadline."""
    ends_when_overdue: bool = False
    """Otherwise only `limit_seconds` stops it."""
    most_progress: float = 0.0
    pulse: Pulse = Pulse()
    """The rises of `most_progress`, on the uptime clock."""
    downtime_seconds: float = 0.0
    """For how much of it the service was down. This is set when it ends."""

    @property
    def lease_ends(self) -> float:
        return self.started.uptime + self.heard_after_seconds + (self.lease_seconds or math.inf)

    @property
    def current_timeout_seconds(self) -> int:
        """With the time that its progress has earned."""
        return max(self.timeout_seconds, math.ceil(self.allowed()[0]))

    def allowed(self) -> tuple[float, LimitPassed]:
        """How long the task may last unless it makes more progress, and by which limit."""
        limits, first, last = self.limits, self.pulse.first_seconds, self.pulse.last_seconds
        if limits is None or self.progress is None:
            return self.timeout_seconds, "whole_task"
        if first is None:
            is_sooner = math.ceil(limits.first_rise) < self.timeout_seconds
            return (limits.first_rise, "first_token") if is_sooner else (self.timeout_seconds, "whole_task")
        if self.most_progress == 1:  # what is left, such as decoding an image, has no progress to show
            return min(last + max(limits.whole_task, limits.stall, last), limits.longest), "whole_task"
        seconds = limits.stall + min(last, first + limits.whole_task + self.most_progress * limits.slowest)
        return (seconds, "stall") if seconds < limits.longest else (limits.longest, "whole_task")

    def overdue_after(self) -> float:
        """A lease lets a worker say nothing for that long, so a silence then waits for a heartbeat to confirm it."""
        seconds, limit = self.allowed()
        if self.limits and limit != "whole_task" and self.lease_seconds and self.heard_after_seconds <= seconds:
            return min(max(seconds, self.pulse.last_seconds + self.timeout_seconds), self.limits.longest)
        return seconds

    def remaining_seconds(self, now: Moment) -> float:
        return self.remaining(now).usual

    def duration(self) -> Distribution:
        """Of the whole attempt. Its pace is that of its last report of progress."""
        distribution = self.distribution or Distribution((0.1, 0.9), (self.expected_seconds, self.expected_seconds))
        if not self.progress:
            return distribution
        then = self.progress_after_seconds
        return distribution.with_median(then + distribution.remaining_seconds(then, self.progress))

    def remaining(self, now: Moment) -> Span:
        """The time still to go, given that the task has lasted this long, and at most until it is stopped."""
        elapsed, distribution = max(now.wall - self.started.wall, 0), self.duration()
        usual = distribution.remaining_seconds(elapsed)
        if self.guess:
            distribution = self.guess.with_median(distribution.quantile(0.5))
        if (running := 1 - distribution.chance_within(elapsed)) > _UNFORESEEN:
            low, high = (distribution.quantile(1 - running * beyond) - elapsed for beyond in (0.9, 0.1))
            to_do = 1 - (self.progress or 0)  # no luck is left in the part that is done
            low, high = usual - to_do * max(usual - low, 0), usual + to_do * max(high - usual, 0)
        else:
            low, high = 0.0, math.inf
        limit = self.limits.longest if self.limits and self.most_progress else self.limit_seconds
        longest = self.started.uptime + limit - now.uptime
        low, usual, high = (max(min(seconds, longest), 0) for seconds in (low, usual, high))
        return Span(low, usual, high, self.is_guess or running <= _UNFORESEEN)


class Attempt(Struct, frozen=True, kw_only=True):
    """One worker's go at a task. Times are Unix seconds."""

    attempt: int
    worker: str
    started_at: float
    ended_at: float | None
    outcome: str | None
    """`failed`, `execution_timeout`, `lease_expired`, or for the last one the task's status. `None` while it runs."""


class Measured(Struct, frozen=True, omit_defaults=True):
    """What only the worker can know of its attempt."""

    load_seconds: float | None = None
    wait_seconds: float | None = None
    cached_tokens: int | None = None


class TaskState(Struct, frozen=True, kw_only=True):
    order: Order
    status: Status
    created_at: float
    estimated_seconds: float
    vram_weight: float
    priority: int
    due: float | None
    """The one current deadline, on the `Moment.uptime` clock."""
    exact_seconds: float | None = None
    """Its expected time: at the usual length of output, and without a quote's floor of 1 s."""
    is_guess: bool = False
    """No ready record stood behind that."""
    run: TaskRun | None = None
    earlier: tuple[Attempt, ...] = ()
    """The attempts after which it went back to the queue."""
    overran: bool = False
    score: str | None = None
    execution_dtype: str | None = None
    scored: Moment | None = None
    measured: Measured = Measured()
    completion_tokens: int | None = None
    """From a verified result."""
    awaits_tokens: bool = False
    """A validated duplicate that becomes a sample once its group has a verified result of the same score."""
    sampled: bool = False
    reason: str | None = None
    ended_at: float | None = None
    last_call: str = ""
    """The call that made this state, so that repeating it is harmless."""
    request_ids: tuple[str, ...] = ()
    version: int = 0

    @property
    def duration_seconds(self) -> float | None:
        return self.scored.wall - self.run.started.wall if self.scored and self.run else None

    @property
    def attempt(self) -> int:
        """The number of the attempt in hand, or of the one that the task is queued for."""
        return len(self.earlier) + 1

    def attempts(self) -> tuple[Attempt, ...]:
        if self.run is None:
            return self.earlier
        latest = Attempt(
            attempt=self.attempt,
            worker=self.run.worker,
            started_at=self.run.started.wall,
            ended_at=self.scored.wall if self.scored else self.ended_at,
            outcome=None if self.status == "started" else self.reason or self.status,
        )
        return *self.earlier, latest
