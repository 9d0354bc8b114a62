"""The dashboard: pages rendered on the server, with no script."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

from litestar import MediaType, Response, get, post
from litestar.exceptions import HTTPException
from litestar.response import Redirect

from tasktime.domain.errors import InvalidInput, NotFound, Unavailable
from tasktime.domain.task_types import TASK_TYPES, task_type_named
from tasktime.estimation.log_estimator import RECORD_ORDERS, RecordOrder
from tasktime.pages.rendering import render
from tasktime.service.access import COOKIE, Access, cookie_for, token_named
from tasktime.service.replies import AnyRequest, on_error
from tasktime.service.requests import Page, read_query, runtime_of, typed_query
from tasktime.vocabulary import JOB_FIELDS, read_job, read_model, require_gpu
from tasktime.wire import TaskData

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_ROWS = 100
_SIGN_IN_BYTES = 8192


def _page(request: AnyRequest, template: str, status: int = 200, /, **values: Any) -> Response[str]:
    signed_in = bool(runtime_of(request).options.token) and status != 401
    html = render(f"{template}.html", section=template, signed_in=signed_in, **values)
    return Response(html, status_code=status, headers=_HEADERS, media_type=MediaType.HTML)


def _on_error(request: AnyRequest, error: Exception) -> Response[Any]:
    plain = on_error(request, error)
    if plain.status_code == 401:
        return _page(request, "sign_in", 401)
    if isinstance(error, InvalidInput | NotFound | Unavailable):
        return _page(request, "problem", plain.status_code or 500, problem=str(error))
    return plain


_view = partial(
    get,
    access=Access.READ,
    page=True,
    sync_to_thread=True,
    exception_handlers={Exception: _on_error, HTTPException: _on_error},
)


@_view("/")
def fleet(request: AnyRequest) -> Response[str]:
    estimator, query = runtime_of(request).estimator, _query(request)
    order: RecordOrder = next((name for name in RECORD_ORDERS if name == query.get("order")), "name")
    numbers, page = estimator.search(query.get("q", ""), order), Page.of(query)
    return _page(
        request,
        "fleet" if estimator.record_count else "empty",
        records=[estimator.record(number) for number in numbers[page.span]],
        query=query,
        settings=estimator.settings,
        address=request.headers.get("host", "127.0.0.1:8765"),
        **_paging(query, page, len(numbers)),
    )


@_view("/record")
def record(request: AnyRequest) -> Response[str]:
    estimator, fields = runtime_of(request).estimator, typed_query(_query(request), JOB_FIELDS)
    number = estimator.find(task_type_named(fields.get("task_type")).name, require_gpu(fields), read_model(fields))
    if number is None:
        raise NotFound("There is no such record. Its samples may have been forgotten.")
    summary, history = estimator.record(number), estimator.history(number)
    return _page(request, "record", record=summary, history=history, settings=estimator.settings)


@_view("/workers")
def workers(request: AnyRequest) -> Response[str]:
    runtime, query = runtime_of(request), _query(request)
    estimator, page, found = runtime.estimator, Page.of(query), []
    for name in estimator.worker_names():
        runtime.traffic.give_way()
        found.append(estimator.worker(name))
    found.sort(key=lambda worker: (worker.verdict == "normal", worker.name))
    return _page(request, "workers", workers=found[page.span], **_paging(query, page, len(found)))


@_view("/queue")
def queue(request: AnyRequest) -> Response[str]:
    query = _query(request)
    page = Page.of(query)
    with runtime_of(request).queue.reading() as (rows, now):
        return _page(
            request,
            "queue",
            now=now.wall,
            running=[TaskData.of(task, now) for task in rows.page("started", 0, _ROWS)],
            running_count=rows.count("started"),
            queued=[TaskData.of(task, now) for task in rows.page("queued", *page)],
            outcomes=rows.outcomes(),
            **_paging(query, page, rows.count("queued")),
        )


@_view("/calculator")
def calculator(request: AnyRequest) -> Response[str]:
    estimator, query = runtime_of(request).estimator, _query(request)
    kind = task_type_named(query.get("task_type", next(iter(TASK_TYPES))))
    outlooks, problem = None, None
    if "model" in query:
        try:
            fields = typed_query({**query, "task_type": kind.name}, JOB_FIELDS)
            outlooks = estimator.on_each_gpu(*read_job(fields), gpu=None, min_vram=fields.get("min_vram"))[:_ROWS]
        except InvalidInput as error:
            problem = error
    models = estimator.model_names(kind.name)[:1000]
    values = {"kind": kind, "query": query, "models": models, "outlooks": outlooks, "problem": problem}
    return _page(request, "calculator", 400 if problem else 200, **values)


@post("/sign-in", access=Access.PUBLIC, page=True, request_max_body_size=_SIGN_IN_BYTES)
async def sign_in(request: AnyRequest) -> Response[Any]:
    token = read_query(await request.body()).get("token", "").strip()
    if token_named(token, runtime_of(request).options) not in (Access.FULL, Access.READ):
        return _page(request, "sign_in", 401, refused=True)
    response = Redirect("./", status_code=303)
    secure = request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(COOKIE, cookie_for(token), httponly=True, samesite="strict", secure=secure)
    return response


@post("/sign-out", access=Access.PUBLIC, page=True)
async def sign_out() -> Response[Any]:
    response = Redirect("./", status_code=303)
    response.delete_cookie(COOKIE)
    return response


def _query(request: AnyRequest) -> dict[str, str]:
    return read_query(request.scope["query_string"])


def _paging(query: Mapping[str, str], page: Page, total: int) -> dict[str, Any]:
    def link(offset: int) -> str:
        return "?" + urlencode({**query, "offset": max(offset, 0)})

    return {
        "total": total,
        "first": page.offset + 1,
        "last": min(page.span.stop, total),
        "previous": link(page.offset - page.limit) if page.offset else None,
        "next": link(page.span.stop) if page.span.stop < total else None,
    }


ROUTES = [fleet, record, workers, queue, calculator, sign_in, sign_out]
