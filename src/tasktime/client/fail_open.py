"""Calling the service on behalf of a job, which it must never break or hold for long.

While the service is away, a job gets a deadline that the service gave lately, and its sample is sent later.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from tasktime.client.address import Address
from tasktime.client.call import Call, NotNow
from tasktime.client.reporter import Reporter, report_call
from tasktime.client.stopwatch import TimedRun, is_timeout
from tasktime.client.transport import LONGEST_RETRY_AFTER_SECONDS, AsyncTransport, Transport
from tasktime.codec.flat import job_fields
from tasktime.domain.answers import Deadline
from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import Workload, output_length

T = TypeVar("T")

QUICK_SECONDS = 1.0
"""The longest that one call to the service may delay a job."""
REST_SECONDS = 5.0
"""After a failure, the service is left alone for this long, or for as long as it asked."""
_LATELY_SECONDS = 3 * QUICK_SECONDS
_KINDS_KEPT, _DEADLINES_KEPT = 1000, 16
_SHORT_PAUSE_SECONDS = 60.0
"""No server is expected to unload a model after a pause as short as this."""

_Kind = tuple[str, Model, Gpu | None, str | None]

logger = logging.getLogger("tasktime.client")


class FailOpenClient:
    """Each method makes one quick attempt and raises nothing. Each has a twin for an event loop."""

    def __init__(self, address: Address, max_timeout_seconds: float) -> None:
        self.reporter, self.max_timeout_seconds = Reporter(address), max_timeout_seconds
        self._transport, self._async_transport = Transport(address), AsyncTransport(address)
        self._known = KnownDeadlines()
        self._resting_until, self._answered_at = 0.0, -math.inf

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def ask(self, call: Call[T]) -> T | None:
        if not self.is_resting:
            with self._failing_open():
                try:
                    return self._transport.send_within(QUICK_SECONDS, call)
                except InvalidInput as refusal:
                    return self._transport.send_within(QUICK_SECONDS, call.for_older_service(refusal))
        return None

    async def ask_async(self, call: Call[T]) -> T | None:
        """A busy event loop can miss an answer. So a late one starts no rest if another has just come."""
        if not self.is_resting:
            with self._failing_open():
                try:
                    answer = await self._send_async(call)
                except NotNow as error:
                    if _was_late(error) and time.monotonic() < self._answered_at + _LATELY_SECONDS:
                        return None
                    raise
                self._answered_at = time.monotonic()
                return answer
        return None

    def grant(self, question: Question) -> TimedRun:
        """A run with the job's deadline, or with a safe timeout if the service gives none."""
        return self._run(question, self.ask(deadline_call(question)))

    async def grant_async(self, question: Question) -> TimedRun:
        return self._run(question, await self.ask_async(deadline_call(question)))

    def report(self, sample: Sample) -> None:
        """At once if possible, since a worker process may exit without running its exit handlers."""
        if not self.ask(report_call([sample])):
            self.reporter.add(sample)

    async def report_async(self, sample: Sample) -> None:
        receipt = None
        try:
            receipt = await self.ask_async(report_call([sample]))
        finally:  # the caller may be cancelled meanwhile
            if not receipt:
                self.reporter.add(sample)

    def close(self) -> None:
        self.reporter.close()
        self._transport.close()

    async def close_async(self) -> None:
        await asyncio.to_thread(self.close)
        await self._async_transport.close()

    async def _send_async(self, call: Call[T]) -> T:
        try:
            return await self._async_transport.send_within(QUICK_SECONDS, call)
        except InvalidInput as refusal:
            return await self._async_transport.send_within(QUICK_SECONDS, call.for_older_service(refusal))

    @contextmanager
    def _failing_open(self) -> Iterator[None]:
        try:
            yield
        except NotNow as error:
            if not self.is_resting:
                logger.warning("Jobs go on without the service for now: %s", error)
            rest_seconds = min(max(REST_SECONDS, error.retry_after_seconds), LONGEST_RETRY_AFTER_SECONDS)
            self._resting_until = time.monotonic() + rest_seconds
        except Exception as error:  # a refusal is about this job alone
            logger.warning("The job goes on, but the service refused a call about it: %s", error)

    def _run(self, question: Question, deadline: Deadline | None) -> TimedRun:
        if deadline:
            self._known.remember(question, deadline.timeout_seconds)
            return TimedRun(deadline.timeout_seconds, deadline, conditions=question.conditions)
        timeout_seconds = self._known.safe_for(question) or self.max_timeout_seconds
        return TimedRun(timeout_seconds, None, conditions=question.conditions)


def _was_late(error: NotNow) -> bool:
    return error.__cause__ is not None and is_timeout(error.__cause__)


def deadline_call(question: Question) -> Call[Deadline]:
    return Call("POST", "/v2/deadlines", Deadline, job_fields(question))


class KnownDeadlines:
    """A harder job never gets a shorter deadline, so one known for a job at least as hard is safe."""

    def __init__(self) -> None:
        self._known: dict[_Kind, deque[tuple[Question, float]]] = {}

    def remember(self, question: Question, timeout_seconds: float) -> None:
        if len(self._known) >= _KINDS_KEPT:
            self._known.clear()
        self._known.setdefault(_kind(question), deque(maxlen=_DEADLINES_KEPT)).appendleft((question, timeout_seconds))

    def safe_for(self, asked: Question) -> float | None:
        for known, timeout_seconds in list(self._known.get(_kind(asked), ())):
            if _is_as_large(known.workload, asked.workload) and _are_as_hard(known.conditions, asked.conditions):
                return timeout_seconds
        return None


def _kind(question: Question) -> _Kind:
    return question.workload.task_type, question.model, question.gpu, question.worker


def _is_as_large(known: Workload, job: Workload) -> bool:
    larger = known.sizes | {"max_new_tokens": output_length(known, math.inf)}
    asked = job.sizes | {"max_new_tokens": output_length(job, math.inf)}
    return all(size <= larger.get(name, 0) for name, size in asked.items())


def _are_as_hard(known: Conditions, asked: Conditions) -> bool:
    loads_model = {False: 0, None: 1, True: 2}
    return (
        _load(known) >= _load(asked)
        and loads_model[known.model_switched] >= loads_model[asked.model_switched]
        and (known.cached_tokens or 0) <= (asked.cached_tokens or 0)
        and max(known.idle_seconds or 0, _SHORT_PAUSE_SECONDS) >= (asked.idle_seconds or 0)
    )


def _load(conditions: Conditions) -> float:
    """An unknown load counts as more than none, since its deadline covers the usual loads, and as less than one."""
    if conditions.in_flight is None and conditions.mean_in_flight is None:
        return 0.5
    return max(conditions.in_flight or 0, conditions.mean_in_flight or 0)
