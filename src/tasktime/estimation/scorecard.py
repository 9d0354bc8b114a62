"""How well a record has been doing, judged on each task before that task is learned."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from tasktime.domain.conditions import LEAST_LOAD_SECONDS, Conditions
from tasktime.domain.sample import Sample
from tasktime.task_types.definition import Vector

ERROR_MEMORY = 200
MISS_MEMORY = 5000  # a miss rate of 0.1% needs thousands of tasks to show
HISTORY = 200
EARLIER_MISSES = 20

_POINT = struct.Struct("<dfff??h")
_UNKNOWN_LOAD, _MOST_LOAD = -1, 2**15 - 1
_FLOAT32_RANGE = (1e-6, 1e30)


class Point(NamedTuple):
    """One task beside what was said of it beforehand."""

    finished_at: float
    duration_seconds: float
    estimate_seconds: float
    timeout_seconds: float
    timed_out: bool
    loaded: bool = False
    in_flight: int | None = None

    @property
    def missed(self) -> bool:
        return self.timed_out or self.duration_seconds > self.timeout_seconds


class UsualTask(Struct, array_like=True, gc=False):
    """The mean of the recent finished tasks that loaded no model. It is observed, and owes nothing to a fit."""

    seconds: float
    amounts: Vector
    tasks: int = 1


def is_known_load(sample: Sample, conditions: Conditions) -> bool:
    return bool(conditions.model_switched) or (sample.outcome.load_seconds or 0) >= LEAST_LOAD_SECONDS


class Scorecard(Struct, array_like=True, gc=False):
    finished: int = 0
    tasks: int = 0
    error: float = 0.0
    miss_rate: float = 0.0
    packed_history: bytearray = field(default_factory=bytearray)
    usual: UsualTask | None = None
    packed_misses: bytes = b""
    """The latest misses that have left the history."""

    def add(self, point: Point) -> None:
        at, duration, estimate, timeout, timed_out, loaded, in_flight = point
        self.tasks += 1
        self.miss_rate += (point.missed - self.miss_rate) / min(self.tasks, MISS_MEMORY)
        low, high = _FLOAT32_RANGE
        if not (low < duration < high and low < estimate < high and timeout < high):
            duration, estimate, timeout = (min(max(value, low), high) for value in (duration, estimate, timeout))
        if not timed_out:
            self.finished += 1
            self.error += (abs(math.log(estimate / duration)) - self.error) / min(self.finished, ERROR_MEMORY)
        load = _UNKNOWN_LOAD if in_flight is None else min(in_flight, _MOST_LOAD)
        self.packed_history += _POINT.pack(at, duration, estimate, timeout, timed_out, loaded, load)
        if self.tasks > HISTORY:
            if Point(*_POINT.unpack_from(self.packed_history)).missed:
                oldest = self.packed_history[: _POINT.size]
                self.packed_misses = (self.packed_misses + oldest)[-EARLIER_MISSES * _POINT.size :]
            del self.packed_history[: _POINT.size]

    def add_usual(self, seconds: float, amounts: Vector) -> None:
        usual = self.usual or UsualTask(seconds, amounts, tasks=0)
        tasks = min(usual.tasks + 1, ERROR_MEMORY)
        means = [mean + (amount - mean) / tasks for mean, amount in zip(usual.amounts, amounts, strict=True)]
        self.usual = UsualTask(usual.seconds + (seconds - usual.seconds) / tasks, tuple(means), tasks)

    def history(self) -> Iterator[Point]:
        return _unpacked(bytes(self.packed_history))

    def earlier_misses(self) -> Iterator[Point]:
        return _unpacked(self.packed_misses)


def _unpacked(packed: bytes) -> Iterator[Point]:
    for *known, load in _POINT.iter_unpack(packed):
        yield Point._make([*known, None if load == _UNKNOWN_LOAD else load])
