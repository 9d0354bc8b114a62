"""A task of the queue as pages show it."""

from typing import NamedTuple

from tasktime.domain.answers import Estimate
from tasktime.domain.identity import Gpu
from tasktime.fleet.plan import Eta, Span
from tasktime.presentation.links import Pager
from tasktime.queue.task import Attempt, Moment, Status, TaskRun, TaskState

_LONG_SHARE, _OVERDUE_SHARE = 0.9, 0.99
_OVERDUE_TIMES = 2
"""Where tasks hardly vary, 99 of 100 end just after the usual time, and a hitch beyond that is no hang."""
_GRACE_SECONDS = 1.0
"""A task this little over a time is not remarked on, however short that time was."""


class Stage(NamedTuple):
    name: str
    status: Status | None
    """`None` stands for every way of having ended."""
    title: str
    order: str


STAGES = {
    stage.name: stage
    for stage in (
        Stage(
            "running",
            "started",
            "Running",
            "The most overdue first. 8 of 10 tasks end within the range under the time to go.",
        ),
        Stage(
            "waiting",
            "queued",
            "Waiting",
            "In the queue's order. 8 of 10 tasks finish within the range under their time.",
        ),
        Stage("scored", "score_ready", "Awaiting validation", "The worker has sent its score."),
        Stage("validated", "validated", "Awaiting the result", "The score was accepted."),
        Stage("ended", None, "Ended", "The latest first."),
    )
}
ENDINGS = {
    "succeeded": "Succeeded",
    "failed": "Failed",
    "aborted": "Timed out, lost or cancelled",
    "invalidated": "Invalidated",
}


class Standing(NamedTuple):
    label: str
    tone: str
    meaning: str


STANDINGS = {
    "queued": Standing("waiting", "faint", "It waits for a worker."),
    "started": Standing("running", "faint", "A worker is running it."),
    "score_ready": Standing(
        "awaiting validation", "faint", "Its worker has sent a score, which nobody has judged yet."
    ),
    "validated": Standing("awaiting the result", "faint", "Its score was accepted, and its result has yet to come."),
    "succeeded": Standing("succeeded", "good", "It finished, and its result was accepted."),
    "failed": Standing("failed", "bad", "Its worker reported that it had failed."),
    "invalidated": Standing("invalidated", "bad", "Its score was judged to be wrong."),
    "execution_timeout": Standing("timed out", "bad", "It was still running at its deadline, or its progress stopped."),
    "lease_expired": Standing("worker lost", "bad", "Its worker stopped sending heartbeats."),
    "queue_timeout": Standing("waited too long", "warn", "It waited for a worker beyond queue_timeout_seconds."),
    "validation_timeout": Standing("never validated", "warn", "Nobody judged it within validation_timeout_seconds."),
    "upload_timeout": Standing("no result", "warn", "Its result did not come within upload_timeout_seconds."),
    "cancelled": Standing("cancelled", "faint", "A caller cancelled it."),
}
"""By a task's reason, or its status where it has none. Attempts and the queue's totals use the same names."""
_SLOW = Standing("running long", "warn", "It has run for longer than most such tasks.")
_PAST_GUESS = Standing("running long", "warn", "It has run for longer than was guessed, and the guess may be far off.")
_OVERDUE = Standing("overdue", "bad", "It has run for far longer than nearly all such tasks, and may have hung.")
_LATE = Standing("past its deadline", "bad", "Deadlines are only watched, so it runs on to max_timeout_seconds.")


class Takers(NamedTuple):
    """The workers that can take a waiting task."""

    total: int = 0
    held_up: int = 0
    """Those that run only tasks that may have hung."""
    run_guesses: bool = False
    """One of them runs a task whose time is a guess."""


class TaskView(NamedTuple):
    state: TaskState
    now: Moment
    under_load: TaskRun | None = None
    """Its run with longer times, if its worker's load has risen since it started."""
    eta: Eta = Eta()
    estimates: tuple[tuple[Gpu, Estimate], ...] = ()
    """Of such a task as things stand now, on each GPU where it runs or may run."""
    takers: Takers = Takers()
    possible_load_seconds: float = 0.0
    """What a load of its model has taken, if nobody knows whether its worker had it loaded."""

    @property
    def run(self) -> TaskRun | None:
        return self.under_load or self.state.run

    @property
    def standing(self) -> Standing:
        if not (self.run and self.state.status == "started"):
            return STANDINGS[self.state.reason or self.state.status]
        if self.state.overran:
            return _LATE
        if self.lateness > 1 and not self.run.is_guess:
            return _OVERDUE
        if self._heard_seconds > self._seconds_for(_LONG_SHARE) + _GRACE_SECONDS:
            return _PAST_GUESS if self.run.is_guess else _SLOW
        return STANDINGS["started"]

    @property
    def may_have_hung(self) -> bool:
        return self.standing in (_OVERDUE, _LATE)

    @property
    def lateness(self) -> float:
        """A running task's time so far, over the time at which it is overdue."""
        overdue = max(self._seconds_for(_OVERDUE_SHARE), _OVERDUE_TIMES * self._seconds_for(0.5))
        return self._heard_seconds / (overdue + self.possible_load_seconds + _GRACE_SECONDS)

    @property
    def first_estimate_seconds(self) -> float:
        return self.state.exact_seconds or self.state.estimated_seconds

    @property
    def last_attempt(self) -> Attempt | None:
        return next(reversed(self.state.attempts()), None)

    @property
    def run_seconds(self) -> float | None:
        """How long the latest attempt ran, or has run so far."""
        attempt = self.last_attempt
        return None if attempt is None else max((attempt.ended_at or self.now.wall) - attempt.started_at, 0)

    @property
    def downtime_seconds(self) -> float:
        """The part of that for which the service was down, and no limit ran."""
        if self.run is None:
            return 0.0
        is_running = self.state.status == "started"
        return max(self.now.downtime - self.run.started.downtime if is_running else self.run.downtime_seconds, 0)

    @property
    def too_small(self) -> list[Gpu]:
        """The GPUs that cannot hold its model."""
        return [gpu for gpu, estimate in self.estimates if estimate.fits is False]

    @property
    def starts_in_seconds(self) -> float | None:
        """`None` where no worker can take it, or all that can may have hung."""
        return None if 0 < self.takers.total == self.takers.held_up else self.eta.starts_in_seconds

    @property
    def time_left(self) -> Span | None:
        """`None` where nothing tells. A task that hangs would always seem nearly done, and so would those behind it."""
        if self.run:
            left = self.run.remaining(self.now)
            is_past_knowing = left.is_guess and self.now.wall - self.run.started.wall > self._seconds_for(0.5)
            return None if self.may_have_hung or is_past_knowing else left
        _, usual, low, high = self.eta
        if self.starts_in_seconds is None or usual is None or low is None or high is None:
            return None
        is_guess = any(estimate.basis.cold_start for _, estimate in self.estimates)
        return Span(low, usual, high, is_guess or (self.takers.run_guesses and self.starts_in_seconds > 0))

    @property
    def due_in_seconds(self) -> float | None:
        """Until it is given up, if it makes no more progress. A lease may end sooner, but heartbeats renew that."""
        run, due = self.run, self.state.due
        if run and self.state.status == "started":
            due = run.started.uptime + (run.allowed()[0] if run.ends_when_overdue else run.limit_seconds)
        return None if due is None else max(due - self.now.uptime, 0)

    @property
    def _heard_seconds(self) -> float:
        """The time for which it has run and its worker could have reported."""
        return (self.run_seconds or 0) - self.downtime_seconds

    def _seconds_for(self, share: float) -> float:
        """Within which that share of such tasks end. Progress may show that a long task is honest."""
        assert self.run
        at_start = self.run.distribution.quantile(share) if self.run.distribution else 0
        return max(self.run.expected_seconds, at_start, self.run.duration().quantile(share))


class Listing(NamedTuple):
    stage: Stage
    pager: Pager
    tasks: list[TaskView]
