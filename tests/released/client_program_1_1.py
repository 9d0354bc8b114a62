"""A program that uses what 1.1.0 added to the client. It is run with that release on its path, and a service's URL."""

import asyncio
import sys

import pytest

import tasktime
from tasktime import Candidate, Conditions, Gpu, LlmWorkload, Model, Workload
from tasktime.client import AsyncClient, Client

GPU, MODEL, VOICE = Gpu("RTX 4090", 24), Model("qwen"), Model("voice")
JOB = LlmWorkload(input_tokens=500, max_new_tokens=100)
DONE = LlmWorkload(input_tokens=500, max_new_tokens=100, completion_tokens=100)
SIZES = {"first_token_seconds": 900.5, "longest_gap_seconds": 20, "session": 7, "sizes": 3}
DUB = Workload.of("dub", **SIZES)
BUSY = Conditions(in_flight=2, cached_tokens=0, model_switched=False)
CANDIDATES = [Candidate("late", GPU, BUSY, free_in_seconds=600), Candidate("free", GPU, BUSY)]


def use_conditions_and_placements(client):
    for _ in range(12):
        assert client.observe(
            MODEL, DONE, gpu=GPU, duration_seconds=2.5, conditions=BUSY, load_seconds=0, wait_seconds=0
        )
    assert client.estimate(MODEL, DONE, gpu=GPU, conditions=BUSY).seconds == pytest.approx(2.5, rel=0.1)
    assert client.deadline(MODEL, JOB, gpu=GPU, conditions=BUSY).timeout_seconds >= 3
    client.observe_timeout(MODEL, JOB, gpu=GPU, after_seconds=60, conditions=BUSY)
    assert [placement.worker for placement in client.rank(MODEL, JOB, CANDIDATES)] == ["free", "late"]
    assert [placement.worker for placement in client.schedule([(MODEL, JOB)] * 2, CANDIDATES)] == ["free", "free"]
    assert client.quote(MODEL, JOB, min_vram=8).priority == 0


def use_a_task_type_of_ones_own(client):
    assert [each.sizes for each in client.task_types() if not each.built_in] == [tuple(SIZES)]
    for _ in range(12):
        assert client.observe(VOICE, DUB, gpu=GPU, duration_seconds=4)
    assert client.estimate(VOICE, DUB, gpu=GPU).seconds == pytest.approx(4, rel=0.1)

    client.create_task(VOICE, DUB, min_vram=8, max_attempts=2, task_id="dub")
    task = client.claim(worker="w1", gpu=GPU, task_types=["dub"], lease_seconds=60, wait_seconds=1)
    assert (task.task_id, task.sizes) == ("dub", SIZES)
    assert client.heartbeat("dub", progress=0.5, attempt=1).progress == 0.5
    assert client.fail("dub", attempt=1).status == "queued"
    assert client.claim(worker="w2", gpu=GPU, task_types=["dub"]).attempt == 2
    assert [attempt.outcome for attempt in client.finish("dub", attempt=2).attempts] == ["failed", "succeeded"]


async def wrap_a_call(url):
    async with AsyncClient(url, token="secret-of-the-test") as client:
        async with client.timed(Model("wrapped"), JOB, gpu=GPU, worker="w3", enforce=True) as run:
            assert run.deadline.timeout_seconds == run.timeout_seconds
            run.completion_tokens, run.cached_tokens, run.wait_seconds = 1, 0, 0
        assert ("w3", 1) in [(worker.name, worker.samples) for worker in await client.workers()]


if __name__ == "__main__":
    with Client(sys.argv[1], token="secret-of-the-test") as released:
        use_conditions_and_placements(released)
        use_a_task_type_of_ones_own(released)
    asyncio.run(wrap_a_call(sys.argv[1]))
    print(tasktime.__file__)
