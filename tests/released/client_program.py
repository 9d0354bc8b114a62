"""A program written against the client of 1.0.0. It is run with that release on its path, and a service's URL."""

import hashlib
import sys

import pytest

import tasktime
from tasktime import Gpu, InvalidInput, LlmWorkload, Model, SdWorkload, VideoWorkload
from tasktime.client import Client, Conflict, NotFound

GPU, MODEL = Gpu("RTX 4090", 24), Model("qwen")
JOB = LlmWorkload(input_tokens=500, max_new_tokens=100)
DONE = LlmWorkload(input_tokens=500, max_new_tokens=100, completion_tokens=100)
RESULT = b'{"usage": {"completion_tokens": 7}}'


def use_the_estimator(client):
    for number in range(12):
        assert client.observe(MODEL, DONE, gpu=GPU, duration_seconds=2.5, worker="w1", sample_id=f"s{number}")
    assert not client.observe(MODEL, DONE, gpu=GPU, duration_seconds=2.5, sample_id="s0")
    assert client.estimate(MODEL, JOB, gpu=GPU).seconds == pytest.approx(2.5, rel=0.1)
    assert client.quote(MODEL, JOB, fee=10**30, min_vram=16).priority == pytest.approx(2e29, rel=0.1)
    assert client.deadline(MODEL, JOB, gpu=GPU, worker="w1").timeout_seconds == 60
    assert client.coefficients("llm", MODEL, gpu=GPU)["seconds_per_output_token"] > 0
    client.observe_timeout(MODEL, JOB, gpu=GPU, after_seconds=60, worker="w1")
    with client.timed(MODEL, JOB, gpu=GPU, worker="w1") as run:
        assert run.deadline.timeout_seconds == run.timeout_seconds
        run.completion_tokens = 1
    with pytest.raises(TimeoutError), client.timed(MODEL, JOB, gpu=GPU, worker="w1"):
        raise TimeoutError

    for job in (SdWorkload(steps=20), VideoWorkload()):
        assert client.observe(Model("painter"), job, gpu=GPU, duration_seconds=9, execution_dtype="float16")
        assert client.estimate(Model("painter"), job, gpu=GPU).seconds == pytest.approx(9, rel=0.1)
        assert client.coefficients(job.task_type, Model("painter"), min_vram=8)["overhead_seconds"] >= 0
    counts = {record.task_type: (record.samples, record.timeouts) for record in client.records()}
    assert counts.items() >= {"llm": (13, 2), "sd": (1, 0), "video": (1, 0)}.items()
    assert ("w1", 13, 2) in [(worker.name, worker.samples, worker.timeouts) for worker in client.workers()]


def use_the_queue(client):
    queued_by_others = len(client.tasks("queued"))
    assert client.claim(worker="w2", gpu=GPU) is None
    task = client.create_task(MODEL, JOB, fee=10**20, min_vram=8, group_id="g", required_models=["qwen"], reference="r")
    assert (task.status, task.fee, task.workload["max_new_tokens"]) == ("queued", 10**20, 100)
    assert client.queue_summary().queued_task_count == queued_by_others + 1
    assert client.claim(worker="w2", gpu=GPU, loaded_models=["qwen"]).task_id == task.task_id
    assert client.score(task.task_id, hashlib.sha256(RESULT).hexdigest()).status == "score_ready"
    assert client.validate(task.task_id, "valid").status == "validated"
    assert client.upload_result(task.task_id, RESULT).sampled

    for name, job in (("image", SdWorkload()), ("video", VideoWorkload()), ("unwanted", JOB)):
        client.create_task(MODEL, job, fee="7", gpu=GPU, task_id=name)
    assert client.start("image", worker="w2", gpu=GPU, model_switched=True).timeout_seconds >= 60
    assert client.finish("image").status == "succeeded"
    client.start("video", worker="w2", gpu=GPU)
    assert client.fail("video").status == "failed"
    assert client.cancel("unwanted").status == "aborted"
    assert client.task("unwanted").reason == "cancelled"
    assert {found.task_id for found in client.tasks("succeeded")} == {task.task_id, "image"}
    assert len(client.tasks()) == queued_by_others + 4


def meet_the_errors(client):
    with pytest.raises(NotFound):
        client.task("unknown")
    with pytest.raises(Conflict):
        client.finish("unwanted")
    with pytest.raises(InvalidInput) as refused:
        client.observe(MODEL, JOB, gpu=GPU, duration_seconds=1)
    assert refused.value.field_name == "completion_tokens"


if __name__ == "__main__":
    with Client(sys.argv[1], token="secret-of-the-test") as released:
        use_the_estimator(released)
        use_the_queue(released)
        meet_the_errors(released)
    with Client(sys.argv[1], token="wrong") as stranger, pytest.raises(PermissionError):
        stranger.tasks()
    print(tasktime.__file__)
