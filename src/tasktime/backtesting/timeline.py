"""A trace's tasks as they started and ended, with what could be known of each at the time."""

import math
import pickle
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, starmap

from msgspec import Struct
from msgspec.structs import replace

from tasktime.domain.conditions import Conditions
from tasktime.domain.sample import Outcome, Sample
from tasktime.domain.workload import with_output
from tasktime.fleet.overlap import Overlap, certain_start, is_on_the_second


class Start(Struct):
    """`conditions` hold what the row states, less the mean load, and what the rows that started before it show."""

    sample: Sample
    conditions: Conditions
    foreseen: Conditions
    """The same less the row's own cache count and switch, which a log may have learned only afterwards."""
    killed_after: float | None = None
    """Whoever reads the timeline may set this, to end the task early as a timeout, and `sample` to how it was asked."""


class End(Struct):
    """`sample` is as a live caller would report it."""

    sample: Sample
    start: Start


def timeline(samples: Iterable[Sample]) -> Iterator[Start | End]:
    """Rows with a start or a finish time overlap as those say. Rows without run one after another.

    Load is counted on each named worker. Live, nobody counts it for a task with no worker, so nor is it here.
    """
    for has_times, rows in groupby(samples, lambda sample: sample.finished_at is not None):
        if has_times:
            yield from _overlapping(rows)
            continue
        for sample in rows:
            yield (start := start_of(sample, None))
            yield end_of(start, None)


def started_at(sample: Sample) -> float:
    assert sample.finished_at is not None
    if sample.started_at is not None:
        return sample.started_at
    return max(round(sample.finished_at - sample.duration_seconds, 6), 0.0)


def counted_worker(sample: Sample, at: float) -> str | None:
    """The worker on which it is load. There is none if its times are too coarse to show that it ran beside another."""
    too_short = at + sample.duration_seconds < certain_start(at, is_on_the_second(sample))
    return None if too_short and sample.conditions.in_flight is None else sample.worker


def _overlapping(samples: Iterable[Sample]) -> Iterator[Start | End]:
    overlap = Overlap[Start]()
    for sample in by_start(samples):
        at = started_at(sample)
        yield from starmap(end_of, overlap.ended_by(at))
        worker = counted_worker(sample, at)
        run = overlap.start(worker, sample, at) if worker else None
        yield (start := start_of(sample, run.conditions if run else None))
        overlap.add(start, run, round(at + (start.killed_after or sample.duration_seconds), 6))
    yield from starmap(end_of, overlap.ended_by(math.inf))


def start_of(sample: Sample, counted: Conditions | None) -> Start:
    stated = sample.conditions
    # A row that states its load has seen requests that may not be in the file.
    load = stated if counted is None or stated.in_flight is not None else counted
    foreseen = replace(
        load,
        mean_in_flight=None,
        queued_seconds=None,
        has_tools=stated.has_tools,
        cached_tokens=None,
        model_switched=counted and counted.model_switched,
    )
    switched = foreseen.model_switched if stated.model_switched is None else stated.model_switched
    return Start(sample, replace(foreseen, cached_tokens=stated.cached_tokens, model_switched=switched), foreseen)


def end_of(start: Start, counted: Conditions | None) -> End:
    """What the trace's own service told the task is dropped: that is not what is being scored."""
    sample, mean = start.sample, start.sample.conditions.mean_in_flight
    outcome = replace(sample.outcome, estimated_seconds=None, timeout_seconds=None)
    if start.killed_after:
        outcome = Outcome(timeout_seconds=start.killed_after)
        sample = replace(sample, duration_seconds=start.killed_after, timed_out=True, outcome=outcome)
    if counted and (sample.conditions.in_flight is None or (start.killed_after and mean is not None)):
        mean = counted.mean_in_flight
    conditions = replace(
        start.conditions,
        mean_in_flight=mean,
        queued_seconds=sample.conditions.queued_seconds or (counted and counted.queued_seconds),
    )
    return End(replace(sample, conditions=conditions, outcome=outcome), start)


def by_start(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Sorted in a temporary database, so that memory stays flat.

    The samples come in the order of their finishes, so that order must not settle which of two started first.
    """
    import sqlite3  # `import tasktime` loads no database driver

    rows = (
        (
            started_at(each),
            str(each.conditions.in_flight).zfill(20),
            repr(with_output(each.workload, None)),
            pickle.dumps(each),
        )
        for each in samples
    )
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE rows (started_at REAL, in_flight TEXT, workload TEXT, sample BLOB)")
        database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)
        for (stored,) in database.execute("SELECT sample FROM rows ORDER BY started_at, in_flight, workload, rowid"):
            yield pickle.loads(stored)
