"""How well a record has been doing, judged on each task before that task is learned."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

ERROR_MEMORY = 200
MISS_MEMORY = 5000  # a miss rate of 0.1% needs thousands of tasks to show
HISTORY = 200

_POINT = struct.Struct("<dfff?")
_FLOAT32_RANGE = (1e-6, 1e30)


class Point(NamedTuple):
    """One task beside what was said of it beforehand."""

    finished_at: float
    duration_seconds: float
    estimate_seconds: float
    timeout_seconds: float
    timed_out: bool


class Scorecard(Struct, array_like=True, gc=False):
    finished: int = 0
    tasks: int = 0
    error: float = 0.0
    miss_rate: float = 0.0
    packed_history: bytearray = field(default_factory=bytearray)

    def add(self, at: float, duration: float, estimate: float, timeout: float, timed_out: bool) -> None:
        self.tasks += 1
        self.miss_rate += ((timed_out or duration > timeout) - self.miss_rate) / min(self.tasks, MISS_MEMORY)
        low, high = _FLOAT32_RANGE
        if not (low < duration < high and low < estimate < high and timeout < high):
            duration, estimate, timeout = (min(max(value, low), high) for value in (duration, estimate, timeout))
        if not timed_out:
            self.finished += 1
            self.error += (abs(math.log(estimate / duration)) - self.error) / min(self.finished, ERROR_MEMORY)
        self.packed_history += _POINT.pack(at, duration, estimate, timeout, timed_out)
        if self.tasks > HISTORY:
            del self.packed_history[: _POINT.size]

    def history(self) -> Iterator[Point]:
        return map(Point._make, _POINT.iter_unpack(bytes(self.packed_history)))
