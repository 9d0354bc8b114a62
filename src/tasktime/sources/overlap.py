"""The conditions that imported rows met, worked out from when the rows of one server ran."""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import to_builtins

from tasktime.domain.conditions import Conditions
from tasktime.domain.sample import Sample
from tasktime.fleet.traffic import Run, Traffic

MOST_IN_FLIGHT = 100_000
_NEARLY_A_SECOND = 0.99
_ROUNDING_SECONDS = 0.002
"""Times and durations that are rounded to the millisecond can put a start this far before the last row's end."""
_LOAD = ("in_flight", "mean_in_flight")


class Timed(NamedTuple):
    """A sample that has a start."""

    number: int
    sample: Sample
    whole_seconds: bool
    """Its file cuts times down to the second."""


def conditions_met(rows: Iterable[Timed]) -> Iterator[tuple[int, Conditions]]:
    """Takes one server's rows in order of `certain_start`, and gives their numbers and conditions as they end."""
    traffic = Traffic(forget_after_seconds=1e10)
    running: list[tuple[float, int, Run, Timed]] = []

    def finish_until(moment: float) -> Iterator[tuple[int, Conditions]]:
        while running and running[0][0] <= moment + _ROUNDING_SECONDS:
            ended, _, run, row = heapq.heappop(running)
            yield row.number, _merged(row, traffic.finish(run, at=min(ended, moment)))

    for row in rows:
        sample = row.sample
        assert sample.started_at is not None and sample.finished_at is not None
        started = certain_start(sample.started_at, row.whole_seconds)
        yield from finish_until(started)
        if started < sample.finished_at and len(running) < MOST_IN_FLIGHT:
            run = traffic.start("server", sample.model, sample.workload, at=started)
            heapq.heappush(running, (sample.finished_at, row.number, run, row))
    yield from finish_until(math.inf)


def certain_start(started_at: float, whole_seconds: bool) -> float:
    """From when on a row had surely started.

    With times in whole seconds, it may have started up to a second later than it says. Counting it only from then
    on invents no overlap. A row that is shorter than that has no certain part, and its conditions stay unknown.
    """
    return started_at + _NEARLY_A_SECOND * whole_seconds


def _merged(row: Timed, inferred: Conditions) -> Conditions:
    """What the row states stands. One that states its load has seen requests that may not be in the file."""
    sample = row.sample
    stated: dict[str, Any] = to_builtins(sample.conditions)
    found: dict[str, Any] = to_builtins(inferred)
    if row.whole_seconds:  # the short rows are missing, and the order within a second is unknown
        found = {name: found[name] for name in _LOAD if name in found}
    if not stated.keys().isdisjoint(_LOAD):
        found = {"model_switched": found.get("model_switched")}
    if sample.worker is None or sample.outcome.load_seconds is not None:
        found.pop("model_switched", None)
    return Conditions(**found | stated)
