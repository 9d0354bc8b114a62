"""What a claim costs as the queue grows, on SQLite and on a PostgreSQL that it starts."""

import os
import random
import tempfile
import time
from contextlib import closing
from functools import partial

from benchmarks.tables import Target, show_targets
from benchmarks.workloads import best_of, seconds_of
from tasktime import Gpu, LlmWorkload, Model
from tasktime.domain.order import Capability, Order
from tasktime.estimation.engine import Engine
from tasktime.queue import transitions
from tasktime.queue.runs import priced
from tasktime.queue.task import Moment, Offer
from tasktime.settings import Settings
from tasktime.storage import schema
from tasktime.storage.database import Database
from tasktime.storage.planner import Planner
from tasktime.storage.queue import TaskQueue
from tasktime.storage.task_rows import TaskRows
from tests.support.postgres import Postgres

CLAIMS, GPU = 40, Gpu("many GPUs", 250)


def _filled(location, length, demands):
    """About half the tasks are too large for the worker, and all of those outrank the rest."""
    database, engine, rng = Database(location), Engine(Settings()), random.Random(1)
    model, job = Model("m"), LlmWorkload(max_new_tokens=100)
    for first in range(0, length, 1000):
        with database.writing() as writing:
            now, tasks, rows = Moment(database.time(writing.connection)), TaskRows(writing.connection), []
            for number in range(first, first + 1000):
                vram = rng.choice(demands)
                fee, group = rng.getrandbits(200 if vram > GPU.vram else 60), f"g{number // 2}"
                order = Order(task_id=f"t{number}", model=model, workload=job, fee=fee, min_vram=vram, group_id=group)
                rows.append(tasks.row_of(transitions.create(priced(engine, order), now, engine.settings), number))
                tasks.demands.add(order.demand(), (rows[-1]["place"], number))
            writing.connection.execute(schema.tasks.insert(), rows)
            writing.update_head(last_task=first + 1000)
    queue = TaskQueue(database, lambda: engine)
    return queue, Planner(queue, lambda: engine)


def _claim(queue):
    for number in range(CLAIMS):
        task, _ = queue.claim(
            Offer(worker=f"w{number % 8}", capability=Capability(GPU), request_id=os.urandom(8).hex())
        )
        assert task


def _ask(queue, planner, length):
    """The mean cost of a task's finish time over 2.5 s of asking, so that making the plan again is counted."""
    rng, asked, began = random.Random(1), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < 2.5:
        with queue.reading() as view:
            task = view.tasks.get(f"t{rng.randrange(length)}")
        planner.forecasts([task], view.now)
        asked += 1
    return elapsed / asked


def _measure(name, new_location):
    few, many = [80, 160, 240, 480, 800], [*range(1, 251), *range(501, 751)]
    fleets = [_filled(new_location(), *shape) for shape in [(1000, few), (100_000, few), (1000, many)]]
    short, long, varied = best_of(7, *(partial(seconds_of, partial(_claim, queue)) for queue, _ in fleets))
    asks = best_of(3, partial(_ask, *fleets[0], 1000), partial(_ask, *fleets[1], 100_000))
    claim_ms, ask_ms = 1000 * short / CLAIMS, 1000 * asks[0]
    print(f"{name}: at 1,000 tasks a claim costs {claim_ms:.2f} ms, and a finish time {ask_ms:.2f} ms.\n")
    return [
        Target(f"{name}: claim at 100,000 queued tasks / at 1,000", long / short, 2),
        Target(f"{name}: claim among 500 distinct VRAM demands / among 5", varied / short, 3),
        Target(f"{name}: a task's finish time at 100,000 queued tasks / at 1,000", asks[1] / asks[0], 2),
    ]


def run():
    with tempfile.TemporaryDirectory() as folder:
        targets = _measure("SQLite", lambda: f"{tempfile.mkdtemp(dir=folder)}/queue.db")
    with closing(Postgres()) as postgres:
        targets += _measure("PostgreSQL", postgres.new_database)
    return show_targets(targets)
