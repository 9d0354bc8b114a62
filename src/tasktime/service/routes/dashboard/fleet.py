"""The list of records, and each record's page."""

from pathlib import Path

from litestar import Response

from tasktime.codec.flat import read_model, require_gpu
from tasktime.codec.vocabulary import JOB_FIELDS
from tasktime.domain.errors import NotFound
from tasktime.presentation import records
from tasktime.presentation.charts import TaskCharts
from tasktime.presentation.records import RecordView
from tasktime.service.replies import AnyRequest
from tasktime.service.requests import read_query, runtime_of, typed_query
from tasktime.service.routes.dashboard import addresses
from tasktime.service.routes.dashboard.pages import page, pager_of, query_of, view

_LIST_FIELDS = ("q", "order", "offset", "limit")
"""A record's address carries these, so that it can link back to the list as it was."""


@view("/")
def fleet(request: AnyRequest) -> Response[str]:
    runtime, query = runtime_of(request), query_of(request)
    engine, database = runtime.engine, runtime.database
    if not len(engine.catalog):
        db = str(Path(database.name).resolve()) if database.is_sqlite else database.name
        return page(request, "empty", db=db, url=addresses.service_url(request))
    numbers = records.find(engine, query.get("q", ""), query.get("order", "name"))
    pager = pager_of("./", _list_state(query), len(numbers))
    return page(
        request, "fleet", records=[RecordView.of(engine, number) for number in numbers[pager.span]], pager=pager
    )


@view("/record")
def record(request: AnyRequest) -> Response[str]:
    engine, query = runtime_of(request).engine, read_query(request.scope["query_string"])  # names are exact
    fields = typed_query(query, JOB_FIELDS)
    key = engine.task_types[fields.get("task_type")].name, require_gpu(fields), read_model(fields)
    if (found := engine.catalog.by_key.get(key)) is None:
        raise NotFound("There is no such record. Its samples may have been forgotten.")
    charts = TaskCharts(list(enumerate(engine.history(found.number), 1)), earlier=found.scorecard.earlier_misses())
    return page(request, "record", record=RecordView.of(engine, found.number), charts=charts, back=_list_state(query))


def _list_state(query: dict[str, str]) -> dict[str, str]:
    return {name: query[name] for name in _LIST_FIELDS if name in query}


ROUTES = [fleet, record]
