"""The wrapper around a user's inference call. Whatever happens to the service, it never breaks the job."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

from tasktime.client.fail_open import REST_SECONDS, FailOpenClient
from tasktime.client.stopwatch import Stopwatch, TimedRun, is_timeout
from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, checked_model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import Workload

logger = logging.getLogger("tasktime.client")


@contextmanager
def timed_block(
    service: FailOpenClient,
    model: Model,
    workload: Workload,
    gpu: Gpu,
    worker: str | None,
    conditions: Conditions | None,
) -> Iterator[TimedRun]:
    stopwatch = _started(model, workload, gpu, worker, conditions)
    if stopwatch is None:
        yield TimedRun(service.max_timeout_seconds, None)
        return
    try:
        run = service.grant(stopwatch.question)
        stopwatch.told(run)
        try:
            yield run
        except BaseException as error:
            if is_timeout(error) and (sample := _sample_of(stopwatch, timed_out=True)):
                service.report(sample)
            raise
        if sample := _sample_of(stopwatch, timed_out=False):
            service.report(sample)
    finally:
        stopwatch.stop()


@asynccontextmanager
async def timed_async_block(
    service: FailOpenClient,
    model: Model,
    workload: Workload,
    gpu: Gpu,
    worker: str | None,
    conditions: Conditions | None,
    enforce: bool,
) -> AsyncIterator[TimedRun]:
    stopwatch = _started(model, workload, gpu, worker, conditions)
    if stopwatch is None:
        async with asyncio.timeout(service.max_timeout_seconds if enforce else None):
            yield TimedRun(service.max_timeout_seconds, None)
        return
    try:
        run = await service.grant_async(stopwatch.question)
        stopwatch.told(run)
        try:
            async with _moving_deadline(service, stopwatch, run) if enforce else nullcontext():
                yield run
        except BaseException as error:
            if is_timeout(error) and (sample := _sample_of(stopwatch, timed_out=True)):
                await service.report_async(sample)
            raise
        if sample := _sample_of(stopwatch, timed_out=False):
            await service.report_async(sample)
    finally:
        stopwatch.stop()


def _sample_of(stopwatch: Stopwatch, *, timed_out: bool) -> Sample | None:
    """The run's sample, or a warning."""
    try:
        return stopwatch.sample(timed_out=timed_out)
    except InvalidInput as error:
        logger.warning("The job's timing was not reported: %s", error)
        return None


@asynccontextmanager
async def _moving_deadline(service: FailOpenClient, stopwatch: Stopwatch, run: TimedRun) -> AsyncIterator[None]:
    """Cancel the block once its time is up and the load that it has met earns it no more."""

    async def watch(limit: asyncio.Timeout) -> None:
        while (left := run.timeout_seconds - stopwatch.seconds) > 0:
            await asyncio.sleep(left)
            stopwatch.catch_up()
            fresh = await service.grant_async(stopwatch.question)
            if fresh.deadline is None:  # the fallback may be hours, and the service may be back in seconds
                fresh.timeout_seconds = min(fresh.timeout_seconds, stopwatch.seconds + REST_SECONDS)
            if fresh.timeout_seconds > run.timeout_seconds:
                stopwatch.extend(fresh)
        limit.reschedule(asyncio.get_running_loop().time())

    async with asyncio.timeout(None) as limit:
        watcher = asyncio.create_task(watch(limit))
        try:
            yield
        finally:
            watcher.cancel()


def _started(
    model: Model, workload: Workload, gpu: Gpu, worker: str | None, conditions: Conditions | None
) -> Stopwatch | None:
    try:
        question = Question(checked_model(model), workload, gpu, None, worker, conditions or UNKNOWN)
        return Stopwatch(question, question.worker)
    except InvalidInput as error:
        logger.warning("The job goes on, but is not timed: %s", error)
        return None
