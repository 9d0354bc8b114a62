"""Prometheus metrics, all computed when they are scraped."""

import heapq
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tasktime.codec.flat import gpu_fields, model_fields
from tasktime.domain.answers import RecordSummary
from tasktime.domain.errors import Unavailable
from tasktime.estimation.records import Record
from tasktime.service.runtime import Runtime
from tasktime.storage.database import Cause
from tasktime.storage.task_rows import TaskFilter

OUTCOMES = """
    succeeded failed invalidated cancelled lease_expired
    queue_timeout execution_timeout validation_timeout upload_timeout
""".split()
_BYTES_A_RECORD = 2800
"""On average, at most. Records with very long names use up more than one of `max_metric_records`."""
_SOUND_SAMPLES = 1000
"""From here on, a record's miss rate says enough to raise an alert."""
_RECORD_GAUGES: dict[str, tuple[str, Callable[[RecordSummary], float | None]]] = {
    "samples": ("Finished tasks that the record has learned from.", lambda record: record.samples),
    "timeouts": ("Timeouts reported for the record.", lambda record: record.timeouts),
    "ready": ("1 once the record has warmup_samples.", lambda record: record.ready),
    "error_ratio": ("Recent mean absolute log error, scored before learning.", lambda record: record.error),
    "miss_ratio": ("Recent share of tasks that outlasted their deadline.", lambda record: record.miss_rate),
    "speed_change_ratio": ("How long tasks take now over the longer past.", lambda record: record.speed_change),
}
_FIRST_TOKEN = {
    "first_token_seconds": ("The usual task's time to its first output.", attrgetter("first_token_seconds"))
}


def render(runtime: Runtime) -> Iterator[bytes]:
    more = [source() for source in runtime.more_metrics]
    for family in chain(_process(runtime), _tasks(runtime), _records(runtime), _workers(runtime), *more):
        family.samples = _paced(family.samples, runtime.pacing.give_way)  # type: ignore[assignment]
        yield generate_latest(_Fixed(family))


class _Fixed(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]


def _paced(items: Iterable[Any], pause: Callable[[], None]) -> Iterator[Any]:
    for item in items:
        pause()
        yield item


def _process(runtime: Runtime) -> Iterator[Metric]:
    yield GaugeMetricFamily("tasktime_database_up", "1 while the database answers.", runtime.database_up)
    behind = max(runtime.head.last_entry - runtime.replica.entry, 0)
    yield GaugeMetricFamily("tasktime_replica_lag_entries", "Log entries not yet learned by this process.", behind)
    age = time.monotonic() - runtime.current_at
    yield GaugeMetricFamily("tasktime_replica_lag_seconds", "Time since this process had the whole log.", age)
    target = runtime.engine.settings.target_miss_rate
    yield GaugeMetricFamily("tasktime_target_miss_ratio", "The setting target_miss_rate.", target)
    yield from runtime.pacing.latencies.collect()
    replays = CounterMetricFamily(
        "tasktime_replays", "Times that this process learned the log again.", labels=["cause", "process"]
    )
    for cause in (*get_args(Cause), "unknown"):
        replays.add_metric([cause, str(os.getpid())], runtime.replays.counts[cause])
    yield replays


def _tasks(runtime: Runtime) -> Iterator[Metric]:
    if not runtime.database_up:
        return
    try:
        with runtime.queue.reading() as (rows, *_):
            queued, running = rows.count(TaskFilter("queued")), rows.count(TaskFilter("started"))
            totals = rows.outcomes()
    except Unavailable:
        return
    yield GaugeMetricFamily("tasktime_queue_depth", "Tasks waiting for a worker.", queued)
    yield GaugeMetricFamily("tasktime_running_tasks", "Tasks started and not yet scored.", running)
    ended = CounterMetricFamily("tasktime_tasks", "Tasks ended, in the whole store.", labels=["outcome"])
    for outcome in OUTCOMES:
        ended.add_metric([outcome], totals.get(outcome, 0))
    yield ended
    overran = "Tasks that outlasted their execution deadline, enforced or not."
    yield CounterMetricFamily("tasktime_overran_tasks", overran, totals.get("overran", 0))
    retried = "Attempts after which a task went back to the queue."
    yield CounterMetricFamily("tasktime_retried_attempts", retried, totals.get("retried", 0))


def _records(runtime: Runtime) -> Iterator[Metric]:
    listed, total = _listed(runtime), len(runtime.engine.catalog)
    yield GaugeMetricFamily("tasktime_records", "Records that this process holds.", total)
    left_out = "Records that max_metric_records keeps out of these metrics."
    yield GaugeMetricFamily("tasktime_records_left_out", left_out, max(total - len(listed), 0))
    for name, (text, read) in (_RECORD_GAUGES | _FIRST_TOKEN).items():
        gauge = GaugeMetricFamily(f"tasktime_record_{name}", text)
        for labels, record in _paced(listed, runtime.pacing.give_way):
            if (value := read(record)) is not None:
                gauge.add_sample(gauge.name, labels, value)
        yield gauge
    gauge = GaugeMetricFamily("tasktime_record_timeouts_by_limit", "The record's timeouts, by the limit that passed.")
    for labels, record in _paced(listed, runtime.pacing.give_way):
        for limit, count in record.timeouts_by_limit.items():
            gauge.add_sample(gauge.name, labels | {"limit": limit}, count)
    yield gauge
    gauge = GaugeMetricFamily("tasktime_record_coefficient", "Each coefficient, in its own unit.")
    for labels, record in _paced(listed, runtime.pacing.give_way):
        for name, value in record.coefficients.items() if record.samples else ():
            gauge.add_sample(gauge.name, labels | {"coefficient": name}, value)
    yield gauge


def _listed(runtime: Runtime) -> list[tuple[dict[str, str], RecordSummary]]:
    """First the records that miss too often, worst first, since alerts are about those. Then the busiest."""
    engine, pause, most = runtime.engine, runtime.pacing.give_way, runtime.options.max_metric_records

    def concern(record: Record) -> tuple[bool, float, int]:
        miss_rate = record.scorecard.miss_rate if record.scorecard.miss_rate > engine.settings.target_miss_rate else 0
        return bool(miss_rate) and record.samples >= _SOUND_SAMPLES, miss_rate, record.samples

    listed, room = [], most * _BYTES_A_RECORD
    for record in _paced(heapq.nlargest(most, _paced(list(engine.catalog.by_number.values()), pause), concern), pause):
        summary = engine.record(record.number)
        labels = _labels(summary)
        line_bytes = len(json.dumps(labels, ensure_ascii=False).encode()) + 100
        occasional = (summary.first_token_seconds is not None) + len(summary.timeouts_by_limit)
        if (room := room - line_bytes * (len(_RECORD_GAUGES) + len(summary.coefficients) + occasional)) < 0:
            break
        listed.append((labels, summary))
    return listed


def _workers(runtime: Runtime) -> Iterator[Metric]:
    engine, pause = runtime.engine, runtime.pacing.give_way
    summaries = map(engine.worker, _paced(list(engine.workers), pause))
    verdicts = [summary.verdict if summary.judged else "unjudged" for summary in summaries]
    workers = GaugeMetricFamily("tasktime_workers", "Workers that have a sample, by verdict.", labels=["verdict"])
    for verdict in ("normal", "slow", "fast", "unjudged"):
        workers.add_metric([verdict], verdicts.count(verdict))
    yield workers


def _labels(record: RecordSummary) -> dict[str, str]:
    fields = {"task_type": record.task_type, **gpu_fields(record.gpu), **model_fields(record.model)}
    return {name: str(value) for name, value in fields.items() if value}
