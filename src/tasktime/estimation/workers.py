"""Worker verdicts: each task is set beside the median worker on the same GPU and model.

Comparing with the median worker, and not with the record, is what tells one bad worker from a record that is
out of date. It takes three workers, and it trusts the majority.
"""

import statistics
from typing import Any

from msgspec import Struct

from tasktime.domain.answers import Verdict, WorkerSummary
from tasktime.domain.sample import Sample
from tasktime.estimation.policy import Standing
from tasktime.estimation.records import Catalog, Record, Report, dot
from tasktime.task_types.definition import Vector

OUTLIER_RATIO = 2.5
TASKS_JUDGED = 5
VOTES_FOR_A_VERDICT = 4
PEERS_KEPT = 9
PEER_LIFETIME_SECONDS = 86_400  # workers that have left must not outvote those that remain


class Worker(Struct, array_like=True, gc=False):
    name: str
    samples: int = 0
    timeouts: int = 0
    last_model: str = ""
    recent: list[Report] = []
    leaning: Verdict = "normal"
    """How its latest task compared."""
    run: int = 0
    """How many tasks in a row compared that way."""


class Placing(Struct, frozen=True, gc=False):
    ratio: float
    leaning: Verdict
    against_a_timeout: bool


def judge(worker: Worker, record: Record, sample: Sample, features: Vector) -> Standing:
    """Note the task, and say whether it should be kept out of what everyone is told."""
    report = Report(record.number, features, sample.duration_seconds, sample.timed_out, sample.finished_at or 0.0)
    worker.samples += not sample.timed_out
    worker.timeouts += sample.timed_out
    worker.last_model = sample.model.name
    worker.recent = [*worker.recent[1 - TASKS_JUDGED :], report]
    record.peers.pop(worker.name, None)
    record.peers[worker.name] = report
    if len(record.peers) > PEERS_KEPT:
        del record.peers[next(iter(record.peers))]

    placing = _compare(worker.name, report, record)
    leaning = placing.leaning if placing else "normal"
    worker.run = worker.run + 1 if leaning == worker.leaning else 1
    worker.leaning = leaning
    if leaning == "normal" or worker.run == 1:
        return Standing.ORDINARY
    return Standing.NEW_OUTLIER if (worker.run, leaning) == (2, "slow") else Standing.OUTLIER


def summarize(worker: Worker, catalog: Catalog[Any]) -> WorkerSummary:
    """Judged now, not when the tasks came, so that a liar who came first is found out by those who follow."""
    found = [_compare(worker.name, report, catalog.by_number[report.record]) for report in worker.recent]
    compared = [placing for placing in found if placing]
    slow = sum(c.leaning == "slow" for c in compared)
    fast = sum(c.leaning == "fast" and not c.against_a_timeout for c in compared)
    verdict: Verdict = "slow" if slow >= VOTES_FOR_A_VERDICT else "fast" if fast >= VOTES_FOR_A_VERDICT else "normal"
    ratio = statistics.median(c.ratio for c in compared) if compared else None
    if ratio is None:
        evidence = "not judged: that takes 3 workers on the same GPU and model within a day"
    else:
        timeouts = sum(c is not None and r.timed_out for r, c in zip(worker.recent, found, strict=True))
        tasks = f"its last {len(compared)} tasks" if len(compared) > 1 else "its last task"
        evidence = f"{tasks} took {ratio:.3g} times as long as the median worker's"
        if slow or fast:
            evidence += f"; {max(slow, fast)} out of line, where {VOTES_FOR_A_VERDICT} make a verdict"
        if timeouts:
            evidence += f"; {timeouts} timed out and would have taken longer"
    return WorkerSummary(
        name=worker.name,
        verdict=verdict,
        samples=worker.samples,
        timeouts=worker.timeouts,
        relative_duration=ratio,
        evidence=evidence,
    )


def _compare(name: str, report: Report, record: Record) -> Placing | None:
    others = [
        (_pace(peer, record), peer.timed_out)
        for peer_name, peer in record.peers.items()
        if peer_name != name and abs(peer.at - report.at) <= PEER_LIFETIME_SECONDS
    ]
    if len(others) < 2:
        return None
    own = _pace(report, record)
    # A task that timed out would have taken longer, so it ranks with the slowest that finished.
    slowest = max([pace for pace, timed_out in [*others, (own, report.timed_out)] if not timed_out], default=0.0)
    ranked = [(max(pace, slowest) if timed_out else pace, timed_out) for pace, timed_out in others]
    paces = sorted([*ranked, (own, report.timed_out)])
    most_time_out = 2 * sum(timed_out for _, timed_out in paces) >= len(paces)
    # Of two middle values, the nearer one gives the benefit of the doubt.
    low, high = paces[(len(paces) - 1) // 2], paces[len(paces) // 2]
    median, median_timed_out = low if own <= low[0] else high
    ratio = own / median
    leaning: Verdict = "normal"
    if report.timed_out:
        # A timeout hides how slow the task was, so it counts as slow while most workers finish.
        if not most_time_out and ratio > 1:
            leaning = "slow"
    elif ratio > OUTLIER_RATIO and not median_timed_out:
        leaning = "slow"
    elif ratio < 1 / OUTLIER_RATIO or (most_time_out and median_timed_out):
        leaning = "fast"
    return Placing(ratio, leaning, median_timed_out)


def _pace(report: Report, record: Record) -> float:
    return min(max(report.seconds / max(dot(record.weights, report.features), 1e-9), 1e-30), 1e30)
