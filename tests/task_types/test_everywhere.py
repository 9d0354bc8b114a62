"""A task type that is defined in tasktime.toml alone works in every command, route and page."""

import csv
import io
from pathlib import Path

import pytest

from tasktime import Gpu, Model, Workload
from tasktime.client import Client
from tests.support.environment import eventually, shared

UPSCALE = """
[task_types.upscale]
sizes = ["megapixels", "scale"]
terms = { work = "megapixels * scale^2" }
"""
HEADER = "model,gpu_name,gpu_vram,Megapixels,scale,duration_seconds\n"
ROWS = "".join(f"esrgan,G,8,{n / 4},{s},{1 + 0.5 * n / 4 * s**2}\n" for n in range(1, 9) for s in (2, 4))
GPU = {"gpu_name": "G", "gpu_vram": 8}
JOB = {"task_type": "upscale", "model": "esrgan", "megapixels": 1.5, "scale": 4}


@pytest.fixture
def imported(tasktime, db):
    """The definition is then in the store alone."""
    Path("types.toml").write_text(UPSCALE)
    Path("t.csv").write_text(HEADER + ROWS)
    assert tasktime("import", "t.csv", "--db", db, "--config", "types.toml", "--json").json["imported"] == 16
    return db


def test_the_commands_know_it_from_the_store(imported, tasktime):
    job = ["--model", "esrgan", "--size", "megapixels=1.5", "--size", "scale=4"]
    assert tasktime("estimate", *job, "--db", imported, "--json").json[0]["seconds"] == pytest.approx(13, rel=0.02)
    assert "s × work" in tasktime("records", "--db", imported).out
    misspelt = tasktime("estimate", "--model", "esrgan", "--size", "scal=4", "--db", imported)
    assert misspelt.status == 2 and "scal; did you mean scale?" in misspelt.err
    assert tasktime("backtest", "t.csv", "--config", "types.toml", "--json").json[0]["warm_error"] < 0.02

    exported = tasktime("export", "--db", imported).out
    assert next(csv.DictReader(io.StringIO(exported)))["megapixels"] == "0.25"
    assert tasktime("import", "-", "--config", "types.toml", stdin=exported.encode()).status == 0
    assert tasktime("records", "--json").json == tasktime("records", "--json", "--db", imported).json


def test_the_service_its_queue_and_its_pages_know_it(imported, serve):
    server = serve(imported)
    (defined,) = [each for each in server.get("/v2/task-types") if not each["built_in"]]
    assert (defined["name"], defined["terms"]["work"]) == ("upscale", "megapixels * scale^2")
    coefficients = server.get("/v2/models/upscale/execution-time", model="esrgan", min_vram=8)
    assert coefficients["seconds_per_work"] == pytest.approx(0.5, rel=0.02)
    assert server.http.get("/v2/models/other/execution-time?model=m&min_vram=8").status_code == 404
    assert "did you mean scale" in server.http.post("/v2/estimates", json=JOB | GPU | {"scal": 1}).text
    assert "does not apply" in server.http.post("/v2/estimates", json=JOB | GPU | {"audio_seconds": 1}).text

    with Client(server.url) as client:
        gpu, job = Gpu("G", 8), Workload.of("upscale", megapixels=1.5, scale=4)
        assert client.create_task(Model("esrgan"), job, fee=1, gpu=gpu).estimated_seconds == pytest.approx(13, rel=0.02)
        assert client.claim(worker="w", gpu=gpu) is None
        task = client.claim(worker="w", gpu=gpu, task_types=["upscale"])
        assert (task.workload, task.sizes) == ({}, {"megapixels": 1.5, "scale": 4})
        assert client.finish(task.task_id).sampled

    for page, text in {
        "/": "s × work",
        "/record?task_type=upscale&model=esrgan&gpu_name=G&gpu_vram=8": "seconds_per_work",
        "/calculator?task_type=upscale&model=esrgan&megapixels=1.5&scale=4": "samples of this model on G",
        "/metrics": 'coefficient="seconds_per_work"',
        "/openapi.json": "/v2/models/upscale/execution-time",
    }.items():
        assert text in server.http.get(page).text


def test_a_running_replica_follows_a_size_that_is_added_and_old_rows_stay_duplicates(imported, serve, tasktime):
    server = serve(imported)
    Path("types.toml").write_text(UPSCALE.replace('"scale"]', '"scale", "faces"]'))
    assert tasktime("import", "t.csv", "--db", imported, "--config", "types.toml", "--json").json["duplicates"] == 16
    eventually(lambda: server.http.post("/v2/estimates", json=JOB | GPU | {"faces": 1}).is_success)
    assert server.learned() == 16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ('[task_types.upscale]\nsizes = ["megapixels"]', "task_types.upscale.sizes: scale cannot be removed"),
        ("[task_types]\nupscale = false", "task_types.upscale: cannot be removed"),
    ],
)
def test_what_samples_use_can_be_removed_only_once_they_are_forgotten(imported, tasktime, change, message):
    Path("types.toml").write_text(change)
    before = tasktime("records", "--json", "--db", imported).json
    other = b"model,gpu_name,gpu_vram,audio_seconds,duration_seconds\nwhisper,G,8,2.5,1"
    for command in (["import", "-"], ["records"], ["serve"]):
        run = tasktime(*command, "--db", imported, "--config", "types.toml", stdin=other)
        assert run.status == 2 and message in run.err
    assert tasktime("records", "--json", "--db", imported).json == before
    tasktime("forget", "--task-type", "upscale", "--yes", "--db", imported)
    assert tasktime("import", "-", "--db", imported, "--config", "types.toml", stdin=other).status == 0


def test_a_column_that_becomes_a_size_of_a_built_in_type_does_not_import_its_file_again(tasktime):
    Path("t.csv").write_text("model,gpu,vram,duration_s,batch_size,width,height,steps,loras\nsdxl,G,8,3,1,512,512,9,2")
    tasktime("import", "t.csv")
    Path("tasktime.toml").write_text('[task_types.sd]\nsizes = ["loras"]')
    assert tasktime("import", "t.csv", "--json").json["duplicates"] == 1


def test_real_speech_timings_are_learned(tasktime):
    (result,) = tasktime("backtest", shared("serving/speech_revolab.csv"), "--policy", "adaptive", "--json").json
    assert result["warm_error"] <= 0.29
