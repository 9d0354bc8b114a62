"""The wrapper around a user's inference call. Whatever happens to the service, it never breaks the job."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

from tasktime.client.fail_open import REST_SECONDS, FailOpenClient
from tasktime.client.silence import Silence
from tasktime.client.stopwatch import Stopwatch, TimedRun, is_timeout
from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, checked_model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import Workload

_CATCH_UP_SECONDS = 0.1
"""After an event loop was held up, output that arrived meanwhile gets this long to be read."""
_UNKNOWN = "The service did not say what is usual"

logger = logging.getLogger("tasktime.client")


@contextmanager
def timed_block(
    service: FailOpenClient,
    model: Model,
    workload: Workload,
    gpu: Gpu,
    worker: str | None,
    conditions: Conditions | None,
    stream: bool,
) -> Iterator[TimedRun]:
    stopwatch = _started(model, workload, gpu, worker, conditions)
    if stopwatch is None:
        yield TimedRun(service.max_timeout_seconds, None)
        return
    try:
        run = service.grant(stopwatch.question)
        stopwatch.told(run)
        if stream:
            stopwatch.follow_stream(service.max_timeout_seconds)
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
    stream: bool,
) -> AsyncIterator[TimedRun]:
    stopwatch = _started(model, workload, gpu, worker, conditions)
    if stopwatch is None:
        async with asyncio.timeout(service.max_timeout_seconds if enforce else None):
            yield TimedRun(service.max_timeout_seconds, None)
        return
    try:
        run = await service.grant_async(stopwatch.question)
        stopwatch.told(run)
        if stream:
            stopwatch.follow_stream(service.max_timeout_seconds)
        try:
            async with _enforced(service, stopwatch) if enforce else nullcontext():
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
async def _enforced(service: FailOpenClient, stopwatch: Stopwatch) -> AsyncIterator[None]:
    """Cancel the block once it is overdue, and say why."""

    async def watch() -> str:
        silence = stopwatch.silence
        reason = await (_until_silent(stopwatch, silence) if silence else _until_late(service, stopwatch))
        limit.reschedule(asyncio.get_running_loop().time())
        return reason

    try:
        async with asyncio.timeout(None) as limit:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError as error:
        if limit.expired():
            deadline = stopwatch.run.deadline
            error.args = (f"{watcher.result()}. {_usual(deadline.predicted_seconds) if deadline else _UNKNOWN}.",)
        raise


def _usual(seconds: float) -> str:
    return f"Such a call usually takes {seconds:{'.1f' if seconds >= 1 else '.2g'}} s in all"


async def _until_late(service: FailOpenClient, stopwatch: Stopwatch) -> str:
    """Until the time is up and the load that the call has met earns it no more."""
    run = stopwatch.run
    while (left := run.timeout_seconds - stopwatch.seconds) > 0:
        await asyncio.sleep(left)
        stopwatch.catch_up()
        fresh = await service.grant_async(stopwatch.question)
        if fresh.deadline is None:  # the fallback may be hours, and the service may be back in seconds
            fresh.timeout_seconds = min(fresh.timeout_seconds, stopwatch.seconds + REST_SECONDS)
        if fresh.timeout_seconds > run.timeout_seconds:
            stopwatch.extend(fresh)
    return f"The call outlasted its deadline of {run.timeout_seconds:.0f} s"


async def _until_silent(stopwatch: Stopwatch, silence: Silence) -> str:
    """No output wakes this. A first one may bring the end nearer, but never to within the limit on a stall."""
    while (left := stopwatch.seconds_left(silence)) > 0:
        await asyncio.sleep(min(left, silence.limits.stall_timeout_seconds or left))
        if stopwatch.seconds_left(silence) <= 0:
            await asyncio.sleep(_CATCH_UP_SECONDS)
    return silence.reason(stopwatch.seconds)


def _started(
    model: Model, workload: Workload, gpu: Gpu, worker: str | None, conditions: Conditions | None
) -> Stopwatch | None:
    try:
        question = Question(checked_model(model), workload, gpu, None, worker, conditions or UNKNOWN)
        return Stopwatch(question, question.worker)
    except InvalidInput as error:
        logger.warning("The job goes on, but is not timed: %s", error)
        return None
