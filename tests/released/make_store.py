"""Writes the stores of a new release: `python -m tests.released.make_store 1.1.0`, with that release installed.

Each is a dump, with the samples and tasks that it held beside it. A dump that exists is never written again.
"""

import hashlib
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.environment import eventually
from tests.support.postgres import Postgres
from tests.support.server import COMMAND, GPU, JOB, SAMPLE, Server

FOLDER = Path(__file__).parent / "stores"
RESULT = b'{"usage": {"completion_tokens": 7}}'
SCORE = hashlib.sha256(RESULT).hexdigest()
OWN_SIZES = {"first_token_seconds": 0.5, "longest_gap_seconds": 2, "session": 7, "sizes": 3}
"""A user's sizes, under names that a later release may want for fields of its own."""
OWN = {"task_type": "dub", "model": "voice"} | OWN_SIZES
TASK_TYPES = {"dub": {"sizes": list(OWN_SIZES)}}
SETTINGS = {"target_miss_rate": 0.01, "min_timeout_seconds": 1, "task_types": json.dumps(TASK_TYPES)}
CONDITIONS = {"in_flight": 2, "cached_tokens": 100, "mean_in_flight": 1.5, "in_flight_growth": 0.25, "idle_seconds": 4}
OUTCOME = {"load_seconds": 1.0, "wait_seconds": 0.5, "estimated_seconds": 2.25, "timeout_seconds": 60}
QUICK = JOB | {"model": "quick", "model_switched": False}
IMAGE = {"task_type": "sd", "model": "sdxl", "variant": "fp16", "quantization_config": {"bits": 4}, "steps": 20}
VIDEO = {"task_type": "video", "model": "wan", "quantize_bits": 8}


def add_samples(server):
    for number in range(1, 13):
        sizes = {"completion_tokens": 10 * number, "duration_seconds": number / 4}
        server.post("/v2/samples", SAMPLE | sizes | {"worker": "w1", "execution_dtype": "float16", "source": "first"})
        server.post("/v2/samples", SAMPLE | QUICK | {"duration_seconds": 0.01})
    server.post("/v2/samples", JOB | GPU | {"status": "timeout", "duration_seconds": 60})
    server.post("/v2/samples", SAMPLE | {"model_switched": True, "duration_seconds": 9, "finished_at": 1.7e9})
    server.post("/v2/samples", IMAGE | GPU | {"duration_seconds": 9, "min_vram": 12})
    server.post("/v2/samples", VIDEO | GPU | {"duration_seconds": 300})
    server.post("/v2/samples", SAMPLE | CONDITIONS | OUTCOME | {"model_switched": True, "started_at": 1.7e9})
    server.post("/v2/samples", OWN | GPU | OUTCOME | {"duration_seconds": 4, "in_flight": 1, "sample_id": "own"})


def add_task(server, task_id, job, *steps, **order):
    bodies = {
        "start": GPU | {"worker": task_id, "model_switched": False},
        "score": {"score": SCORE},
        "finish": {"completion_tokens": 9} if job["task_type"] == "llm" else {},
    }
    server.post("/v2/tasks", job | {"task_id": task_id, "fee": str(2**200), "min_vram": 8} | order)
    for step in steps:
        if step in ("valid", "duplicate", "invalid"):
            server.post(f"/v2/tasks/{task_id}/validate", {"outcome": step})
        else:
            server.post(f"/v2/tasks/{task_id}/{step}", bodies.get(step))


def add_tasks(server):
    add_task(server, "timed-out", QUICK, "start")
    eventually(lambda: server.get("/v2/tasks/timed-out")["status"] == "aborted")
    add_task(server, "done", JOB, "start", "finish", reference="order-1")
    add_task(server, "done-video", VIDEO, "start", "finish")
    add_task(server, "failed", JOB, "start", "fail")
    add_task(server, "cancelled", IMAGE, "cancel")
    add_task(server, "invalidated", JOB, "start", "score", "invalid")
    add_task(server, "twin", JOB, "start", "score", "duplicate", group_id="g")
    add_task(server, "validated", JOB, "start", "score", "valid", group_id="g")
    add_task(server, "scored", JOB, "start", "score")
    add_task(server, "scored-image", IMAGE, "start", "score")
    add_task(server, "started", JOB | {"model": "cold"}, "start")
    add_task(server, "waiting", JOB, required_models=["qwen", "adapter"])
    add_task(server, "waiting-image", IMAGE | GPU, fee="5")
    add_task(server, "done-own", OWN, "start", "finish")
    add_task(server, "waiting-own", OWN, fee=None, max_attempts=2)


def write(name, db, dump):
    path = FOLDER / f"{name}.sql"
    with path.open("x") as file, tempfile.TemporaryDirectory() as folder:
        with closing(Server(Path(folder), db, **SETTINGS)) as server:
            add_samples(server)
            add_tasks(server)
            tasks = server.get("/v2/tasks")
        file.write(dump(db))
    path.with_suffix(".tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    subprocess.run([*COMMAND, "export", "--db", db, "--output", path.with_suffix(".csv")], check=True)


def sqlite_dump(db):
    with closing(sqlite3.connect(db)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def postgres_dump(db):
    """Only the statements, without the settings and commands that depend on pg_dump's version."""
    text = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", db], text=True)
    passed_over = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(passed_over))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Postgres()) as cluster:
        write(f"{sys.argv[1]}-sqlite", f"{scratch}/tasktime.db", sqlite_dump)
        write(f"{sys.argv[1]}-postgres", cluster.new_database(), postgres_dump)
