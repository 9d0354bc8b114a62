"""Replaying tasks whose starts and ends are on record, to find what each one met on its worker."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Generic, TypeVar

from tasktime.domain.conditions import Conditions
from tasktime.domain.sample import Sample
from tasktime.fleet.traffic import Run, Traffic

T = TypeVar("T")

_NEARLY_A_SECOND = 0.99


def is_on_the_second(sample: Sample) -> bool:
    """Whether its log may have cut its times down to whole seconds."""
    return any(at is not None and at % 1 == 0 for at in (sample.started_at, sample.finished_at))


def certain_start(started_at: float, whole_seconds: bool) -> float:
    """From when on a task had surely started.

    With times in whole seconds, it may have started up to a second later than it says. A task that has ended by
    then is not to be counted, or short ones that followed each other would seem to have run together.
    """
    return started_at + _NEARLY_A_SECOND * whole_seconds


class Overlap(Generic[T]):
    """The tasks in flight, each under a `T` of the caller's.

    For each task in order of start: take those that have `ended_by` then, `start` it, and `add` it with its end.
    A task that ends up to `rounding_seconds` after another's start is taken to have ended before it.
    """

    def __init__(self, rounding_seconds: float = 0.0) -> None:
        self._traffic, self._rounding_seconds = Traffic(forget_after_seconds=1e10), rounding_seconds
        self._running: list[tuple[float, int, T, Run | None]] = []
        self._first_tokens: list[tuple[float, int, Run]] = []
        self._numbers = count()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, worker: str, sample: Sample, at: float) -> Run:
        run = self._traffic.start(worker, sample.model, sample.workload, at=at)
        if (seconds := sample.outcome.first_token_seconds) is not None:
            heapq.heappush(self._first_tokens, (at + seconds, run.number, run))
        return run

    def add(self, task: T, run: Run | None, ends_at: float) -> None:
        """A task with no `run` ends in its turn, but is nobody's load."""
        heapq.heappush(self._running, (ends_at, next(self._numbers), task, run))

    def ended_by(self, moment: float) -> Iterator[tuple[T, Conditions | None]]:
        """In the order of their ends, each with its conditions as they turned out."""
        while self._running and self._running[0][0] <= moment + self._rounding_seconds:
            ends_at, _, task, run = heapq.heappop(self._running)
            self._give_first_tokens(ends_at)
            yield task, self._traffic.finish(run, at=min(ends_at, moment)) if run else None

    def _give_first_tokens(self, moment: float) -> None:
        while self._first_tokens and self._first_tokens[0][0] <= moment:
            at, _, run = heapq.heappop(self._first_tokens)
            self._traffic.progress(run, at=at)
