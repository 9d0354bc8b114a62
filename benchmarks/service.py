"""The service under load."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from threading import Event

import httpx
import msgspec

from benchmarks.processes import TASKTIME, load, running, serving, store, write_trace
from benchmarks.tables import Target, show_targets
from benchmarks.workloads import best_of, seconds_of, traffic
from tasktime import Estimator
from tasktime.codec.flat import job_fields
from tasktime.domain.question import Question

CONSTANT = [sys.executable, "-m", "granian", "--interface", "asgi", "--no-ws", "benchmarks.constant_app:app"]
PUBLIC = "'/v2/models/llm/execution-time?model="
MADE_UP = PUBLIC + "made-up-' .. n .. '&min_vram=16'"


def _queries(records, side):
    """Each mode visits every record of the grid."""
    model, column = f"model-' .. math.floor(n % {records} / {side}) .. '", f"n % {records} % {side}"
    return {
        "exact GPU": f"{PUBLIC}{model}&gpu_name=gpu-' .. {column} .. '&gpu_vram=' .. 8 * (1 + {column} % 10)",
        "minimum VRAM": f"{PUBLIC}{model}&min_vram=' .. 8 * (1 + n % 2)",
    }


def _throughput(folder, small, large):
    with running(CONSTANT) as constant:
        for mode in ("exact GPU", "minimum VRAM", "made-up models"):
            paths = [_queries(*grid).get(mode, MADE_UP) for grid in ((10, 4), (10_000, 100))]
            rivals = zip((constant, small, large), ("'/readyz'", *paths), strict=True)
            rates = best_of(5, *(lambda s=s, p=p: load(folder, s, p).per_second for s, p in rivals), best=max)
            print(
                f"{mode}: {rates[0]:,.0f} a second constant, {rates[1]:,.0f} at 10 records, {rates[2]:,.0f} at 10,000"
            )
            yield Target(f"requests a second, {mode} / a constant route", rates[1] / rates[0], at_least=0.7)
            yield Target(f"requests a second, {mode}, at 10,000 records / at 10", rates[2] / rates[1], at_least=0.9)


def _ingest(folder):
    tasks = list(traffic(20_000, 10))
    rows = [job_fields(Question(model, job, gpu)) | {"duration_seconds": seconds} for model, job, gpu, seconds in tasks]

    def observe():
        estimator = Estimator()
        for model, job, gpu, seconds in tasks:
            estimator.observe(model, job, gpu=gpu, duration_seconds=seconds)

    def post():
        """With ids, in batches of 1,000. Each reply waits for the commit and for the samples to be learned."""
        for number, row in enumerate(rows):
            row["sample_id"] = f"{post.rounds}-{number}"
        post.rounds += 1
        bodies = [msgspec.json.encode(rows[first : first + 1000]) for first in range(0, len(rows), 1000)]
        return seconds_of(lambda: [http.post("/v2/samples", content=body).raise_for_status() for body in bodies])

    post.rounds = 0
    with serving(folder / "ingest.db") as server, httpx.Client(base_url=server.url, timeout=60) as http:
        in_memory, durable = best_of(5, partial(seconds_of, observe), post)
    print(f"ingest: {len(rows) / durable:,.0f} samples a second, and {len(rows) / in_memory:,.0f} in memory")
    yield Target("durable ingest over HTTP / observe in memory", in_memory / durable, at_least=0.5)


def _latency(folder, server, db):
    def p99(path=_queries(10_000, 100)["exact GPU"]):  # noqa: B008
        return median(load(folder, server, path, seconds=4).p99_seconds for _ in range(3))

    idle, stop = p99(), Event()

    def scrape():
        while not stop.is_set():
            httpx.get(f"{server.url}/metrics", timeout=300).raise_for_status()

    with ThreadPoolExecutor(1) as pool:
        scraping = pool.submit(scrape)
        scraped = p99()
        stop.set()
        scraping.result()

    trace = write_trace(folder / "more.csv", 600_000, 10_000)
    with subprocess.Popen(
        [*TASKTIME, "import", trace, "--db", db], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as importing:
        next(line for line in importing.stderr if line.startswith("Storing"))  # the server is now learning too
        imported = p99()
        assert importing.poll() is None, "the import ended before the measurement did"
        importing.terminate()
    print(f"p99: {1000 * idle:.2f} ms idle, {1000 * scraped:.2f} ms in scrapes, {1000 * imported:.2f} ms in an import")
    yield Target("p99 during scrapes at 10,000 records / idle", scraped / idle, 5)
    yield Target("p99 during a bulk import / idle", imported / idle, 5)


def _memory(folder, server):
    load(folder, server, MADE_UP)
    before, queries = server.megabytes(), 0
    while queries < 1_000_000:
        queries += load(folder, server, MADE_UP, seconds=5).requests
    yield Target("memory after a million queries for made-up models / before", server.megabytes() / before, 1.05)


def _start_up(folder):
    def start(db):
        with ExitStack() as stack:
            return seconds_of(lambda: stack.enter_context(serving(db)))

    short, long = best_of(3, *(partial(start, store(folder, count, 100)) for count in (100_000, 1_000_000)))
    print(f"start-up: {short:.2f} s with 100,000 samples")
    yield Target("start-up with a million samples / with 100,000", long / short, 2)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = store(folder, 2000, 10), store(folder, 120_000, 10_000)
        with serving(few) as small, serving(many) as large:
            found = [*_throughput(folder, small, large), *_memory(folder, small), *_latency(folder, large, many)]
        found += [*_ingest(folder), *_start_up(folder)]
    print()
    return show_targets(found)
