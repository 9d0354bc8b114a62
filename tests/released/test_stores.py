"""A store that any release wrote opens whole. Each is kept as a dump, with what it held; never edit one."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tasktime import Conditions
from tasktime.domain.sample import Outcome
from tasktime.storage import log, schema
from tasktime.storage.database import Database
from tests.released.make_store import CONDITIONS, FOLDER, OUTCOME, OWN, OWN_SIZES, RESULT, SCORE
from tests.support.server import GPU

DUMPS = sorted(FOLDER.glob("*.sql"))
WITH_EVERY_STATUS = [dump for dump in DUMPS if dump.stem != "0001"]
WITH_OWN_SIZES = [dump for dump in WITH_EVERY_STATUS if not dump.stem.startswith("1.0.0")]
MOVE_WITH_THE_CLOCK = {"deadline_at", "remaining_seconds", "starts_in_seconds", "finishes_in_seconds"}
SCHEMAS = {"1.0.0": "0001", "1.1.0": "0002"}


@pytest.fixture
def db(dump, request, tmp_path):
    if dump.stem.endswith("postgres"):
        url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url) as connection:
            connection.execute(dump.read_text())
        return url
    with closing(sqlite3.connect(tmp_path / "tasktime.db")) as connection:
        connection.executescript(dump.read_text())
    return str(tmp_path / "tasktime.db")


def assert_holds(actual, expected):
    """Later releases may show more fields."""
    for new, old in zip(actual, expected, strict=True):
        names = old.keys() - MOVE_WITH_THE_CLOCK
        assert {name: new[name] for name in names} == {name: old[name] for name in names}


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_a_released_store_keeps_its_samples_tasks_and_settings(dump, db, serve, tasktime):
    samples = list(csv.DictReader(io.StringIO(dump.with_suffix(".csv").read_text())))
    assert_holds(list(csv.DictReader(io.StringIO(tasktime("export", "--db", db).out))), samples)
    again = tasktime("import", dump.with_suffix(".csv"), "--db", db, "--strict", "--json")
    assert again.json["duplicates"] == len(samples)

    server = serve(db, task_retention_seconds=1e12)
    tasks = [json.loads(line) for line in dump.with_suffix(".tasks.jsonl").read_text().splitlines()]
    assert_holds(server.get("/v2/tasks"), tasks)
    assert server.learned() == sum(sample["status"] == "success" for sample in samples)
    assert "tasktime_target_miss_ratio 0.01\n" in server.http.get("/metrics").text
    server.post("/v2/tasks/scored/validate", {"outcome": "valid"})
    assert server.http.post("/v2/tasks/scored/result", content=RESULT).json()["data"]["sampled"]


@pytest.mark.parametrize("dump", WITH_EVERY_STATUS, ids=lambda path: path.stem)
def test_the_open_tasks_of_a_released_store_can_be_carried_on(dump, db, serve):
    server = serve(db, task_retention_seconds=1e12)
    statuses = "queued started score_ready validated succeeded failed invalidated aborted".split()
    assert {task["status"] for task in server.get("/v2/tasks")} == set(statuses)
    learned = server.learned()

    assert server.http.post("/v2/tasks/validated/result", content=RESULT).json()["data"]["sampled"]
    assert server.get("/v2/tasks/twin")["sampled"]
    assert server.post("/v2/tasks/scored-image/validate", {"outcome": "valid"})["sampled"]
    assert server.post("/v2/tasks/scored/validate", {"outcome": "invalid"})["status"] == "invalidated"
    assert server.post("/v2/tasks/started/score", {"score": SCORE})["status"] == "score_ready"
    assert server.post("/v2/tasks/started/validate", {"outcome": "duplicate"})["status"] == "succeeded"
    for task_id, result in (("waiting", {"completion_tokens": 9}), ("waiting-image", {})):
        assert server.post("/v2/tasks/claim", GPU | {"worker": "new"})["task_id"] == task_id
        assert server.post(f"/v2/tasks/{task_id}/finish", result)["sampled"]

    assert server.learned() == learned + 5
    if dump in WITH_OWN_SIZES:
        task = server.post("/v2/tasks/claim", GPU | {"worker": "new", "task_types": ["dub"]})
        assert (task["task_id"], task["sizes"]) == ("waiting-own", OWN_SIZES)
        assert server.post("/v2/tasks/waiting-own/finish")["sampled"]
    assert all(task["ended_at"] for task in server.get("/v2/tasks"))
    assert server.http.post("/v2/tasks/failed/cancel").status_code == 409


@pytest.mark.parametrize("dump", WITH_EVERY_STATUS, ids=lambda path: path.stem)
def test_commands_that_only_read_leave_the_schema_alone_and_say_how_to_migrate(dump, db, tasktime):
    for command in (["records"], ["workers"], ["export"], ["estimate", "--model", "qwen"], ["records"]):
        run = tasktime(*command, "--db", db)
        assert run.status == 0 and f"older schema {SCHEMAS[dump.stem[:5]]}" in run.err and "tasktime migrate" in run.err
    assert "has schema 0003" in tasktime("migrate", "--db", db).out
    assert tasktime("records", "--db", db) == (0, run.out, "")


@pytest.mark.parametrize("dump", WITH_EVERY_STATUS, ids=lambda path: path.stem)
def test_a_migrated_store_has_the_schema_of_a_new_one(dump, db):
    with closing(Database(db)) as database, database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@pytest.mark.parametrize("dump", WITH_OWN_SIZES, ids=lambda path: path.stem)
def test_a_users_sizes_stay_sizes_in_old_rows_and_in_new_ones(dump, db, serve):
    serve(db).post("/v2/samples", OWN | GPU | OUTCOME | {"duration_seconds": 4, "in_flight": 1, "sample_id": "again"})
    with closing(Database(db)) as database:
        samples = {sample.sample_id: sample for sample in log.in_learning_order(database)}
    for sample in (samples["own"], samples["again"]):
        assert sample.workload.sizes == OWN_SIZES
        assert (sample.outcome, sample.conditions) == (Outcome(**OUTCOME), Conditions(in_flight=1))
    assert Conditions(**CONDITIONS, model_switched=True) in [sample.conditions for sample in samples.values()]


@pytest.mark.parametrize("dump", WITH_OWN_SIZES, ids=lambda path: path.stem)
def test_forgetting_in_a_store_that_is_left_unmigrated_tells_its_replicas_why(dump, db, tasktime):
    assert tasktime("forget", "--source", "first", "--yes", "--json", "--db", db).json["forgotten"] == 12
    with closing(Database(db)) as database:
        assert "forget" in database.causes_since(0)
