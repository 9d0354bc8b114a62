"""Following one stream's output, and saying when its silence has lasted too long. Times are the monotonic clock's."""

from tasktime.domain.answers import Basis, Deadline
from tasktime.domain.sample import LimitPassed
from tasktime.fleet.pulse import Pulse

_NO_BASIS = Basis(samples=0, cold_start=True, fallback_used=True, extrapolated=False, description="a fallback")


class Silence:
    """It knows only its own stream. `Traffic` knows how long that has waited behind others."""

    def __init__(self, began: float, limits: Deadline) -> None:
        self._began, self.limits, self.pulse = began, limits, Pulse()

    def progress(self, at: float) -> None:
        self.pulse = self.pulse.beat(at - self._began)

    def due(self) -> float:
        return self._began + self.pulse.due(self.limits)[0]

    def limit_passed(self, seconds: float) -> LimitPassed:
        """What ended it after so many seconds. That may be a limit of the caller's own."""
        if seconds >= (self.limits.max_timeout_seconds or 0):
            return "whole_task"
        if not self.pulse.outputs:
            return "first_token"
        was_silent = seconds - self.pulse.last_seconds > (self.pulse.longest_gap_seconds or 0)
        return "stall" if was_silent or self._began + seconds >= self.due() else "whole_task"

    def reason(self, seconds: float) -> str:
        """Why it was overdue after so many seconds."""
        limits, silent = self.limits, seconds - self.pulse.last_seconds
        match self.limit_passed(seconds):
            case "first_token":
                limit = f"{limits.first_token_timeout_seconds:.1f} s, besides any wait behind others"
                return f"No first token came in {seconds:.1f} s; the limit is {limit}"
            case "stall" if self.pulse.is_trickle(seconds, limits):
                return f"The stream slowed to a trickle; the limit is a mean gap of {limits.trickle_seconds:.2g} s"
            case "stall":
                stall = limits.stall_timeout_seconds or 0
                behind = ", after falling behind" * (silent < stall)
                return f"The stream stalled for {silent:.1f} s{behind}; the limit is {stall:.1f} s"
            case _:
                return f"The stream outlasted max_timeout_seconds, which is {limits.max_timeout_seconds:g} s"


def limits_of(deadline: Deadline | None, timeout_seconds: float, max_timeout_seconds: float) -> Deadline:
    """Where the service is away or too old to limit silences, each may last as long as the whole task."""
    if deadline and deadline.max_timeout_seconds is not None:
        return deadline
    return Deadline(
        timeout_seconds=round(timeout_seconds),
        unclamped_seconds=timeout_seconds,
        predicted_seconds=timeout_seconds,
        capped=False,
        basis=_NO_BASIS,
        first_token_timeout_seconds=timeout_seconds,
        stall_timeout_seconds=timeout_seconds,
        trickle_seconds=timeout_seconds,
        max_timeout_seconds=max(max_timeout_seconds, timeout_seconds),
    )
