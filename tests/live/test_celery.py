"""`TimedTask` in a real worker, with a real Redis."""

import importlib.util
import itertools
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx
import pytest

from tests.client.gateway import Gateway
from tests.support.environment import ROOT, eventually, free_port, missing
from tests.support.redis import Redis
from tests.support.server import Server, clean_environment

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("celery")]
DEADLINE = 2


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    if not importlib.util.find_spec("celery"):
        missing("the extra celery")
    with closing(Redis(tmp_path_factory.mktemp("redis"))) as running:
        yield running


@contextmanager
def running(module, *arguments, log, **variables):
    environment = clean_environment() | variables
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with log.open("wb") as out:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=out, stderr=out, start_new_session=True)
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # with the processes that it forked
        process.wait()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    limits = {"min_timeout_seconds": DEADLINE, "max_timeout_seconds": DEADLINE}
    folder = tmp_path_factory.mktemp("service")
    with closing(Server(folder, **limits)) as service, closing(Gateway(service.url)) as gateway:
        yield gateway


@contextmanager
def worker(redis_url, gateway, folder, *flags):
    """Gives a function that sends it a task."""
    from celery import Celery

    arguments = ["-A", "tests.client.celery_tasks", "worker", "-n", "box@test", "--without-mingle", *flags]
    variables = {"REDIS_URL": redis_url, "TASKTIME_URL": gateway.url, "TMPDIR": str(folder)}
    with (
        running("celery", *arguments, log=folder / "log", **variables),
        Celery(broker=redis_url, backend=redis_url, set_as_current=False) as app,
    ):
        app.send_task("sleep", ["first", 0]).get(120, propagate=False)
        yield lambda name, *arguments, **options: app.send_task(name, arguments, **options)
        # A task's result reaches its caller before the worker's main process takes the task's notes.
        eventually(lambda: not list(folder.glob("tasktime-celery-*/*")))


def test_the_limits_that_a_worker_was_started_with_stand_if_shorter(redis, gateway, tmp_path):
    flags = "--concurrency=3", "--soft-time-limit=0.7", "--time-limit=1.7"
    with worker(redis.url + "/2", gateway, tmp_path, *flags) as send:
        results = send("stuck", "flag-hard"), send("stuck", "flag-wins", time_limit=99), send("sleep", "flag-soft", 600)
        errors = [result.get(60, propagate=False) for result in results]
        assert [error.args for error in errors[:2]] == [(1.7,), (1.7,)]
        for model in ("flag-hard", "flag-wins", "flag-soft"):
            gateway.samples(1, model=model, status="timeout")
    assert "Soft time limit (0.7s)" in (log := (tmp_path / "log").read_text()) and f"({DEADLINE}.0s)" not in log


def test_under_gevent_a_hard_timeout_and_a_success_are_reported(redis, gateway, tmp_path):
    if not importlib.util.find_spec("gevent"):
        missing("gevent")
    with worker(redis.url + "/3", gateway, tmp_path, "--pool=gevent", "--time-limit=1.5") as send:
        assert send("sleep", "green-long", 600).get(60, propagate=False).args == (1.5,)
        assert send("sleep", "green-quick", 0.1).get(60) == DEADLINE
        gateway.samples(1, model="green-quick", status="success", completion_tokens=7, in_flight=0)
        gateway.samples(1, model="green-long", status="timeout")


class TestTimedTask:
    @pytest.fixture(scope="class")
    @classmethod
    def send(cls, redis, gateway, tmp_path_factory):
        with worker(redis.url, gateway, tmp_path_factory.mktemp("worker"), "--pool=prefork", "--concurrency=3") as send:
            yield send

    def test_each_way_of_running_too_long_is_reported_once(self, send, gateway):
        soft, tidy, stuck = send("sleep", "soft", 600), send("tidy", "tidy"), send("stuck", "stuck")
        assert type(soft.get(60, propagate=False)).__name__ == "SoftTimeLimitExceeded"
        assert tidy.get(60) == "partial"
        assert type(stuck.get(60, propagate=False)).__name__ == "TimeLimitExceeded"
        for model in ("soft", "tidy", "stuck"):
            (sample,) = gateway.samples(1, model=model)
            assert (sample["status"], sample["timeout_seconds"]) == ("timeout", DEADLINE)
            assert sample["duration_seconds"] > DEADLINE - 0.1

    def test_a_shorter_limit_of_the_tasks_own_stands_and_its_hard_kill_is_reported(self, send, gateway):
        error = send("sleep", "own", 600, time_limit=0.5).get(60, propagate=False)
        assert (type(error).__name__, "0.5" in str(error)) == ("TimeLimitExceeded", True)
        gateway.samples(1, model="own", status="timeout", timeout_seconds=DEADLINE)

    def test_a_success_is_reported_with_what_the_task_set(self, send, gateway):
        assert send("sleep", "quick", 0.1).get(60) == DEADLINE
        (sample,) = gateway.samples(1, model="quick", worker="box@test", completion_tokens=7, cached_tokens=3)
        assert (sample["status"], sample["in_flight"]) == ("success", 0) and sample["duration_seconds"] >= 0.1

    def test_load_is_counted_across_the_pools_processes_and_waiting_for_one_is_not_timed(self, send, gateway):
        results = [send("sleep", "crowd", 0.8) for _ in range(9)]  # the last wait for longer than their limit leaves
        assert [result.get(60) for result in results] == [DEADLINE] * 9
        assert max(sample["in_flight"] for sample in gateway.samples(9, model="crowd", status="success")) >= 2
        asked = [body["in_flight"] for body in gateway.bodies("/v2/deadlines") if body["model"] == "crowd"]
        assert asked[:4] == [0, 1, 2, 2]

    def test_a_failure_teaches_nothing_unless_it_is_a_timeout(self, send, gateway):
        for result in [send("fail", f"by-{how}", how) for how in ("error", "crash", "result", "timeout")]:
            assert isinstance(result.get(60, propagate=False), Exception)
        later = (f"after-failures-{number}" for number in itertools.count())

        def meets_no_load():  # a failure reaches its caller before the worker's main process hears of it
            send("sleep", model := next(later), 0.1).get(60)
            return gateway.samples(1, model=model)[0]["in_flight"] == 0

        eventually(meets_no_load)
        for how, count in [("error", 0), ("crash", 0), ("result", 0), ("timeout", 1)]:
            gateway.samples(count, model=f"by-{how}")

    def test_a_retry_is_timed_afresh(self, send, gateway):
        assert not any(send("again", "again").get(60) or ())
        assert [sample["status"] for sample in gateway.samples(2, model="again")] == ["timeout", "success"]

    def test_a_task_runs_though_its_job_cannot_be_read(self, send):
        assert send("sleep", "", 0).get(60) == 7200

    def test_a_task_runs_while_the_service_is_away_and_is_reported_later(self, send, gateway):
        gateway.is_away = True
        assert send("sleep", "away", 0).get(60) == 7200
        gateway.is_away = False
        gateway.samples(1, model="away")
        eventually(lambda: send("sleep", "back", 0.1).get(60) == DEADLINE)


@pytest.mark.slow
def test_the_example_api_says_when_an_image_will_be_ready(redis, serve, tmp_path):
    port = free_port()
    variables = {"REDIS_URL": redis.url + "/1", "TASKTIME_URL": (service := serve()).url, "TMPDIR": str(tmp_path)}
    worker = ["-A", "examples.image_api", "worker", "--concurrency=1", "--without-mingle"]
    with ExitStack() as stack:
        stack.enter_context(running("celery", *worker, log=tmp_path / "worker.log", **variables))
        api = ["--interface", "asgi", "--port", port, "examples.image_api:api"]
        stack.enter_context(running("granian", *api, log=tmp_path / "api.log", **variables))
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60))

        def order(steps):
            with suppress(httpx.ConnectError):
                return http.post("/images", params={"steps": steps}).json()

        def look(image):
            return http.get(f"/images/{image['id']}").json()

        eventually(lambda: order(2), 120)
        order(4)
        eventually(lambda: service.learned() == 2, 120)
        first, second = order(20), order(20)
        assert second["text"].startswith("ready in about") and second["ready_in_seconds"] > first["ready_in_seconds"]
        eventually(lambda: 0 < look(first)["progress"] < 1)
        eventually(lambda: look(second)["text"] == "ready")
