"""The outputs of one task, and when its silence makes it overdue."""

from msgspec import Struct

from tasktime.domain.answers import Deadline
from tasktime.domain.sample import LimitPassed


class Pulse(Struct, frozen=True, omit_defaults=True, gc=False):
    """The outputs that a task has given so far. Times are seconds from its start."""

    first_seconds: float | None = None
    last_seconds: float = 0.0
    longest_gap_seconds: float | None = None
    outputs: int = 0

    def beat(self, seconds: float) -> "Pulse":
        seconds = max(seconds, self.last_seconds)
        if self.first_seconds is None:
            return Pulse(seconds, seconds, None, 1)
        gap = max(seconds - self.last_seconds, self.longest_gap_seconds or 0.0)
        return Pulse(self.first_seconds, seconds, gap, self.outputs + 1)

    def is_trickle(self, seconds: float, deadline: Deadline) -> bool:
        """Whether a task that is overdue after so many seconds still gives output, at about its own slow pace."""
        longest_usual = min(2 * (self.longest_gap_seconds or 0), deadline.stall_timeout_seconds or 0)
        return seconds - self.last_seconds < longest_usual

    def due(self, deadline: Deadline, queued_seconds: float = 0.0, slowdown: float = 1.0) -> tuple[float, LimitPassed]:
        """When the task is overdue as things stand, and by which limit.

        It has spent `queued_seconds` behind tasks that made progress, and load that came after its deadline was
        set may make it `slowdown` times as slow.
        """
        first, stall, trickle = (
            deadline.first_token_timeout_seconds,
            deadline.stall_timeout_seconds,
            deadline.trickle_seconds,
        )
        if first is None or stall is None or trickle is None or deadline.max_timeout_seconds is None:
            return deadline.timeout_seconds, "whole_task"
        due: tuple[float, LimitPassed] = queued_seconds + first, "first_token"
        if self.first_seconds is not None:
            due = stall + min(self.last_seconds, self.first_seconds + (self.outputs - 1) * trickle * slowdown), "stall"
        return due if due[0] < deadline.max_timeout_seconds else (deadline.max_timeout_seconds, "whole_task")
