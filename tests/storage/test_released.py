"""A store that any release wrote opens whole. Each is kept as a dump, with what it held; never edit one."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest


def holds(actual, expected):
    return len(actual) == len(expected) and all(
        new.items() >= old.items() for new, old in zip(actual, expected, strict=True)
    )


@pytest.mark.parametrize("dump", sorted((Path(__file__).parent / "released").glob("*.sql")), ids=lambda path: path.stem)
def test_a_released_store_keeps_its_samples_tasks_and_settings(dump, serve, tasktime):
    with closing(sqlite3.connect("tasktime.db")) as connection:
        connection.executescript(dump.read_text())
    samples = list(csv.DictReader(io.StringIO(dump.with_suffix(".csv").read_text())))
    assert holds(list(csv.DictReader(io.StringIO(tasktime("export").out))), samples)
    assert tasktime("import", dump.with_suffix(".csv"), "--strict", "--json").json["duplicates"] == len(samples)

    server = serve(task_retention_seconds=1e12)
    tasks = [json.loads(line) for line in dump.with_suffix(".tasks.jsonl").read_text().splitlines()]
    assert holds(server.get("/v2/tasks"), tasks)
    assert server.learned() == sum(sample["status"] == "success" for sample in samples)
    assert "tasktime_target_miss_ratio 0.01\n" in server.http.get("/metrics").text
    server.post("/v2/tasks/scored/validate", {"outcome": "valid"})
    uploaded = server.http.post("/v2/tasks/scored/result", content=b'{"usage": {"completion_tokens": 7}}')
    assert uploaded.json()["data"]["sampled"]
