"""What the engine says of a task: its price, its deadline when it starts, and more time under load."""

from msgspec.structs import replace

from tasktime.domain.conditions import must_load
from tasktime.domain.order import Order
from tasktime.domain.question import Question
from tasktime.estimation.engine import QUOTED, Engine
from tasktime.fleet.traffic import Activity
from tasktime.queue.task import Moment, Offer, TaskRun, TaskState


def priced(engine: Engine, order: Order) -> TaskState:
    """The task as it would be queued, but for its times."""
    question = order.question()
    quote = engine.quote(question, order.fee or 0)
    return TaskState(
        order=order,
        status="queued",
        created_at=0,
        estimated_seconds=quote.estimated_seconds,
        exact_seconds=engine.estimate(replace(question, conditions=QUOTED)).seconds if order.fee is None else None,
        vram_weight=quote.vram_weight,
        priority=quote.priority,
        due=None,
    )


def begin(
    engine: Engine, order: Order, offer: Offer, activity: Activity, previous: frozenset[str] | None, now: Moment
) -> TaskRun:
    """`activity` is the worker's, and is told of the start. `previous` holds the models of its last task."""
    switched = _switches_model(order, offer, activity, previous, engine.settings.policy)
    mark = activity.start(order.model.name, now.wall, model_switched=switched)
    expected = Question(
        order.model, order.workload, offer.capability.gpu, order.min_vram, offer.worker, mark.conditions
    )
    # Where nobody knows, allow time for a load, but neither expect one nor learn the task as one.
    allowed = replace(expected, conditions=replace(mark.conditions, model_switched=switched is not False))
    timeout, estimate = engine.deadline(allowed).timeout_seconds, engine.estimate(expected)
    return TaskRun(
        worker=offer.worker,
        gpu=offer.capability.gpu,
        started=now,
        model_switched=bool(switched),
        timeout_seconds=timeout,
        expected_seconds=estimate.typical_seconds,
        distribution=estimate.distribution,
        limit_seconds=max(timeout, 0 if engine.settings.enforce_deadlines else engine.settings.max_timeout_seconds),
        request_id=offer.request_id,
        mark=mark,
        lease_seconds=offer.lease_seconds,
    )


def with_time_for_load(engine: Engine, order: Order, run: TaskRun, activity: Activity, now: Moment) -> TaskRun:
    """Ask again with the conditions as they have turned out. This only ever adds time, and only under load."""
    if run.mark is None or engine.settings.policy == "relay":
        return run
    conditions = activity.so_far(run.mark, now.wall)
    if not conditions.mean_in_flight:
        return run
    question = Question(order.model, order.workload, run.gpu, order.min_vram, run.worker, conditions)
    timeout = engine.deadline(question).timeout_seconds
    if timeout <= run.timeout_seconds:
        return run
    return replace(run, timeout_seconds=timeout, limit_seconds=max(timeout, run.limit_seconds))


def _switches_model(
    order: Order, offer: Offer, activity: Activity, previous: frozenset[str] | None, policy: str
) -> bool | None:
    """What the worker states comes first, then its list of loaded models, and then what it ran last."""
    loaded = previous if offer.loaded_models is None else offer.loaded_models
    if offer.model_switched is not None or loaded is None:
        return offer.model_switched
    if policy == "relay":
        return order.models() != loaded
    running = activity.models if activity.in_flight and offer.loaded_models is None else ()
    return must_load(order.models(), {*loaded, *running})
