"""What is known of a stream reaches the store from every face, and what cannot be so is refused by name."""

import csv
import io

import pytest

from tasktime import Estimator, Gpu, InvalidInput, LlmWorkload, Model, Store
from tests.sources.streams import CASES
from tests.support.server import SAMPLE

GPU, DONE = Gpu("G", 8), LlmWorkload(input_tokens=10, completion_tokens=5)
TIMES = {"first_token_seconds": 0.5, "longest_gap_seconds": 0.25}
BOTH = [("0.5", "0.25", ""), ("0.5", "0.25", "stall")]


def report_both(face, model):
    face.observe(Model(model), DONE, gpu=GPU, duration_seconds=2, **TIMES)
    face.observe_timeout(Model(model), DONE, gpu=GPU, after_seconds=9, limit_passed="stall", **TIMES)


def stored(tasktime, db, model):
    rows = csv.DictReader(io.StringIO(tasktime("export", "--db", db).out))
    return [tuple(row[name] for name in (*TIMES, "limit_passed")) for row in rows if row["model"] == model]


def test_a_store_keeps_them(tasktime):
    with Store("own.db") as store:
        report_both(store, "m")
    assert stored(tasktime, "own.db", "m") == BOTH


def test_each_client_sends_them(tasktime, server, connect, tmp_path):
    report_both(connect(server.url), model := tmp_path.name.lower())
    assert stored(tasktime, server.db, model) == BOTH


def test_http_takes_them_flat(tasktime, server):
    sample = SAMPLE | TIMES | {"model": "flat"}
    server.post("/v2/samples", [sample, sample | {"status": "timeout", "limit_passed": "stall"}])
    assert stored(tasktime, server.db, "flat") == BOTH


def test_the_live_feed_of_spans_keeps_the_first_token(tasktime, server):
    reply = server.http.post("/v1/traces?gpu_name=G&gpu_vram=8", json=CASES["span, an event"][0][0])
    assert (reply.status_code, stored(tasktime, server.db, "m")) == (200, [("0.5", "", "")])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("first_token_seconds", 2.6, "must fit in the task's duration of 2.5 s"),
        ("longest_gap_seconds", 2.6, "must fit in the task's duration of 2.5 s"),
        ("first_token_seconds", -1, "must be a finite number, zero or more, not -1"),
        ("longest_gap_seconds", "1", "must be a number"),
        ("limit_passed", "idle", "must be one of whole_task, first_token, stall"),
        ("limit_passed", ["stall"], "must be one of whole_task, first_token, stall"),
    ],
)
def test_a_bad_value_is_refused_by_name(server, field, value, message):
    with pytest.raises(InvalidInput) as refused:
        Estimator().observe_timeout(Model("m"), DONE, gpu=GPU, after_seconds=2.5, **{field: value})
    assert (refused.value.field_name, refused.value.message) == (field, message)
    problem = server.http.post("/v2/samples", json=SAMPLE | {"status": "timeout", field: value}).json()["data"]
    assert (problem["field_name"], problem["message"]) == (field, message)


def test_a_task_that_finished_passed_no_limit(server):
    problem = server.http.post("/v2/samples", json=SAMPLE | {"limit_passed": "stall"}).json()["data"]
    assert (problem["field_name"], problem["message"]) == (
        "limit_passed",
        "applies only to a task whose status is timeout",
    )
