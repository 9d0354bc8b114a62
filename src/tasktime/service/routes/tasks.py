"""A task's life, from the queue to a verified sample."""

import time
from collections.abc import Callable
from typing import Any, get_args

from litestar import Response, get, post
from litestar.concurrency import sync_to_thread

from tasktime.codec.answers import QueueData, TaskData
from tasktime.codec.tasks import CLAIM_FIELDS, OFFER_FIELDS, ORDER_FIELDS, read_claim, read_offer, read_order
from tasktime.codec.vocabulary import EXECUTION_DTYPE, Field, Fields
from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput, NotFound, Unavailable
from tasktime.scheduling import transitions
from tasktime.scheduling.task import Status
from tasktime.scheduling.uploads import Upload, read_score
from tasktime.service.access import Access
from tasktime.service.front import QUEUE_SUMMARY_PATH
from tasktime.service.replies import AnyRequest, Success
from tasktime.service.requests import PAGE_FIELDS, Page, read_bytes, read_query, runtime_of, with_fields
from tasktime.storage.queue import UNKNOWN_TASK, Transition

_TASK = "/v2/tasks/{task_id:str}"
_REQUEST_ID = {"request_id": Field("text", "A repeat with the same id is harmless, whatever has happened since")}
_SCORE_FIELDS = _REQUEST_ID | {
    "score": Field("text", "Hexadecimal, 0x optional. For an LLM task, the SHA-256 of its result"),
    "execution_dtype": EXECUTION_DTYPE,
}
_FINISH_FIELDS = _SCORE_FIELDS | {"completion_tokens": Field("count", "An LLM task teaches nothing without it")}
_OUTCOME = Field("text", "The verdict on the score", get_args(transitions.Validation))
_STATUS = Field("text", "Only tasks of this status, by priority; else all, newest first", get_args(Status))
_LONG_QUEUE = 1000


@post("/v2/tasks", status_code=200, body=ORDER_FIELDS)
async def create_task(request: AnyRequest) -> Success[TaskData]:
    """Queue a task. Its workload, estimate and priority are frozen now."""
    queue, types = runtime_of(request).queue, runtime_of(request).engine.task_types
    return await with_fields(request, lambda f: TaskData.of(*queue.create(read_order(f, types))), blocking=True)


@post("/v2/tasks/claim", status_code=200, access=Access.WORK, body=CLAIM_FIELDS)
async def claim_task(request: AnyRequest) -> Success[TaskData | None]:
    """Start the best queued task that fits this worker, or give null."""

    def claim(fields: Fields) -> TaskData | None:
        task, now = runtime_of(request).queue.claim(read_claim(fields, runtime_of(request).engine.task_types))
        return TaskData.of(task, now) if task else None

    return await with_fields(request, claim, blocking=True)


@post(_TASK + "/start", status_code=200, access=Access.WORK, body=OFFER_FIELDS)
async def start_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """Start this task on this worker, and set its deadline for that GPU."""
    queue, known = runtime_of(request).queue, checks.name("task_id", task_id)
    return await with_fields(
        request, lambda fields: TaskData.of(*queue.start(known, read_offer(fields))), blocking=True
    )


@post(_TASK + "/score", status_code=200, access=Access.WORK, body=_SCORE_FIELDS)
async def score_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """Stop the clock."""
    settings = runtime_of(request).engine.settings

    def prepare(fields: Fields) -> Transition:
        score, dtype = read_score(fields.get("score")), _dtype(fields)
        return lambda task, now: transitions.score(task, now, settings, score, dtype)

    return await _advance(request, task_id, prepare)


@post(_TASK + "/validate", status_code=200, body=_REQUEST_ID | {"outcome": _OUTCOME})
async def validate_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """Say whether the score is right."""
    settings = runtime_of(request).engine.settings

    def prepare(fields: Fields) -> Transition:
        outcome = _choice("outcome", fields.get("outcome"), _OUTCOME)
        return lambda task, now: transitions.validate(task, now, settings, outcome)

    return await _advance(request, task_id, prepare)


@post(_TASK + "/result", status_code=200, access=Access.WORK, raw_body=("application/octet-stream",))
async def upload_result(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """Upload the result's bytes. They are hashed, their token count is read, and they are dropped."""
    queue, content = runtime_of(request).queue, await read_bytes(request)

    def upload() -> TaskData:
        result = Upload.of(content)
        return TaskData.of(
            *queue.advance(checks.name("task_id", task_id), lambda t, now: transitions.upload(t, now, result))
        )

    return Success(data=await sync_to_thread(upload))


@post(_TASK + "/finish", status_code=200, body=_FINISH_FIELDS)
async def finish_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """Score, validation and result in one call, for a fleet that trusts its workers."""

    def prepare(fields: Fields) -> Transition:
        score, tokens, dtype = fields.get("score"), fields.get("completion_tokens"), _dtype(fields)
        score = None if score is None else read_score(score)
        tokens = None if tokens is None else checks.count("completion_tokens", tokens)
        return lambda task, now: transitions.finish(task, now, score, dtype, tokens)

    return await _advance(request, task_id, prepare)


@post(_TASK + "/fail", status_code=200, access=Access.WORK, raw_body=())
async def fail_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """End a started task as failed. Any body is ignored, since error text may quote a prompt."""
    queue, known = runtime_of(request).queue, checks.name("task_id", task_id)
    return Success(data=TaskData.of(*await sync_to_thread(queue.advance, known, transitions.fail)))


@post(_TASK + "/cancel", status_code=200, raw_body=())
async def cancel_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """Abort a task that has not ended."""
    queue, known = runtime_of(request).queue, checks.name("task_id", task_id)
    return Success(data=TaskData.of(*await sync_to_thread(queue.advance, known, transitions.cancel)))


@get(_TASK, access=Access.READ, sync_to_thread=True)
def get_task(request: AnyRequest, task_id: str) -> Success[TaskData]:
    """One task. While it runs, `remaining_seconds` is its expected time to go."""
    with runtime_of(request).queue.reading() as (rows, now):
        if task := rows.get(checks.name("task_id", task_id)):
            return Success(data=TaskData.of(task, now))
    raise NotFound(UNKNOWN_TASK)


@get("/v2/tasks", access=Access.READ, query=PAGE_FIELDS | {"status": _STATUS}, sync_to_thread=True)
def list_tasks(request: AnyRequest) -> Response[Success[list[TaskData]]]:
    """With `status=queued`, the queue in the order in which it will run."""
    query = read_query(request.scope["query_string"])
    page, status = Page.of(query), _choice("status", query["status"], _STATUS) if "status" in query else None
    with runtime_of(request).queue.reading() as (rows, now):
        tasks = [TaskData.of(task, now) for task in rows.page(status, *page)]
        return page.reply(tasks, rows.count(status), **({"status": status} if status else {}))


@get(QUEUE_SUMMARY_PATH, access=Access.PUBLIC, sync_to_thread=True)
def queue_summary(request: AnyRequest) -> Success[QueueData]:
    """The priorities in the queue, so that a caller can choose a fee. `as_of` shows how fresh they are."""
    last: QueueData | None = request.app.state.get("queue_summary")
    # Finding the median reads the whole queue, and anyone may ask.
    if last and last.queued_task_count >= _LONG_QUEUE and last.as_of == int(time.time()):
        return Success(data=last)
    try:
        with runtime_of(request).queue.reading() as (rows, _):
            count, priorities = rows.queued_priorities()
    except Unavailable:
        if last:
            return Success(data=last)
        raise
    summary = QueueData(int(time.time()), count, *(str(priority // 10**9) for priority in priorities))
    request.app.state.queue_summary = summary
    return Success(data=summary)


async def _advance(request: AnyRequest, task_id: str, prepare: Callable[[Fields], Transition]) -> Success[TaskData]:
    queue, known = runtime_of(request).queue, checks.name("task_id", task_id)

    def advance(fields: Fields) -> TaskData:
        transition, request_id = prepare(fields), checks.optional_name("request_id", fields.get("request_id"))
        done = queue.advance(known, lambda task, now: transitions.once(task, request_id, lambda: transition(task, now)))
        return TaskData.of(*done)

    return await with_fields(request, advance, blocking=True)


def _dtype(fields: Fields) -> str | None:
    given = checks.optional_name("execution_dtype", fields.get("execution_dtype"))
    return given and checks.name("execution_dtype", given.strip().lower())


def _choice(name: str, value: object, field: Field) -> Any:
    if value not in field.choices:
        raise InvalidInput(name, f"must be one of {', '.join(field.choices)}")
    return value


ROUTES = [
    create_task,
    claim_task,
    start_task,
    score_task,
    validate_task,
    upload_result,
    finish_task,
    fail_task,
    cancel_task,
    get_task,
    list_tasks,
    queue_summary,
]
