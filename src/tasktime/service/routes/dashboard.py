"""The dashboard: pages rendered on the server, with no script."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

from litestar import MediaType, Response, get, post
from litestar.exceptions import HTTPException
from litestar.response import Redirect

from tasktime.codec.flat import read_model, read_question, require_gpu
from tasktime.codec.vocabulary import JOB_FIELDS, Field
from tasktime.domain.errors import InvalidInput, NotFound, Unavailable
from tasktime.domain.workload import Workload
from tasktime.estimation import views
from tasktime.presentation.rendering import render
from tasktime.service.access import COOKIE, Access, cookie_for
from tasktime.service.replies import AnyRequest, on_error
from tasktime.service.requests import Page, read_query, runtime_of, typed_query
from tasktime.storage.task_rows import TaskFilter

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_ROWS = 100
_SIZE = Field("size", "")
_SIGN_IN_BYTES = 8192


def _page(request: AnyRequest, template: str, status: int = 200, /, **values: Any) -> Response[str]:
    signed_in = runtime_of(request).tokens.are_set and status != 401
    html = render(
        f"{template}.html",
        section=template,
        signed_in=signed_in,
        task_types=runtime_of(request).engine.task_types,
        **values,
    )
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
    access=Access.PAGE,
    page=True,
    sync_to_thread=True,
    exception_handlers={Exception: _on_error, HTTPException: _on_error},
)


@_view("/")
def fleet(request: AnyRequest) -> Response[str]:
    engine, query = runtime_of(request).engine, _query(request)
    numbers, page = views.search(engine, query.get("q", ""), query.get("order", "")), Page.of(query)
    return _page(
        request,
        "fleet" if len(engine.catalog) else "empty",
        records=[engine.record(number) for number in numbers[page.span]],
        query=query,
        settings=engine.settings,
        address=request.headers.get("host", "127.0.0.1:8765"),
        **_paging(query, page, len(numbers)),
    )


@_view("/record")
def record(request: AnyRequest) -> Response[str]:
    engine, fields = runtime_of(request).engine, typed_query(_query(request), JOB_FIELDS)
    key = engine.task_types[fields.get("task_type")].name, require_gpu(fields), read_model(fields)
    if (found := engine.catalog.by_key.get(key)) is None:
        raise NotFound("There is no such record. Its samples may have been forgotten.")
    summary, history = engine.record(found.number), engine.history(found.number)
    return _page(request, "record", record=summary, history=history, settings=engine.settings)


@_view("/workers")
def workers(request: AnyRequest) -> Response[str]:
    runtime, query = runtime_of(request), _query(request)
    engine, page, found = runtime.engine, Page.of(query), []
    for name in list(engine.workers):
        runtime.pacing.give_way()
        found.append(engine.worker(name))
    found.sort(key=lambda worker: (worker.verdict == "normal", worker.name))
    return _page(request, "workers", workers=found[page.span], **_paging(query, page, len(found)))


@_view("/queue")
def queue(request: AnyRequest) -> Response[str]:
    query = _query(request)
    page = Page.of(query)
    with runtime_of(request).queue.reading() as (rows, _, now, _):
        return _page(
            request,
            "queue",
            now=now.wall,
            running=runtime_of(request).shown(rows.page(TaskFilter("started"), 0, _ROWS), now),
            running_count=rows.count(TaskFilter("started")),
            queued=runtime_of(request).shown(rows.page(TaskFilter("queued"), *page), now),
            outcomes=rows.outcomes(),
            **_paging(query, page, rows.count(TaskFilter("queued"))),
        )


@_view("/calculator")
def calculator(request: AnyRequest) -> Response[str]:
    engine, query = runtime_of(request).engine, _query(request)
    definition = engine.task_types[query.get("task_type", "llm")]
    outlooks, problem = None, None
    if "model" in query:
        try:
            known = JOB_FIELDS | dict.fromkeys(definition.extra_sizes, _SIZE)
            fields = typed_query({**query, "task_type": definition.name}, known)
            outlooks = views.on_each_gpu(engine, read_question(fields, engine.task_types))[:_ROWS]
        except InvalidInput as error:
            problem = error
    models = views.model_names(engine, definition.name)[:1000]
    values = {
        "definition": definition,
        "usual": Workload.of(definition.name).sizes,
        "query": query,
        "models": models,
        "outlooks": outlooks,
        "problem": problem,
    }
    return _page(request, "calculator", 400 if problem else 200, **values)


@post("/sign-in", access=Access.PUBLIC, page=True, request_max_body_size=_SIGN_IN_BYTES)
async def sign_in(request: AnyRequest) -> Response[Any]:
    token = read_query(await request.body()).get("token", "").strip()
    if runtime_of(request).tokens.name_of(token) not in Access.PAGE.value:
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
