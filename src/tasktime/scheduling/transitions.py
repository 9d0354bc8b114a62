"""The state machine.

    queued → started → score_ready → validated → succeeded

Image and video tasks, and duplicates, need no upload and go from `score_ready` to `succeeded`. Any open task
may be `aborted`; a started one may have `failed`; a scored one may be `invalidated`.

Each transition returns a `Step`. One that the status forbids raises `Conflict`, and one that repeats the last
call returns the task as it is.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tasktime.domain.answers import Quote
from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import Conflict, InvalidInput
from tasktime.domain.identity import as_executed
from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload, with_output
from tasktime.scheduling.task import TERMINAL, Moment, Offer, Order, Run, Status, TaskState
from tasktime.scheduling.uploads import Upload
from tasktime.settings import Settings

Validation = Literal["valid", "duplicate", "invalid"]
SOURCE = "tasks"
NEGLIGIBLE_DOWNTIME = 0.02

_TIMEOUT_REASONS: dict[Status, str] = {
    "queued": "queue_timeout",
    "started": "execution_timeout",
    "score_ready": "validation_timeout",
    "validated": "upload_timeout",
}


class Step(Struct, frozen=True):
    """The task after a transition, and what it teaches. The two must be stored together."""

    task: TaskState
    sample: Sample | None = None


def create(order: Order, quote: Quote, now: Moment, settings: Settings) -> TaskState:
    return TaskState(
        order=order,
        status="queued",
        created_at=now.wall,
        estimated_seconds=quote.estimated_seconds,
        vram_weight=quote.vram_weight,
        priority=quote.priority,
        due=now.uptime + settings.queue_timeout_seconds,
    )


def switches_model(order: Order, offer: Offer, previous: frozenset[str] | None, policy: str) -> bool | None:
    """`previous` holds the models of the worker's last task, and stands in where it names none. `None` is unknown."""
    loaded = previous if offer.loaded_models is None else offer.loaded_models
    if offer.model_switched is not None or loaded is None:
        return offer.model_switched
    return order.models() != loaded if policy == "relay" else not order.models() <= loaded


def once(task: TaskState, request_id: str | None, transition: Callable[[], Step]) -> Step:
    """Make a call with an id safe to repeat even after others have moved the task on."""
    if request_id in task.request_ids:
        return Step(task)
    step = transition()
    if request_id is None or step.task is task:
        return step
    return Step(replace(step.task, request_ids=(*task.request_ids, request_id)), step.sample)


def start(task: TaskState, run: Run) -> Step:
    call = f"start {run.gpu!r} {run.worker}"
    if _repeats(task, call, "queued"):
        return Step(task)
    if not task.order.fits(run.gpu):
        raise Conflict(f"the task needs {task.order.gpu or f'{task.order.min_vram} GB of VRAM'}, not {run.gpu}")
    return Step(_moved(task, call, "started", run.started, due=run.timeout_seconds, run=run))


def score(task: TaskState, now: Moment, settings: Settings, score: str, execution_dtype: str | None) -> Step:
    call = f"score {score} {execution_dtype}"
    if _repeats(task, call, "started"):
        return Step(task)
    due = settings.validation_timeout_seconds
    return Step(_moved(task, call, "score_ready", now, due, score=score, execution_dtype=execution_dtype, scored=now))


def validate(task: TaskState, now: Moment, settings: Settings, outcome: Validation) -> Step:
    call = f"validate {outcome}"
    if _repeats(task, call, "score_ready"):
        return Step(task)
    if outcome == "invalid":
        return Step(_moved(task, call, "invalidated", now))
    if not _needs_result(task):
        return _sampled(_moved(task, call, "succeeded", now), None)
    if outcome == "duplicate":
        return Step(_moved(task, call, "succeeded", now, awaits_tokens=True))
    return Step(_moved(task, call, "validated", now, settings.upload_timeout_seconds))


def upload(task: TaskState, now: Moment, result: Upload) -> Step:
    call = f"upload {result.sha256}"
    needless = task.status == "succeeded" and not _needs_result(task)
    if needless or _repeats(task, call, "validated"):
        return Step(task)
    if result.sha256 != task.score:
        raise InvalidInput("result", f"its SHA-256 is {result.sha256}, but the validated score is {task.score}")
    tokens = result.completion_tokens
    return _sampled(_moved(task, call, "succeeded", now, completion_tokens=tokens), tokens)


def finish(task: TaskState, now: Moment, score: str | None, execution_dtype: str | None, tokens: int | None) -> Step:
    """Score, validation and result at once, from a caller that trusts the worker."""
    call = f"finish {score} {execution_dtype} {tokens}"
    if _repeats(task, call, "started"):
        return Step(task)
    done = {"score": score, "execution_dtype": execution_dtype, "scored": now, "completion_tokens": tokens}
    return _sampled(_moved(task, call, "succeeded", now, None, **done), tokens)


def share_tokens(duplicate: TaskState, tokens: int) -> Step:
    """Give a duplicate the output length of its group's verified result."""
    if not duplicate.awaits_tokens:
        return Step(duplicate)
    return _sampled(replace(duplicate, awaits_tokens=False, version=duplicate.version + 1), tokens)


def fail(task: TaskState, now: Moment) -> Step:
    return Step(task if _repeats(task, "fail", "started") else _moved(task, "fail", "failed", now))


def cancel(task: TaskState, now: Moment) -> Step:
    if _repeats(task, "cancel", *_TIMEOUT_REASONS):
        return Step(task)
    return Step(_moved(task, "cancel", "aborted", now, reason="cancelled"))


def expire(task: TaskState, now: Moment) -> Step:
    """Apply the task's deadline if it has passed. Run this before every other transition."""
    if task.due is None or now.uptime <= task.due:
        return Step(task)
    run = task.run if task.status == "started" else None
    if run and now.uptime <= (limit := run.started.uptime + run.limit_seconds):
        return Step(replace(task, overran=True, due=limit, version=task.version + 1))
    reason = _TIMEOUT_REASONS[task.status]
    aborted = _moved(task, "expire", "aborted", now, reason=reason, overran=task.overran or bool(run))
    if run is None or _interrupted(run, now):
        return Step(aborted)
    return Step(
        aborted, _sample(task, run, run.limit_seconds, now, None, timed_out=True) if run.limit_seconds else None
    )


def _needs_result(task: TaskState) -> bool:
    return isinstance(task.order.workload, LlmWorkload)


def _interrupted(run: Run, end: Moment) -> bool:
    """A worker cannot report while the service is down. A stall too brief to show in the duration is let pass."""
    return abs(end.downtime - run.started.downtime) > NEGLIGIBLE_DOWNTIME * (end.wall - run.started.wall)


def _repeats(task: TaskState, call: str, *allowed: Status) -> bool:
    if task.last_call == call:
        return True
    if task.status not in allowed:
        status = f"{task.status} ({task.reason})" if task.reason else task.status
        raise Conflict(f"the task is {status}; to {call.split()[0]} it, it must be {' or '.join(allowed)}")
    return False


def _moved(
    task: TaskState, call: str, status: Status, now: Moment, due: float | None = None, **changes: Any
) -> TaskState:
    return replace(
        task,
        status=status,
        last_call=call,
        version=task.version + 1,
        due=None if due is None else now.uptime + due,
        ended_at=now.wall if status in TERMINAL else None,
        **changes,
    )


def _sampled(task: TaskState, tokens: int | None) -> Step:
    run, scored, seconds = task.run, task.scored, task.duration_seconds
    assert run and scored and seconds is not None
    if (tokens is None and _needs_result(task)) or _interrupted(run, scored) or seconds <= 0:
        return Step(task)
    return Step(replace(task, sampled=True), _sample(task, run, seconds, scored, tokens, timed_out=False))


def _sample(task: TaskState, run: Run, seconds: float, at: Moment, tokens: int | None, *, timed_out: bool) -> Sample:
    return Sample(
        model=as_executed(task.order.model, task.execution_dtype),
        workload=with_output(task.order.workload, tokens),
        gpu=run.gpu,
        duration_seconds=seconds,
        timed_out=timed_out,
        conditions=Conditions(model_switched=run.model_switched),
        worker=run.worker,
        min_vram=task.order.min_vram or 0,
        finished_at=round(at.wall, 6),
        source=SOURCE,
    )
