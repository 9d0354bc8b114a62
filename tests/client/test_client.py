"""The client against a real server."""

import hashlib

import httpx
import pytest

from tasktime import Estimator, Gpu, InvalidInput, LlmWorkload, Model, SdWorkload
from tasktime.client import Client, Conflict, NotFound, Unavailable, timed
from tasktime.domain.workload import Workload, with_output
from tests.support.environment import eventually, free_port

GPU, MODEL = Gpu("RTX 4090", 24), Model("Qwen", quantization_config={"bits": 4})
JOB = LlmWorkload(input_tokens=100, max_new_tokens=50)
RESULT = b'{"usage": {"completion_tokens": 42}}'


def test_the_client_answers_as_the_library_does(serve):
    with Client(serve().url) as client:
        answers = []
        for estimator in (client, Estimator()):
            for tokens in range(1, 30):
                assert estimator.observe(MODEL, with_output(JOB, tokens), gpu=GPU, duration_seconds=tokens, worker="w")
            estimator.observe_timeout(MODEL, with_output(JOB, 3), gpu=GPU, after_seconds=999)
            asked = [
                estimator.estimate(MODEL, JOB, min_vram=8),
                estimator.quote(MODEL, JOB, fee=2**200, gpu=GPU),
                estimator.deadline(MODEL, JOB, gpu=GPU, worker="w"),
                estimator.coefficients("llm", MODEL, gpu=GPU),
            ]
            answers.append([*asked, estimator.records(), estimator.workers()])
    assert answers[0] == answers[1]


def test_a_task_lives_once_even_if_every_first_reply_is_lost(serve, monkeypatch):
    server, send, lost = serve(), httpx.Client.request, []

    def lose_every_other(*arguments, **keywords):
        response = send(*arguments, **keywords)
        lost.append(len(lost) % 2 == 0)
        if lost[-1]:
            raise httpx.ReadError("the reply was lost")
        return response

    with Client(server.url) as client, monkeypatch.context() as patch:
        patch.setattr(httpx.Client, "request", lose_every_other)
        first, _ = (client.create_task(MODEL, JOB, fee=fee, min_vram=8, reference="job/1") for fee in (2**256, 1))
        task = client.claim(worker="w", gpu=GPU, loaded_models=["QWEN"])
        assert (task.task_id, task.reference, task.model_switched) == (first.task_id, "job/1", False)
        assert (task.fee, client.queue_summary().highest_priority_gwei) == (2**256, 0)
        client.score(task.task_id, "0x" + hashlib.sha256(RESULT).hexdigest().upper())
        client.validate(task.task_id, "valid")
        assert client.upload_result(task.task_id, RESULT).status == "succeeded"
        assert client.observe(MODEL, SdWorkload(), gpu=GPU, duration_seconds=3)
        assert [task.status for task in client.tasks()] == ["queued", "succeeded"]
    assert server.learned() == 2


def test_each_refusal_has_its_exception(serve):
    url = serve(token="full", worker_token="work").url
    with Client(url, token="full") as client, Client(url, token="work") as worker:
        task_id = client.create_task(MODEL, JOB, fee=1, gpu=GPU, task_id="a b?#%41雨").task_id
        worker.start(task_id, worker="w", gpu=GPU)
        for kind, call in [
            (PermissionError, lambda: worker.validate(task_id, "valid")),
            (Conflict, lambda: client.validate(task_id, "valid")),
            (NotFound, lambda: client.task("unknown")),
            (InvalidInput, lambda: client.estimate(MODEL, JOB)),
            (InvalidInput, lambda: client.estimate("qwen", JOB, gpu="H100")),
            (Unavailable, Client(f"http://127.0.0.1:{free_port()}", retries=1).records),
        ]:
            with pytest.raises(kind):
                call()
        assert worker.fail(task_id).status == "failed"


def test_the_wrapper_gives_the_deadline_and_reports_each_outcome(serve):
    with Client(serve().url) as client:
        with client.timed(MODEL, JOB, gpu=GPU, worker="w") as run:
            assert run.timeout_seconds == run.deadline.timeout_seconds == 71
            run.completion_tokens = 42
        for error in (httpx.ReadTimeout("slow"), type("SoftTimeLimitExceeded", (Exception,), {})(), KeyError()):
            with pytest.raises(type(error)), client.timed(MODEL, JOB, gpu=GPU):
                raise error
        with client.timed(MODEL, JOB, gpu=GPU):
            pass  # with no token count there is nothing to learn, and nothing to raise
        assert [(record.samples, record.timeouts) for record in client.records()] == [(1, 2)]


def test_with_the_service_down_the_wrapper_falls_back_and_reports_later(serve, monkeypatch):
    monkeypatch.setattr(timed, "REST_SECONDS", 0)
    server, timeouts = serve(), []
    with Client(server.url, max_timeout_seconds=5000) as client:
        for tokens in (50, 50, 10, 51):
            with client.timed(MODEL, LlmWorkload(input_tokens=100, max_new_tokens=tokens), gpu=GPU) as run:
                timeouts.append((run.timeout_seconds, run.deadline is not None))
                run.completion_tokens = 5
            server.kill()
        assert timeouts == [(71, True), (71, False), (71, False), (5000, False)]
        server.start()
        eventually(lambda: server.learned() == 4)


@pytest.mark.parametrize("bad", [{"worker": "w" * 2000}, {"gpu": "H100"}, {"workload": Workload.of("unheard-of")}])
def test_one_bad_argument_to_the_wrapper_costs_the_next_job_nothing(server, bad):
    with Client(server.url) as client:
        with client.timed(**{"model": MODEL, "workload": JOB, "gpu": GPU} | bad) as run:
            assert (run.deadline, run.timeout_seconds) == (None, 7200)
        with client.timed(MODEL, JOB, gpu=GPU) as run:
            assert run.timeout_seconds == run.deadline.timeout_seconds < 7200
