"""What learning costs in the library."""

import gc
import tracemalloc
from collections import defaultdict
from functools import partial

from benchmarks.peers import River
from benchmarks.tables import Target, show_targets
from benchmarks.workloads import best_of, seconds_of, traffic
from tasktime import Estimator
from tasktime.domain.question import Question

TASKS = 20_000


def _ours(tasks):
    estimator = Estimator()
    for model, job, gpu, seconds in tasks:
        estimator.deadline(model, job, gpu=gpu)
        estimator.observe(model, job, gpu=gpu, duration_seconds=seconds)
    return estimator


def _river(tasks):
    models = defaultdict(River)
    for model, job, gpu, seconds in tasks:
        models[model, gpu].deadline(asked := Question(model, job))
        models[model, gpu].learn(asked, seconds)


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


def run():
    few, many = list(traffic(TASKS, 10)), list(traffic(TASKS, 10_000))
    works = partial(_river, few), partial(_ours, few), partial(_ours, many)
    river, at_10, at_10_000 = best_of(7, *(partial(seconds_of, work) for work in works))
    print(f"A task costs {1e6 * at_10 / TASKS:.0f} µs here, and {1e6 * river / TASKS:.0f} µs in River.\n")
    return show_targets(
        [
            Target("observe and deadline / River's learn and interval", at_10 / river, 5),
            Target("at 10,000 records, half the tasks opening one / at 10", at_10_000 / at_10, 1.5),
            Target("KB a record after 1,000 samples", _bytes_per_record(1000) / 1000, 30),
            Target("KB a record after 10,000 samples", _bytes_per_record(10_000) / 1000, 30),
        ]
    )
