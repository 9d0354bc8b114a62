"""`Client`: the estimator's verbs, the task verbs, and the wrapper for an inference call."""

import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Self
from urllib.parse import quote

from tasktime.client.answers import QueueSummary, Task
from tasktime.client.estimator_verbs import EstimatorVerbs
from tasktime.client.timed import TimedRun, Timer
from tasktime.client.transport import Transport
from tasktime.codec.flat import gpu_fields, job_fields
from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.workload import Workload
from tasktime.scheduling.task import Status
from tasktime.scheduling.transitions import Validation
from tasktime.settings import Settings


class Client(EstimatorVerbs):
    """Talks to `tasktime serve`. `url` and `token` default to `TASKTIME_URL` and the token variables.

    Every write carries an id, so a retry after a lost reply doubles and strands nothing. The default five
    retries span about 10 s. Calls raise `InvalidInput`, `PermissionError`, `NotFound`, `Conflict`, or
    `Unavailable` once the retries are spent. A client may be shared between threads, and survives a fork.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        request_timeout_seconds: float = 10.0,
        retries: int = 5,
        max_timeout_seconds: float = Settings().max_timeout_seconds,
    ) -> None:
        self._transport = Transport(
            url,
            token,
            checks.number("request_timeout_seconds", request_timeout_seconds),
            checks.count("retries", retries),
        )
        self._timer = Timer(self._transport, max_timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._timer.reporter.close()
        self._transport.close()

    def timed(
        self, model: Model, workload: Workload, *, gpu: Gpu, worker: str | None = None
    ) -> AbstractContextManager[TimedRun]:
        """Wrap an inference call: get its deadline, and report how it went.

            with client.timed(model, job, gpu=gpu, worker="w1") as run:
                reply = infer(timeout=run.timeout_seconds)
                run.completion_tokens = reply.usage.completion_tokens

        It stops nothing itself. An exception with `Timeout` or `TimeLimit` in its class names is reported as a
        timeout, any other as nothing, and all pass on. With the service down, the timeout is the last known one
        for a job at least as large, else `max_timeout_seconds`, and the timing is sent later.
        """
        return self._timer.timed(model, workload, gpu, worker)

    def create_task(
        self,
        model: Model,
        workload: Workload,
        *,
        fee: int | str,
        gpu: Gpu | None = None,
        min_vram: int | None = None,
        task_id: str | None = None,
        group_id: str | None = None,
        required_models: Iterable[str] | None = None,
        reference: str | None = None,
    ) -> Task:
        body = job_fields(Question(model, workload, gpu, min_vram)) | {
            "fee": str(checks.fee(fee)),
            "task_id": task_id or uuid.uuid4().hex,
            "group_id": group_id,
            "required_models": _names("required_models", required_models),
            "reference": reference,
        }
        return self._task("POST", "/v2/tasks", body)

    def claim(
        self,
        *,
        worker: str,
        gpu: Gpu,
        loaded_models: Iterable[str] | None = None,
        model_switched: bool | None = None,
        task_types: Iterable[str] | None = None,
    ) -> Task | None:
        """Start the best queued task that fits, if there is one. With no `task_types`, it is llm, sd or video."""
        body = _offer(worker, gpu, loaded_models, model_switched) | {"task_types": _names("task_types", task_types)}
        task: Task | None = self._transport.call("POST", "/v2/tasks/claim", Task | None, body=body)
        return task

    def start(
        self,
        task_id: str,
        *,
        worker: str,
        gpu: Gpu,
        loaded_models: Iterable[str] | None = None,
        model_switched: bool | None = None,
    ) -> Task:
        return self._act(task_id, "start", _offer(worker, gpu, loaded_models, model_switched))

    def score(self, task_id: str, score: str, *, execution_dtype: str | None = None) -> Task:
        """Stop the clock. An LLM task's score is the SHA-256 of its result, in hex."""
        return self._act(task_id, "score", _new_request() | {"score": score, "execution_dtype": execution_dtype})

    def validate(self, task_id: str, outcome: Validation) -> Task:
        return self._act(task_id, "validate", _new_request() | {"outcome": outcome})

    def upload_result(self, task_id: str, result: bytes) -> Task:
        return self._act(task_id, "result", bytes(result))

    def finish(
        self,
        task_id: str,
        *,
        completion_tokens: int | None = None,
        score: str | None = None,
        execution_dtype: str | None = None,
    ) -> Task:
        """Score, validate and upload in one call. It needs the full token."""
        body = {"completion_tokens": completion_tokens, "score": score, "execution_dtype": execution_dtype}
        return self._act(task_id, "finish", body)

    def fail(self, task_id: str) -> Task:
        return self._act(task_id, "fail", None)

    def cancel(self, task_id: str) -> Task:
        return self._act(task_id, "cancel", None)

    def task(self, task_id: str) -> Task:
        return self._task("GET", _path(task_id), None)

    def tasks(self, status: Status | None = None) -> list[Task]:
        return self._every_page("/v2/tasks", Task, {"status": status})

    def queue_summary(self) -> QueueSummary:
        summary: QueueSummary = self._transport.call("GET", "/v2/tasks/queued/priority", QueueSummary)
        return summary

    def _act(self, task_id: str, verb: str, body: object) -> Task:
        return self._task("POST", f"{_path(task_id)}/{verb}", body)

    def _task(self, method: str, path: str, body: object) -> Task:
        task: Task = self._transport.call(method, path, Task, body=body)
        return task


def _new_request() -> dict[str, Any]:
    return {"request_id": uuid.uuid4().hex}


def _path(task_id: str) -> str:
    return "/v2/tasks/" + quote(checks.name("task_id", task_id), safe="")


def _offer(worker: str, gpu: Gpu, loaded_models: Iterable[str] | None, model_switched: bool | None) -> dict[str, Any]:
    return gpu_fields(gpu) | {
        "worker": worker,
        "loaded_models": _names("loaded_models", loaded_models),
        "model_switched": model_switched,
        **_new_request(),
    }


def _names(field: str, names: Iterable[str] | None) -> list[str] | None:
    if isinstance(names, str):
        raise InvalidInput(field, "must be a list of names, not one name")
    return None if names is None else list(names)
