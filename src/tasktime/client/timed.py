"""The wrapper around a user's inference call. Whatever happens to the service, it never breaks the job."""

import logging
import math
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tasktime.client.reporter import Reporter
from tasktime.client.transport import Transport
from tasktime.codec.answers import Receipt
from tasktime.codec.flat import job_fields, sample_fields
from tasktime.domain.answers import Deadline
from tasktime.domain.errors import Unavailable
from tasktime.domain.identity import Gpu, Model, as_executed
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import Workload, output_length, with_output

QUICK_SECONDS = 1.0
"""The longest that the service may delay a job, before it and again after it."""
REST_SECONDS = 5.0
"""After a failure, the service is left alone for this long."""
_KINDS_KEPT, _DEADLINES_KEPT = 1000, 16

logger = logging.getLogger("tasktime.client")


@dataclass
class TimedRun:
    """Pass `timeout_seconds` to your inference call. For an LLM, set `completion_tokens` afterwards."""

    timeout_seconds: float
    deadline: Deadline | None
    """`None` where the service did not answer and `timeout_seconds` is a fallback."""
    completion_tokens: int | None = None
    execution_dtype: str | None = None


class Timer:
    def __init__(self, transport: Transport, max_timeout_seconds: float) -> None:
        self.reporter = Reporter(transport)
        self._transport, self._max_timeout_seconds = transport, max_timeout_seconds
        self._known: dict[tuple[str, Model, Gpu], deque[tuple[Workload, int]]] = {}
        self._resting_until = 0.0

    @contextmanager
    def timed(self, model: Model, workload: Workload, gpu: Gpu, worker: str | None) -> Iterator[TimedRun]:
        deadline = self.ask(model, workload, gpu, worker)
        run = TimedRun(self._timeout(model, workload, gpu, deadline), deadline)
        began = time.monotonic()
        try:
            yield run
        except BaseException as error:
            if any("timeout" in k.__name__.lower() or "timelimit" in k.__name__.lower() for k in type(error).__mro__):
                self._report(model, workload, gpu, worker, run, time.monotonic() - began, timed_out=True)
            raise
        self._report(model, workload, gpu, worker, run, time.monotonic() - began, timed_out=False)

    def ask(self, model: Model, workload: Workload, gpu: Gpu, worker: str | None) -> Deadline | None:
        """One quick attempt at a deadline."""
        if time.monotonic() < self._resting_until:
            return None
        try:
            body = job_fields(Question(model, workload, gpu, None, worker))
            deadline: Deadline = self._transport.call(
                "POST", "/v2/deadlines", Deadline, body=body, at_once_within=QUICK_SECONDS
            )
        except Exception as error:
            if isinstance(error, Unavailable):  # a refusal is about this job alone
                self._resting_until = time.monotonic() + REST_SECONDS
            logger.warning("The job goes on without a fresh deadline: %s", error)
            return None
        return deadline

    def _timeout(self, model: Model, workload: Workload, gpu: Gpu, deadline: Deadline | None) -> float:
        """More work never gets a shorter deadline, so one known for a job at least as large is safe."""
        if not (isinstance(workload, Workload) and isinstance(model, Model) and isinstance(gpu, Gpu)):
            return self._max_timeout_seconds
        key = workload.task_type, model, gpu
        if deadline:
            if len(self._known) >= _KINDS_KEPT:
                self._known.clear()
            self._known.setdefault(key, deque(maxlen=_DEADLINES_KEPT)).appendleft((workload, deadline.timeout_seconds))
            return deadline.timeout_seconds
        larger = (timeout for known, timeout in list(self._known.get(key, ())) if _covers(known, workload))
        return next(larger, self._max_timeout_seconds)

    def _report(
        self,
        model: Model,
        job: Workload,
        gpu: Gpu,
        worker: str | None,
        run: TimedRun,
        seconds: float,
        *,
        timed_out: bool,
    ) -> None:
        try:
            sample = Sample(
                model=as_executed(model, run.execution_dtype),
                workload=job if timed_out or run.completion_tokens is None else with_output(job, run.completion_tokens),
                gpu=gpu,
                duration_seconds=seconds,
                timed_out=timed_out,
                worker=worker,
                finished_at=round(time.time(), 6),
                sample_id=uuid.uuid4().hex,
            )
            self._send(sample)
        except Exception as error:
            logger.warning("The job's timing was not reported: %s", error)

    def _send(self, sample: Sample) -> None:
        """At once if possible, since a worker process may exit without running its exit handlers."""
        if time.monotonic() >= self._resting_until:
            try:
                self._transport.call(
                    "POST", "/v2/samples", Receipt, body=sample_fields(sample), at_once_within=QUICK_SECONDS
                )
            except Unavailable:
                self._resting_until = time.monotonic() + REST_SECONDS
            else:
                return
        self.reporter.add(sample)


def _covers(known: Workload, job: Workload) -> bool:
    larger = known.sizes | {"max_new_tokens": output_length(known, math.inf)}
    asked = job.sizes | {"max_new_tokens": output_length(job, math.inf)}
    return all(size <= larger.get(name, 0) for name, size in asked.items())
