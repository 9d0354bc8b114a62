"""The capacity plan, for the service's latest samples or for a rate."""

import threading
import time

import numpy as np
from litestar import Response
from msgspec.structs import replace

from tasktime.backtesting.timeline import started_at
from tasktime.codec.capacity import read_offers, read_rate
from tasktime.codec.flat import read_job
from tasktime.codec.vocabulary import JOB_FIELDS, Field
from tasktime.domain.capacity import CapacityPlan, Goal
from tasktime.domain.errors import InvalidInput
from tasktime.domain.question import Question
from tasktime.estimation import views
from tasktime.estimation.job_times import PlainJob
from tasktime.fleet import capacity
from tasktime.presentation.calculation import choose_model
from tasktime.presentation.capacity import PlanView, form_of
from tasktime.service.replies import AnyRequest
from tasktime.service.requests import query_number, runtime_of, typed_query
from tasktime.service.routes.dashboard.pages import page, query_of, view
from tasktime.service.runtime import Runtime
from tasktime.storage import log
from tasktime.task_types.definition import Definition

LATEST_SAMPLES, LONGEST_SECONDS = 10_000, 30
"""A plan shares the interpreter with the service's answers, so it is bounded, and one is made at a time."""
_planning = threading.Lock()


@view("/capacity")
def capacity_plan(request: AnyRequest) -> Response[str]:
    runtime, query = runtime_of(request), query_of(request)
    engine, found, errors = runtime.engine, None, dict[str, str]()
    definition = engine.task_types[query.get("task_type") or views.commonest_task_type(engine)]
    if query.keys() - {"task_type"}:
        try:
            found = PlanView(_plan(runtime, definition, query))
        except InvalidInput as error:
            errors = {error.field_name: error.message}
    form = form_of(definition, query, errors)
    shown = {field.name for fields in form.values() for field in fields}
    return page(
        request,
        "capacity",
        400 if errors else 200,
        form=form,
        other_errors={name: message for name, message in errors.items() if name not in shown},
        task_type=definition.name,
        task_types=[each.name for each in engine.task_types],
        latest_samples=LATEST_SAMPLES,
        view=found,
    )


def _plan(runtime: Runtime, definition: Definition, query: dict[str, str]) -> CapacityPlan:
    engine, give_up_at = runtime.engine, time.monotonic() + LONGEST_SECONDS
    within, first_token, percent, growth = (
        query_number(query, name) for name in ("within_seconds", "first_token_seconds", "share", "growth")
    )
    if percent is not None and not 0 < percent < 100:
        raise InvalidInput("share", "must lie between 0 and 100, such as 95")
    if within is None and first_token is None:
        raise InvalidInput("within_seconds", "give this, or a time to the first token, or both")
    goal, remark = Goal((percent or 95) / 100, within, first_token), ""
    if "model" in query:
        known = JOB_FIELDS | dict.fromkeys(definition.extra_sizes, Field("size", ""))
        given = {name: value for name, value in query.items() if name in ("model", "dtype", *definition.sizes)}
        model, workload = read_job(typed_query(given | {"task_type": definition.name}, known), engine.task_types)
        choice = choose_model(engine, Question(model, workload), given)
        jobs, remark = [PlainJob(choice.question.model, workload)], choice.remark
        if "rate" not in query:
            raise InvalidInput("rate", "required with a model")
    else:
        head = runtime.database.head()
        latest = log.tail(runtime.database, head, max(head.last_entry - LATEST_SAMPLES, 0))
        samples = [sample for _, sample in latest if sample.workload.task_type == definition.name]
        if not samples:
            raise InvalidInput("model", "required, since there are no samples of this task type to take as traffic")
        times = np.array([started_at(sample) for sample in samples])
        jobs = [PlainJob.of(sample) for sample in samples]
    if "rate" in query:
        times, jobs = capacity.at_rate(read_rate(query["rate"]), jobs, 0)
    gpus, slots = ([each for each in query.get(name, "").split(",") if each.strip()] for name in ("gpus", "slots"))
    offers = read_offers(engine, gpus, slots, {definition.name})

    def on_trial() -> None:
        if time.monotonic() > give_up_at:
            raise InvalidInput("plan", f"it takes over {LONGEST_SECONDS} s; name fewer GPUs, or use tasktime plan")

    if not _planning.acquire(blocking=False):
        raise InvalidInput("plan", "another is being made; try again in a moment")
    try:
        found = capacity.plan(
            engine, times, jobs, offers, goal, growth=1 if growth is None else growth, on_trial=on_trial
        )
    finally:
        _planning.release()
    return replace(found, notes=(remark, *found.notes)) if remark else found


ROUTES = [capacity_plan]
