"""Samples in; estimates, quotes, deadlines, records and workers out."""

from litestar import Response, get, post
from litestar.concurrency import sync_to_thread
from msgspec.structs import replace

from tasktime.codec.answers import QuoteData, Receipt, RecordData, TaskTypeData
from tasktime.codec.flat import read_question, read_sample, require_gpu
from tasktime.codec.vocabulary import FEE, JOB_FIELDS, REPORT_FIELDS, WORKER, Field, Fields
from tasktime.domain import checks
from tasktime.domain.answers import Deadline, Estimate, WorkerSummary
from tasktime.domain.errors import InvalidInput
from tasktime.domain.order import Order
from tasktime.domain.sample import Sample
from tasktime.domain.workload import with_output
from tasktime.queue.runs import priced
from tasktime.service.access import Access
from tasktime.service.replies import AnyRequest, Success
from tasktime.service.requests import (
    MOST_VALUES,
    PAGE_FIELDS,
    Page,
    known_fields,
    parse_json,
    read_bytes,
    read_query,
    runtime_of,
    with_fields,
)
from tasktime.service.runtime import Runtime

_QUESTION = JOB_FIELDS | {"worker": WORKER, "fee": Field("json", "Used by quotes only")}
"""One body serves all three questions."""


@post("/v2/samples", status_code=200, access=Access.REPORT, body=REPORT_FIELDS, or_array=True)
async def add_samples(request: AnyRequest) -> Success[Receipt]:
    """Report one finished task or an array of them, all or nothing. The reply comes after the commit."""
    runtime, body = runtime_of(request), await read_bytes(request)
    most_values = max(MOST_VALUES, len(REPORT_FIELDS) * runtime.options.max_batch_samples)
    return Success(
        data=await sync_to_thread(lambda: runtime.add_samples(_samples(parse_json(body, most_values), runtime)))
    )


@post("/v2/estimates", status_code=200, access=Access.READ, body=_QUESTION)
async def estimate(request: AnyRequest) -> Success[Estimate]:
    """How long a job takes on one GPU, or on the mean GPU with at least `min_vram`. A `worker` has its own speed."""
    engine = runtime_of(request).engine
    return await with_fields(request, lambda f: engine.estimate(read_question(f, engine.task_types)), blocking=False)


@post("/v2/quotes", status_code=200, access=Access.READ, body=_QUESTION | {"fee": FEE})
async def quote(request: AnyRequest) -> Success[QuoteData]:
    """The queue priority that a fee buys for a job, and when the job would start and finish in today's queue."""
    runtime = runtime_of(request)

    def answer(fields: Fields) -> QuoteData:
        question = read_question(fields, runtime.engine.task_types)
        fee = None if fields.get("fee") is None else checks.fee(fields["fee"])
        quote = runtime.engine.quote(question, fee or 0)
        model, planned = question.model, with_output(question.workload, None)
        order = Order(task_id="", model=model, workload=planned, fee=fee, gpu=question.gpu, min_vram=question.min_vram)
        if runtime.database_up:  # the rest of a quote outlasts the database
            quote = replace(quote, **runtime.planner.if_queued_now(priced(runtime.engine, order))._asdict())
        return QuoteData.of(quote)

    return await with_fields(request, answer, blocking=True)


@post("/v2/deadlines", status_code=200, access=Access.READ, body=_QUESTION)
async def deadline(request: AnyRequest) -> Success[Deadline]:
    """How long to wait for a job on one GPU."""
    engine = runtime_of(request).engine

    def answer(fields: Fields) -> Deadline:
        require_gpu(fields)
        return engine.deadline(read_question(fields, engine.task_types))

    return await with_fields(request, answer, blocking=False)


@get("/v2/task-types", access=Access.READ)
async def list_task_types(request: AnyRequest) -> Success[list[TaskTypeData]]:
    """Each task type's sizes and terms, built in or defined in the settings."""
    return Success(data=[TaskTypeData.of(definition) for definition in runtime_of(request).engine.task_types])


@get("/v2/records", access=Access.READ, query=PAGE_FIELDS, sync_to_thread=True)
def list_records(request: AnyRequest) -> Response[Success[list[RecordData]]]:
    """What was learned, oldest record first."""
    engine, page = runtime_of(request).engine, Page.of(read_query(request.scope["query_string"]))
    numbers = range(len(engine.catalog))
    return page.reply([RecordData.of(engine.record(number)) for number in numbers[page.span]], len(numbers))


@get("/v2/workers", access=Access.READ, query=PAGE_FIELDS, sync_to_thread=True)
def list_workers(request: AnyRequest) -> Response[Success[list[WorkerSummary]]]:
    """Each named worker's verdict and the evidence for it."""
    engine, page = runtime_of(request).engine, Page.of(read_query(request.scope["query_string"]))
    names = list(engine.workers)
    return page.reply([engine.worker(name) for name in names[page.span]], len(names))


def _samples(body: object, runtime: Runtime) -> list[Sample]:
    limit, task_types = runtime.options.max_batch_samples, runtime.engine.task_types
    batch = body if isinstance(body, list) else [body]
    if len(batch) > limit:
        raise InvalidInput("body", f"must hold at most max_batch_samples ({limit:,}) samples; send several batches")
    samples = []
    for index, fields in enumerate(batch):
        try:
            if sample := read_sample(known_fields(fields, task_types, REPORT_FIELDS), task_types):
                samples.append(sample)
        except InvalidInput as error:
            where = f" (at index {index}; nothing was stored)" if batch is body else ""
            raise InvalidInput(error.field_name, error.message + where) from None
    return samples


ROUTES = [add_samples, estimate, quote, deadline, list_task_types, list_records, list_workers]
