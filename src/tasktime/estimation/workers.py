"""Each worker's own speed and its verdict: its tasks are set beside the median worker's on the same record.

Comparing with the median worker, and not with the record, is what tells one bad worker from a record that is
out of date. A verdict takes three workers, and it trusts the majority.
"""

import math
import statistics
from typing import Any, NamedTuple

from msgspec import Struct, field

from tasktime.domain.answers import Verdict, WorkerSummary
from tasktime.estimation.form import Form
from tasktime.estimation.records import Catalog, Record, WorkerTask
from tasktime.estimation.timeouts import Backoff

WORKER_RATIO = 2.5
"""A task this many times slower or faster than the median worker's is out of line."""
TASKS_JUDGED = 5
"""A worker's speed and verdict are what all but one of this many of its latest tasks agree on."""
VOTES = TASKS_JUDGED - 1
PEERS_KEPT = 9
RECORDS_KEPT = 16
PEER_LIFETIME_SECONDS = 86_400  # workers that have left must not outvote those that remain


class Pace(Struct, array_like=True, gc=False):
    """How one worker does on a record that it shares with others."""

    ratios: list[float] = []
    """How many times as long as the median worker it took over its latest finished tasks."""
    slowdown: float = 1.0
    """The ratio nearest to 1 that all but one of those agree on. One odd task thus changes nothing."""
    backoff: Backoff = field(default_factory=Backoff)

    def add(self, ratio: float) -> None:
        self.ratios = [*self.ratios[1 - TASKS_JUDGED :], ratio]
        if len(self.ratios) >= VOTES:
            ranked = sorted(self.ratios)
            self.slowdown = min(max(1.0, ranked[1]), ranked[-2])


class Worker(Struct, array_like=True, gc=False):
    name: str
    samples: int = 0
    timeouts: int = 0
    last_model: str = ""
    recent: list[WorkerTask] = []
    leaning: Verdict = "normal"
    """How its latest task compared."""
    paces: dict[int, Pace] = {}
    """By the number of the record, the one used last at the end."""
    forms: dict[str, Form] = {}
    """By the name of the model, in the same order."""
    slow_in_a_row: int = 0
    """Its latest tasks that were slow at a load that a peer has met. A task that is in doubt does not end them."""

    def note_form(self, record: Record, turn: int) -> None:
        """After the record has learned the worker's latest task."""
        form = self.forms.pop(record.model.name, None)
        form = self.forms[record.model.name] = form if form and form.record == record.number else Form(record.number)
        form.add(self.recent, turn, record.weights)
        if len(self.forms) > RECORDS_KEPT:
            del self.forms[next(iter(self.forms))]


class Standing(NamedTuple):
    ratio: float
    leaning: Verdict
    against_timeouts: bool = False
    in_doubt: bool = False
    """It may have been slow: it timed out early, or only a load that most peers have not met speaks for it."""
    before_excuse: float | None = None
    """For the latter, its ratio if that load cost nothing."""


def judge(worker: Worker, record: Record, task: WorkerTask) -> bool:
    """Note a task, and say whether it is its *worker's fault*: the second or later in a row to be out of line in
    one way. Such a task says nothing about the record.

    A worker is nobody's peer until its second task, so that new names cannot outvote the known ones.
    """
    worker.samples += not task.timed_out
    worker.timeouts += task.timed_out
    worker.last_model = record.model.name
    worker.recent = [*worker.recent[1 - TASKS_JUDGED :], task]
    own = sorted((r for r in worker.recent if r.record == record.number), key=lambda r: _rank(r, record))
    if len(worker.recent) > 1:
        record.peers.pop(worker.name, None)
        record.peers[worker.name] = own[(len(own) - 1) // 2]
    if len(record.peers) > PEERS_KEPT:
        del record.peers[next(iter(record.peers))]

    standing = _compare(worker.name, task, record)
    pace = worker.paces.pop(record.number, None)
    if standing:
        pace = worker.paces[record.number] = pace or Pace()
        if not (task.timed_out or standing.against_timeouts):
            pace.add(standing.ratio)
        if len(worker.paces) > RECORDS_KEPT:
            del worker.paces[next(iter(worker.paces))]
        if standing.leaning == "slow":
            worker.slow_in_a_row += any(peer.load >= task.load for peer in _others(worker.name, task, record))
        elif not standing.in_doubt:
            worker.slow_in_a_row = 0
    before, worker.leaning = worker.leaning, standing.leaning if standing else "normal"
    return worker.leaning == before != "normal"


def summarize(worker: Worker, catalog: Catalog[Any]) -> WorkerSummary:
    """Judged now, not when the tasks came, so that a liar who came first is found out by those who follow.

    Tasks that are in doubt clear nobody. Where they would decide, a slow worker stays slow and any other is not judged.
    """
    with_peers = [r for r in worker.recent if len(_others(worker.name, r, catalog.by_number[r.record])) > 1]
    compared = [c for r in with_peers if (c := _compare(worker.name, r, catalog.by_number[r.record]))]
    slow = sum(c.leaning == "slow" for c in compared)
    fast = sum(c.leaning == "fast" and not c.against_timeouts for c in compared)
    is_open = slow < VOTES <= slow + sum(c.in_doubt for c in compared)
    stays_slow = is_open and worker.slow_in_a_row >= VOTES
    ratios = [ratio for c in compared if (ratio := c.before_excuse if c.in_doubt else c.ratio)]
    ratio = statistics.median(ratios) if ratios else None
    if not compared:
        evidence = ["a verdict takes 3 workers on the same GPU and model within a day"]
    elif len(compared) < VOTES:
        evidence = [f"a verdict takes {VOTES} recent tasks that peers have run too"]
    else:
        timeouts, excused = sum(task.timed_out for task in with_peers), sum(bool(c.before_excuse) for c in compared)
        remarks = {
            f"{max(slow, fast)} of them were far off, and a verdict takes {VOTES}": slow or fast,
            f"{timeouts} timed out and would have taken longer": timeouts,
            f"{excused} ran under a higher load than most peers', which may be the cause": excused,
            "it was slow before, and no task has cleared it since": stays_slow,
        }
        took = f" took {ratio:.3g} times as long as the median worker's" if ratio else " tell nothing of its speed"
        evidence = [f"its last {len(compared)} tasks{took}", *(remark for remark, holds in remarks.items() if holds)]
    return WorkerSummary(
        name=worker.name,
        verdict="slow" if slow >= VOTES or stays_slow else "fast" if fast >= VOTES else "normal",
        samples=worker.samples,
        timeouts=worker.timeouts,
        relative_duration=ratio,
        evidence="; ".join(evidence),
        judged=len(compared) >= VOTES and (stays_slow or not is_open),
    )


def _compare(name: str, task: WorkerTask, record: Record) -> Standing | None:
    others = _others(name, task, record)
    if not others:
        return None
    own = task.pace(record.weights)
    if len(others) == 1:  # neither of two can be called the odd one, so each is set beside the record
        return Standing(_excusing_load(own, task, others), "normal")
    # Of two middle workers, the nearer one gives the benefit of the doubt.
    ranks = sorted([_rank(peer, record) for peer in [*others, record.peers.get(name, task)]])
    low, high = ranks[(len(ranks) - 1) // 2], ranks[len(ranks) // 2]
    median_timed_out, median = min(max(_rank(task, record), low), high)
    ratio = _excusing_load(own / median, task, others)
    if task.timed_out:
        # A timeout hides how slow the task was, so it counts as slow while most workers finish.
        if median_timed_out:
            return Standing(ratio, "normal")
        return Standing(ratio, "slow" if ratio > 1 else "normal", in_doubt=ratio <= 1)
    if median_timed_out:
        return Standing(ratio, "fast", against_timeouts=True)
    if ratio > WORKER_RATIO:
        return Standing(ratio, "slow")
    if ratio < 1 / WORKER_RATIO:
        return Standing(ratio, "fast")
    if task.load and task.load > (usual := sorted(others, key=lambda peer: peer.load)[len(others) // 2]).load:
        # The record has only a minority's word for what such a load costs.
        unexcused = own / median * _cost_of_load(task, record) / _cost_of_load(usual, record)
        if unexcused > WORKER_RATIO:
            return Standing(ratio, "normal", in_doubt=True, before_excuse=unexcused)
    return Standing(ratio, "normal")


def _cost_of_load(task: WorkerTask, record: Record) -> float:
    """How many times as long the record expects the task to take at its load as alone."""
    return task.pace(record.weights_alone) / task.pace(record.weights)


def _excusing_load(ratio: float, task: WorkerTask, others: list[WorkerTask]) -> float:
    """The ratio, less all that a load which no other worker has met could explain."""
    loads = [1 + peer.load for peer in others]
    if ratio > 1:
        return max(ratio / max((1 + task.load) / max(loads), 1), 1)
    return min(ratio * max(min(loads) / (1 + task.load), 1), 1)


def _others(name: str, task: WorkerTask, record: Record) -> list[WorkerTask]:
    return [
        peer
        for peer_name, peer in record.peers.items()
        if peer_name != name and math.fabs(peer.at - task.at) <= PEER_LIFETIME_SECONDS
    ]


def _rank(task: WorkerTask, record: Record) -> tuple[bool, float]:
    """A task that timed out would have taken longer, so it ranks after all that finished."""
    return task.timed_out, task.pace(record.weights)
