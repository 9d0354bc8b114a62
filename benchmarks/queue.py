"""What a claim costs as the queue grows. Set BENCHMARK_DBS to two empty PostgreSQL URLs to measure there."""

import os
import random
import tempfile
from functools import partial

from benchmarks.tables import Target, show_targets
from benchmarks.workloads import best_of, seconds_of
from tasktime import Gpu, LlmWorkload, Model
from tasktime.estimation.engine import Engine
from tasktime.scheduling import transitions
from tasktime.scheduling.task import Moment, Offer, Order
from tasktime.settings import Settings
from tasktime.storage import schema
from tasktime.storage.database import Database
from tasktime.storage.queue import TaskQueue
from tasktime.storage.task_rows import row_of

CLAIMS = 40


def _filled(location, length):
    """Half the tasks are too large for the worker, and all of those outrank the rest."""
    database, engine, rng = Database(location), Engine(Settings()), random.Random(1)
    model, job = Model("m"), LlmWorkload(max_new_tokens=100)
    for first in range(0, length, 1000):
        with database.writing() as writing:
            now, rows = Moment(database.time(writing.connection)), []
            for number in range(first, first + 1000):
                vram = rng.choice([8, 16, 24, 48, 80, 80])
                fee, group = rng.getrandbits(200 if vram > 24 else 60), f"g{number // 2}"
                order = Order(task_id=f"t{number}", model=model, workload=job, fee=fee, min_vram=vram, group_id=group)
                quote = engine.quote(order.question(), fee)
                rows.append(row_of(transitions.create(order, quote, now, engine.settings), number))
            writing.connection.execute(schema.tasks.insert(), rows)
    return TaskQueue(database, lambda: engine)


def _claim(queue):
    for number in range(CLAIMS):
        task, _ = queue.claim(Offer(worker=f"w{number % 8}", gpu=Gpu("RTX 4090", 24), request_id=os.urandom(8).hex()))
        assert task


def run():
    with tempfile.TemporaryDirectory() as folder:
        locations = os.environ.get("BENCHMARK_DBS", "").split() or [f"{folder}/short.db", f"{folder}/long.db"]
        queues = map(_filled, locations, (1000, 100_000))
        short, long = best_of(7, *(partial(seconds_of, partial(_claim, queue)) for queue in queues))
    print(f"A claim costs {1000 * short / CLAIMS:.2f} ms at 1,000 queued tasks.\n")
    return show_targets([Target("claim at 100,000 queued tasks / at 1,000", long / short, 2)])
