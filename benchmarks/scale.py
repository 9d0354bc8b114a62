"""A store of 30,000 records, and one of a million samples."""

import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event

import httpx

from benchmarks.processes import TASKTIME, load, serving, store, write_trace
from benchmarks.tables import Target, show_targets
from benchmarks.workloads import best_of, seconds_of, traffic
from tasktime import Estimator
from tasktime.storage.database import Database

SAMPLES, RECORDS = 1_000_000, 30_000
READ = "'/v2/models/llm/execution-time?model=model-' .. n % 10 .. '&min_vram=8'"


def _command(*arguments):
    return seconds_of(lambda: subprocess.run([*TASKTIME, *arguments], check=True, capture_output=True))


def _many_records(folder):
    db = store(folder, 2 * RECORDS, RECORDS)
    table, as_json = best_of(2, *(partial(_command, "records", "--db", db, *flag) for flag in ([], ["--json"])))
    yield Target("tasktime records at 30,000 records / with --json", table / as_json, 1.5)
    with serving(db) as server:
        yield Target(
            "MB of /metrics at 30,000 records", len(httpx.get(f"{server.url}/metrics", timeout=60).content) / 1e6, 3
        )


def _replay(server, db):
    def replays():
        metrics = httpx.get(f"{server.url}/metrics", timeout=60).text
        return re.search(r'replays_total{cause="forget".*} (.*)', metrics)[1]

    before, began = replays(), time.perf_counter()
    with closing(Database(str(db))) as database, database.writing() as writing:
        writing.mark("forget")
    while replays() == before:
        time.sleep(1)
    return time.perf_counter() - began


def _many_samples(folder):
    def observe(tasks):
        estimator = Estimator()
        for model, job, gpu, seconds in tasks:
            estimator.observe(model, job, gpu=gpu, duration_seconds=seconds)

    def read_until(stop):
        while not stop.is_set():
            load(folder, server, READ)

    in_memory, db = seconds_of(partial(observe, list(traffic(SAMPLES, 100)))), folder / "million.db"
    print(f"A million samples are learned in memory in {in_memory:.0f} s.\n")
    imported = _command("import", write_trace(folder / "million.csv", SAMPLES, 100), "--db", db)
    yield Target("importing a million samples / learning them in memory", imported / in_memory, 3)
    with serving(db) as server, ThreadPoolExecutor(1) as pool:
        yield Target("a replay of them / learning them in memory", _replay(server, db) / in_memory, 1.5)
        reading = pool.submit(read_until, stop := Event())
        under_load = _replay(server, db)
        stop.set()
        reading.result()
    yield Target("the same, under a full load of reads", under_load / in_memory, 3)


def run():
    with tempfile.TemporaryDirectory() as name:
        return show_targets([*_many_records(Path(name)), *_many_samples(Path(name))])
