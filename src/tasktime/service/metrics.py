"""Prometheus metrics, all computed when they are scraped."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tasktime.codec.flat import gpu_fields, model_fields
from tasktime.domain.answers import RecordSummary
from tasktime.domain.errors import Unavailable
from tasktime.service.pacing import BUCKET_SECONDS
from tasktime.service.runtime import Runtime
from tasktime.storage.task_rows import TaskFilter

OUTCOMES = """
    succeeded failed invalidated cancelled lease_expired
    queue_timeout execution_timeout validation_timeout upload_timeout
""".split()
_RECORDS_A_PIECE = 100
_RECORD_GAUGES: dict[str, tuple[str, Callable[[RecordSummary], float | None]]] = {
    "samples": ("Finished tasks that the record has learned from.", lambda record: record.samples),
    "timeouts": ("Timeouts reported for the record.", lambda record: record.timeouts),
    "ready": ("1 once the record has warmup_samples.", lambda record: record.ready),
    "error_ratio": ("Recent mean absolute log error, scored before learning.", lambda record: record.error),
    "miss_ratio": ("Recent share of tasks that outlasted their deadline.", lambda record: record.miss_rate),
}


def render(runtime: Runtime) -> Iterator[bytes]:
    """In small pieces, since building or freeing one large text would keep every request waiting."""
    previous = None
    for family in chain(_process(runtime), _tasks(runtime), _learned(runtime)):
        text = generate_latest(_Fixed(family, runtime.pacing.give_way))
        yield text.split(b"\n", 2)[2] if family.name == previous else text  # HELP and TYPE come once
        previous = family.name


class _Fixed(Collector):
    def __init__(self, family: Metric, pause: Callable[[], None]) -> None:
        family.samples = _paced(family.samples, pause)  # type: ignore[assignment]
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]


def _paced(items: Iterable[Any], pause: Callable[[], None]) -> Iterator[Any]:
    for item in items:
        pause()
        yield item


def _process(runtime: Runtime) -> Iterator[Metric]:
    yield GaugeMetricFamily("tasktime_database_up", "1 while the database answers.", runtime.database_up)
    behind = max(runtime.last_entry - runtime.replica.entry, 0)
    yield GaugeMetricFamily("tasktime_replica_lag_entries", "Log entries not yet learned by this process.", behind)
    age = time.monotonic() - runtime.current_at
    yield GaugeMetricFamily("tasktime_replica_lag_seconds", "Time since this process had the whole log.", age)
    target = runtime.engine.settings.target_miss_rate
    yield GaugeMetricFamily("tasktime_target_miss_ratio", "The setting target_miss_rate.", target)
    latency = HistogramMetricFamily(
        "tasktime_request_duration_seconds",
        "Time to answer, per server process.",
        labels=["route", "status", "process"],
    )
    for (route, status), seen in list(runtime.pacing.latencies.items()):
        buckets = list(zip([*map(str, BUCKET_SECONDS), "+Inf"], accumulate(seen.counts), strict=True))
        latency.add_metric([route, str(status), str(os.getpid())], buckets, seen.seconds)
    yield latency


def _tasks(runtime: Runtime) -> Iterator[Metric]:
    if not runtime.database_up:
        return
    with suppress(Unavailable), runtime.queue.reading() as (rows, *_):
        yield GaugeMetricFamily("tasktime_queue_depth", "Tasks waiting for a worker.", rows.count(TaskFilter("queued")))
        yield GaugeMetricFamily(
            "tasktime_running_tasks", "Tasks started and not yet scored.", rows.count(TaskFilter("started"))
        )
        totals = rows.outcomes()
        ended = CounterMetricFamily("tasktime_tasks", "Tasks ended, in the whole store.", labels=["outcome"])
        for outcome in OUTCOMES:
            ended.add_metric([outcome], totals.get(outcome, 0))
        yield ended
        overran = "Tasks that outlasted their execution deadline, enforced or not."
        yield CounterMetricFamily("tasktime_overran_tasks", overran, totals.get("overran", 0))
        retried = "Attempts after which a task went back to the queue."
        yield CounterMetricFamily("tasktime_retried_attempts", retried, totals.get("retried", 0))


def _learned(runtime: Runtime) -> Iterator[Metric]:
    engine, pause = runtime.engine, runtime.pacing.give_way
    records = [(_labels(r), r) for r in map(engine.record, _paced(range(len(engine.catalog)), pause))]
    pieces = [records[first : first + _RECORDS_A_PIECE] for first in range(0, len(records), _RECORDS_A_PIECE)]
    records.clear()
    for name, (text, read) in _RECORD_GAUGES.items():
        for piece in pieces:
            gauge = GaugeMetricFamily(f"tasktime_record_{name}", text)
            for labels, record in piece:
                if (value := read(record)) is not None:
                    gauge.add_sample(gauge.name, labels, value)
            yield gauge
    while pieces:
        gauge = GaugeMetricFamily("tasktime_record_coefficient", "Each public coefficient, in its own unit.")
        for labels, record in _paced(pieces.pop(), pause):
            for name, value in record.coefficients.items() if record.samples else ():
                gauge.add_sample(gauge.name, labels | {"coefficient": name}, value)
        yield gauge

    verdicts = [engine.worker(name).verdict for name in _paced(list(engine.workers), pause)]
    workers = GaugeMetricFamily("tasktime_workers", "Named workers by verdict.", labels=["verdict"])
    for verdict in ("normal", "slow", "fast"):
        workers.add_metric([verdict], verdicts.count(verdict))
    yield workers


def _labels(record: RecordSummary) -> dict[str, str]:
    fields = {"task_type": record.task_type, **gpu_fields(record.gpu), **model_fields(record.model)}
    return {name: str(value) for name, value in fields.items() if value}
