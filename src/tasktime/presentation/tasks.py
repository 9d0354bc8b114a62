"""A task of the queue as pages show it."""

from typing import NamedTuple

from tasktime.presentation.links import Pager
from tasktime.queue.task import Moment, Status, TaskState

_OVERDUE_TIMES = 2
_GRACE_SECONDS = 1.0
"""A task this little over its expected time is not remarked on, however short that time was."""


class Stage(NamedTuple):
    name: str
    status: Status | None
    """`None` stands for every way of having ended."""
    title: str
    order: str


STAGES = {
    stage.name: stage
    for stage in (
        Stage("running", "started", "Running", "The most overdue first."),
        Stage("waiting", "queued", "Waiting", "In the order in which they will run."),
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
    "queue_timeout": Standing("never started", "warn", "No worker took it within queue_timeout_seconds."),
    "validation_timeout": Standing("never validated", "warn", "Nobody judged it within validation_timeout_seconds."),
    "upload_timeout": Standing("no result", "warn", "Its result did not come within upload_timeout_seconds."),
    "cancelled": Standing("cancelled", "faint", "A caller cancelled it."),
}
"""By a task's reason, or its status where it has none. Attempts and the queue's totals use the same names."""
_SLOW = Standing("running long", "warn", "It has run for longer than expected.")
_OVERDUE = Standing("overdue", "bad", "It has run for more than twice as long as expected, and may have hung.")
_LATE = Standing("past its deadline", "bad", "Deadlines are only watched, so it runs on to max_timeout_seconds.")


class TaskView(NamedTuple):
    state: TaskState
    now: Moment
    starts_in_seconds: float | None = None
    finishes_in_seconds: float | None = None

    @property
    def standing(self) -> Standing:
        if self.state.status == "started" and self.state.overran:
            return _LATE
        if self.times_expected > 1 and self.run_seconds > self._expected_seconds + _GRACE_SECONDS:
            return _OVERDUE if self.times_expected > _OVERDUE_TIMES else _SLOW
        return STANDINGS[self.state.reason or self.state.status]

    @property
    def first_estimate_seconds(self) -> float:
        return self.state.exact_seconds or self.state.estimated_seconds

    @property
    def run_seconds(self) -> float:
        """How long the latest attempt ran, or has run so far."""
        if self.state.run is None:
            return 0.0
        return max((self.state.attempts()[-1].ended_at or self.now.wall) - self.state.run.started.wall, 0)

    @property
    def times_expected(self) -> float:
        """How many times its expected time a running task has used; 0 for any other."""
        return self.run_seconds / self._expected_seconds if self.state.status == "started" else 0.0

    @property
    def seconds_to_go(self) -> float | None:
        """`None` once it has outlasted its expected time: a task that hangs would always seem nearly done."""
        return None if self.standing in (_SLOW, _OVERDUE, _LATE) else self.finishes_in_seconds

    @property
    def due_in_seconds(self) -> float | None:
        """Until it is given up, if it makes no more progress. A lease may end sooner, but heartbeats renew that."""
        run, due = self.state.run, self.state.due
        if run and self.state.status == "started":
            due = run.started.uptime + (run.allowed()[0] if run.ends_when_overdue else run.limit_seconds)
        return None if due is None else max(due - self.now.uptime, 0)

    @property
    def _expected_seconds(self) -> float:
        """Progress that a worker reports may show that a long task is honest."""
        run = self.state.run
        assert run
        at_own_pace = run.progress_after_seconds / run.progress if run.progress else 0
        return max(run.expected_seconds, at_own_pace, 1e-3)


class Listing(NamedTuple):
    stage: Stage
    pager: Pager
    tasks: list[TaskView]
