"""How well the queue says when a task will finish, on real durations, beside AI Horde's rule."""

import heapq
import math
import random
import tempfile
from collections import defaultdict, deque
from statistics import fmean, geometric_mean

from benchmarks.tables import Target, show, show_targets
from benchmarks.traces import load
from tasktime.domain.order import Capability, Order
from tasktime.queue import transitions
from tasktime.queue.task import Offer
from tasktime.storage.database import Database
from tasktime.storage.planner import Planner
from tasktime.storage.queue import TaskQueue
from tasktime.storage.replica import caught_up

LENGTHS, WORKERS = (10, 50, 200), 4
WARM_UP, SCORED = 100, 300
RECENT = 50
"""The rival's throughput is that of the fleet's last so many tasks."""


class Fleet:
    """The real queue and planner on SQLite, with a clock that jumps. Workers take the trace's measured times."""

    def __init__(self, folder, samples, rng):
        self.durations, self.rng = defaultdict(lambda: defaultdict(list)), rng
        for sample in samples:
            self.durations[sample.gpu][sample.model, sample.workload].append(sample.duration_seconds)
        self.gpus = sorted(self.durations, key=lambda gpu: -len(self.durations[gpu]))[:WORKERS]
        self.jobs = [job for job in self.durations[self.gpus[0]] if all(job in self.durations[g] for g in self.gpus)]
        self.database, self.now, self.ends = Database(f"{folder}/tasktime.db"), 1e9, []
        self.replica = caught_up(self.database, {"enforce_deadlines": False, "queue_timeout_seconds": 1e9})
        self.queue = TaskQueue(self.database, lambda: self.replica.engine, clock=lambda _: self.now)
        self.planner = Planner(self.queue, lambda: self.replica.engine)

    def create(self, number):
        model, workload = self.rng.choice(self.jobs)
        self.now += 1e-4
        return self.queue.create(Order(task_id=str(number), model=model, workload=workload, fee=0, min_vram=0))

    def claim(self, worker):
        gpu = self.gpus[worker]
        task, _ = self.queue.claim(Offer(worker=f"w{worker}", capability=Capability(gpu), model_switched=False))
        seconds = self.rng.choice(self.durations[gpu][task.order.model, task.order.workload])
        heapq.heappush(self.ends, (self.now + seconds, worker, task.order.task_id))

    def finish_next(self):
        ends, worker, task_id = heapq.heappop(self.ends)
        self.now = max(ends, self.now)
        with self.database.writing() as writing:
            writing.update_head(alive_at=self.now)  # the service was up meanwhile
        self.queue.advance(task_id, lambda task, now: transitions.finish(task, now, transitions.Completion()))
        self.replica.catch_up(self.database.head())
        self.claim(worker)
        return task_id


def errors(samples, length):
    """Mean |ln(said / true)| of the time from a task's creation to its end, ours and the rival's."""
    with tempfile.TemporaryDirectory() as folder:
        fleet, work, said, found = Fleet(folder, samples, random.Random(length)), {}, {}, []
        done = deque(maxlen=RECENT + 1)
        for number in range(10**6):
            task, now = fleet.create(number)
            work[task.order.task_id] = math.prod(task.order.workload.sizes.values())
            if number >= length + WORKERS + WARM_UP:
                throughput = sum(units for _, units in list(done)[1:]) / (done[-1][0] - done[0][0])
                ours = fleet.planner.forecasts([task], now)[0].finishes_in_seconds
                said[task.order.task_id] = fleet.now, ours, sum(work.values()) / throughput
            if number < WORKERS:
                fleet.claim(number)
            elif number >= length + WORKERS - 1:
                ended = fleet.finish_next()
                done.append((fleet.now, work.pop(ended)))
                if ended in said:
                    asked_at, *answers = said.pop(ended)
                    found.append([abs(math.log(answer / (fleet.now - asked_at))) for answer in answers])
            if len(found) == SCORED:
                fleet.database.close()
                return [fmean(column) for column in zip(*found, strict=True)]
    raise AssertionError("the tasks never ended")


def run(folder):
    rows = []
    for trace in ("sd_flux", "video_framepack"):
        samples = load(folder / f"{trace}.csv")
        rows += [[trace, length, *errors(samples, length)] for length in LENGTHS]
    show(["Trace", "Tasks queued", "tasktime", "Work ahead / recent throughput"], rows)
    ratios = [ours / theirs for *_, ours, theirs in rows]
    return show_targets(
        [Target("error / the rival's", geometric_mean(ratios), 0.5), Target("the same, at worst", max(ratios))]
    )
