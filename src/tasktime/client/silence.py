"""Following one stream's output, and saying when its silence has lasted too long. Times are the monotonic clock's."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from tasktime.domain.answers import Basis, Deadline
from tasktime.domain.sample import LimitPassed
from tasktime.fleet.traffic import Pulse

_NO_BASIS = Basis(samples=0, cold_start=True, fallback_used=True, extrapolated=False, description="a fallback")


@dataclass
class _Burst:
    """The streams that were sent to one server within one second of the clock."""

    last_output_at: float = 0.0


_bursts = WeakValueDictionary[tuple[str, int], _Burst]()


class Silence:
    """Requests that are sent together reach a server's queue in any order, which `Traffic` cannot know.

    So a stream also counts as waiting behind those that were sent in the same second as it, or in the next.
    """

    def __init__(self, server: str | None, began: float, limits: Deadline) -> None:
        self._began, self.limits = began, limits
        self.pulse, self.queued_seconds = Pulse(), 0.0
        seconds = int(began), int(began) + 1
        self._bursts = [_bursts.setdefault((server, each), _Burst()) if server else _Burst() for each in seconds]

    def progress(self, at: float) -> None:
        self._catch_up()
        self.pulse = self.pulse.beat(at - self._began)
        self._bursts[0].last_output_at = at

    def due(self) -> float:
        self._catch_up()
        return self._began + self.pulse.due(self.limits, self.queued_seconds)[0]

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
            case "stall" if silent >= (limits.stall_timeout_seconds or 0):
                return f"The stream stalled for {silent:.1f} s; the limit is {limits.stall_timeout_seconds:.1f} s"
            case "stall":
                return f"The stream slowed to a trickle; the limit is a mean gap of {limits.trickle_seconds:.2g} s"
            case _:
                return f"The stream outlasted max_timeout_seconds, which is {limits.max_timeout_seconds:g} s"

    def _catch_up(self) -> None:
        if not self.pulse.outputs:
            self.queued_seconds = max(0.0, *(burst.last_output_at - self._began for burst in self._bursts))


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
