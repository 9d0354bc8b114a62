"""What timeouts teach. A timeout does not say whether its task was slow or hung, so it never counts as a duration.

Timeouts in a row may mean that everything has become slower, and the *back-off* finds out. Timeouts here and there
may mean that some honest tasks are far slower than the rest, and a *trial* finds out. Either gives tasks longer for
a while. What is then learned comes from the tasks that finish, so hangs teach no duration.

A task's *overrun* is its time over the deadline that it would have had without either.
"""

from msgspec import Struct, field

NEARLY = 0.9
"""A task that was stopped before this share of our deadline met a limit of its caller's, and says nothing of ours."""
BACKOFF_STEP = 3.0
BELIEVABLE_OVERRUN = 12.0
"""A finished task that overran its deadline by more is more likely a false report than a sign of a slowdown."""

TRIAL_SLOWDOWN = 50.0
"""In a trial, a task gets this many times its usual time. One that needs more is taken to have hung."""
FIRST_TRIAL_AFTER, RAREST_TRIAL_AFTER = 6, 128
"""How many timeouts beyond the miss rate start a trial.

A trial holds a hung task for long. So the number doubles with each trial, and goes to the most once one has found a
hang. It starts again when one finds an honest task.
"""
EXPLAINED = 2.0
"""Up to this many times the miss rate, timeouts are put down to chance."""
TRIAL_GAPS = 3
"""A trial lasts as many tasks as have lately held this many timeouts, so it meets an overdue one 19 times in 20."""


class Backoff(Struct, array_like=True, gc=False):
    """A factor on the deadline, as in TCP. A miss triples it, and it ends as soon as a task fits without it."""

    factor: float = 1.0

    def learn(self, overrun: float, timed_out: bool, step: float = BACKOFF_STEP) -> None:
        if timed_out:
            if overrun >= NEARLY * self.factor:  # else it was given its deadline before the last back-off
                self.factor = step * overrun
        elif overrun <= 1:
            self.factor = 1.0
        elif overrun <= BELIEVABLE_OVERRUN * self.factor:
            room = step * overrun
            self.factor = room if overrun > self.factor else min(self.factor, room)


class Timeouts(Struct, array_like=True, gc=False):
    """The misses of one kind of task on one record.

    In the terms of survival analysis, a timeout is a censored duration and hangs are a cure fraction, which only a
    longer follow-up can tell apart. A trial is that follow-up. A task that finishes late in it stands for the
    timeouts before it, as Kaplan and Meier's estimate hands a censored task's weight to those that lasted longer.
    """

    backoff: Backoff = field(default_factory=Backoff)
    last_missed: bool = False
    unexplained: float = 0.0
    """Timeouts well beyond those that the miss rate allows, with a run of them counted as one."""
    tasks: int = 0
    runs: int = 0
    """The tasks that have finished, and the runs of timeouts, while some were unexplained."""
    trial_after: int = FIRST_TRIAL_AFTER
    trial_tasks_left: int = 0
    awaits_verdict: bool = False
    """The last trial is under way, or has met no overdue task yet. Its slow tasks may end long after it."""
    lengths_told: bool = False
    """The last timeout's deadline was set for a known length of output, as a live caller's never is."""

    @property
    def found_hangs(self) -> bool:
        return self.trial_after == RAREST_TRIAL_AFTER and not self.awaits_verdict

    def timed_out(
        self, overrun: float, *, had_trial_time: bool, shared: bool = False, step: float = BACKOFF_STEP
    ) -> None:
        if had_trial_time and self.backoff.factor == 1:
            if self.awaits_verdict:
                self.trial_after, self.trial_tasks_left, self.awaits_verdict = RAREST_TRIAL_AFTER, 0, False
            return
        self.unexplained += not self.last_missed
        self.runs += not self.last_missed
        if self.unexplained >= self.trial_after:
            self.trial_tasks_left = round(TRIAL_GAPS * self.tasks / self.runs)
            self.trial_after = min(2 * self.trial_after, RAREST_TRIAL_AFTER)
            self.unexplained, self.tasks, self.runs, self.awaits_verdict = 0.0, 0, 0, True
        self._back_off(overrun, True, shared, step)

    def finished(
        self, overrun: float, miss_rate: float, *, overdue: bool, shared: bool = False, step: float = BACKOFF_STEP
    ) -> int:
        """Returns how many tasks this one stands for. It was `overdue` if only a trial could have spared it."""
        self._back_off(overrun, False, shared, step)
        self.unexplained = max(self.unexplained - EXPLAINED * miss_rate, 0.0)
        self.tasks, self.runs = (self.tasks + 1, self.runs) if self.unexplained else (0, 0)
        self.trial_tasks_left = max(self.trial_tasks_left - 1, 0)
        self.awaits_verdict &= self.trial_after > FIRST_TRIAL_AFTER or self.trial_tasks_left > 0
        if not (overdue and self.awaits_verdict):
            return 1
        self.trial_after = FIRST_TRIAL_AFTER
        return 1 + FIRST_TRIAL_AFTER // TRIAL_GAPS

    def _back_off(self, overrun: float, timed_out: bool, shared: bool, step: float) -> None:
        """Where the record is `shared` by workers, one miss may be one worker's fault, so it takes two in a row."""
        missed_before, self.last_missed = self.last_missed, timed_out or overrun > 1
        if missed_before or not (shared and self.last_missed):
            self.backoff.learn(overrun, timed_out, step)
