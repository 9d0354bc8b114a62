"""What learning costs in the library."""

import gc
import time
import tracemalloc
from collections import defaultdict, deque
from functools import partial

from benchmarks.peers import River
from benchmarks.tables import Target, show_targets
from benchmarks.workloads import best_of, traffic
from tasktime import Estimator, Traffic
from tasktime.domain.question import Question

TASKS, RECORDS = 4000, 100_000


def _ours(tasks, estimator=None):
    estimator = estimator or Estimator()
    for model, job, gpu, seconds in tasks:
        estimator.deadline(model, job, gpu=gpu)
        estimator.observe(model, job, gpu=gpu, duration_seconds=seconds)
    return estimator


def _ours_under_load(tasks):
    """With seven workers, and conditions from `Traffic`, whose own cost is included."""
    estimator, followed, running = Estimator(), Traffic(), deque()
    for now, (model, job, gpu, seconds) in enumerate(tasks):
        run = followed.start(f"worker-{now % 7}", model, job, at=now)
        estimator.deadline(model, job, gpu=gpu, worker=run.worker, conditions=run.conditions)
        running.append((run, model, job, gpu, seconds))
        if len(running) > 30:
            run, model, job, gpu, seconds = running.popleft()
            conditions = followed.finish(run, at=now)
            estimator.observe(model, job, gpu=gpu, duration_seconds=seconds, worker=run.worker, conditions=conditions)


def _follow(tasks, in_flight):
    followed, (model, job, *_) = Traffic(forget_after_seconds=1e9), tasks[0]
    running = deque(followed.start("worker", model, job, at=0) for _ in range(in_flight))
    for now in range(len(tasks)):
        running.append(followed.start("worker", model, job, at=now))
        followed.finish(running.popleft(), at=now)


def _river(tasks):
    models = defaultdict(River)
    for model, job, gpu, seconds in tasks:
        models[model, gpu].deadline(asked := Question(model, job))
        models[model, gpu].learn(asked, seconds)


def _bare_river(tasks):
    """Its features are worked out once and by hand, so that none of tasktime's own cost counts as River's."""
    models = defaultdict(River)
    for model, job, gpu, seconds in tasks:
        terms = 30, 0.0001 * job.text_input_bytes, 0.1 * job.completion_tokens, 0, 10 * job.image_count, 0
        river, features = models[model, gpu].model, dict(enumerate(terms))
        river.predict_one(features, with_interval=True)
        river.learn_one(features, seconds)


def _bytes_per_record(samples_each, records=10):
    tasks = list(traffic(samples_each * records, records))
    tracemalloc.start()
    estimator = Estimator()
    for number, (model, job, gpu, seconds) in enumerate(tasks):
        estimator.observe(model, job, gpu=gpu, duration_seconds=seconds, worker=f"worker-{number % 13}")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / records


def _cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def run():
    few, many = list(traffic(TASKS, 10)), list(traffic(RECORDS, RECORDS))
    full = _ours(many)
    gc.freeze()  # else a collection of the full estimator falls on whichever rival runs then
    works = (
        partial(_river, few),
        partial(_bare_river, few),
        partial(_ours, few),
        partial(_ours, many[:: RECORDS // TASKS], full),
        partial(_ours_under_load, few),
        partial(_follow, few, 10),
        partial(_follow, few, 1000),
    )
    river, bare, at_10, at_most, loaded, short, long = best_of(5, *(partial(_cpu_seconds, work) for work in works))
    print(f"A task costs {1e6 * at_10 / TASKS:.0f} µs here, and {1e6 * river / TASKS:.0f} µs in River.\n")
    return show_targets(
        [
            Target("observe and deadline / River's learn and interval", at_10 / river, 5),
            Target("the same, with River's features given to it ready-made", at_10 / bare),
            Target("with named workers, load and `Traffic` / River's", loaded / river),
            Target("at 100,000 records / at 10", at_most / at_10, 1.5),
            Target("`Traffic` with 1,000 in flight / with 10", long / short, 2),
            Target("KB a record after 1,000 samples", _bytes_per_record(1000) / 1000, 30),
            Target("KB a record after 3,000 samples", _bytes_per_record(3000) / 1000, 30),
        ]
    )
