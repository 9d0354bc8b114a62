"""When each task should start and finish, from a plan that is read without the write lock and kept for a second."""

import logging
import math
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from tasktime.domain.conditions import Conditions, must_load
from tasktime.domain.errors import Unavailable
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.order import Capability, Order
from tasktime.domain.question import Question
from tasktime.domain.workload import Workload
from tasktime.estimation.engine import Engine
from tasktime.fleet.plan import Duration, Lane, Plan, Position, Queued
from tasktime.queue.ordering import place_of
from tasktime.queue.task import TERMINAL, Moment, TaskState
from tasktime.storage.database import Head
from tasktime.storage.queue import QueueView, TaskQueue
from tasktime.storage.stored_settings import stored_settings
from tasktime.storage.task_rows import TaskFilter

KEPT_SECONDS = 1.0
PLAYED = 500
"""So many tasks are played one by one, and as many again are drawn to stand for the rest."""
SHORT_QUEUE = 100
"""A plan of up to so many tasks is cheap enough to make again after every change."""

logger = logging.getLogger(__name__)


class Eta(NamedTuple):
    starts_in_seconds: float | None = None
    finishes_in_seconds: float | None = None


class _Made(NamedTuple):
    plan: Plan
    at: float
    last_task: int
    tasks: int


class Planner:
    def __init__(self, queue: TaskQueue, engine: Callable[[], Engine]) -> None:
        self._queue, self._engine = queue, engine
        self._made: _Made | None = None
        self._making = threading.Lock()

    def forecasts(self, tasks: list[TaskState], now: Moment) -> list[Eta]:
        queued = [task for task in tasks if task.status == "queued"]
        planned = iter(self._planned(queued) if queued else ())
        return [next(planned) if task.status == "queued" else _under_way(task, now) for task in tasks]

    def if_queued_now(self, task: TaskState) -> Eta:
        return self._planned([task], arriving=True)[0]

    def _planned(self, tasks: list[TaskState], *, arriving: bool = False) -> list[Eta]:
        """The call that asks may have been committed already, so trouble here promises nothing and fails nothing."""
        try:
            with self._queue.reading() as asked:
                pass  # only its moment and head are used, so its connection goes back at once
            plan = self._plan(asked)
            tasks = [replace(task, created_at=asked.now.wall) for task in tasks] if arriving else tasks
            return [_from_plan(plan, task, asked) for task in tasks]
        except Exception as error:
            if not isinstance(error, Unavailable):
                logger.exception("The queue could not be planned")
            return [Eta()] * len(tasks)

    def _plan(self, asked: QueueView) -> Plan:
        """No connection is held while it waits for another thread's plan, or the waiters would use them all up."""
        made = self._made
        # While one thread makes a long plan, the others answer from the last, unless that is long out of date.
        may_go_on = made and made.tasks > SHORT_QUEUE and abs(asked.now.wall - made.at) < 2 * KEPT_SECONDS
        if not _holds(made, asked) and self._making.acquire(blocking=not may_go_on):
            try:
                if not _holds(made := self._made, asked):
                    with self._queue.reading() as view:
                        made = self._made = self._make(view)
            finally:
                self._making.release()
        assert made
        return made.plan

    def _make(self, view: QueueView) -> _Made:
        running, first = view.tasks.page(TaskFilter("started")), view.tasks.page(TaskFilter("queued"), limit=PLAYED)
        queue = [Queued(task.order, _position(task, view.head)) for task in first]
        if len(first) == PLAYED and (rest := view.tasks.count(TaskFilter("queued")) - PLAYED) > 0:
            drawn = view.tasks.queued_sample(PLAYED, one_in=math.ceil(rest / PLAYED))
            queue += [Queued(task.order, _position(task, view.head), max(rest / len(drawn), 1)) for task in drawn]
        plan = Plan(queue, _lanes(view, running), _durations(self._engine()))
        return _Made(plan, view.now.wall, view.head.last_task, len(queue) + len(running))


def _holds(made: _Made | None, asked: QueueView) -> bool:
    if made is None or abs(asked.now.wall - made.at) >= KEPT_SECONDS:
        return False
    return made.tasks > SHORT_QUEUE or made.last_task >= asked.head.last_task


def _position(task: TaskState, head: Head) -> Position:
    return place_of(task, stored_settings(head).priority_doubling_seconds), task.created_at


def _under_way(task: TaskState, now: Moment) -> Eta:
    if task.status in TERMINAL or task.run is None:
        return Eta()
    return Eta(0.0, task.run.remaining_seconds(now) if task.status == "started" else 0.0)


def _from_plan(plan: Plan, task: TaskState, asked: QueueView) -> Eta:
    if (times := plan.times(task.order, _position(task, asked.head))) is None:
        return Eta()
    wait = max(times.starts_at - asked.now.wall, 0.0)
    return Eta(wait, wait + times.finishes_at - times.starts_at)


def _lanes(view: QueueView, running: list[TaskState]) -> list[Lane]:
    now, present, lanes = view.now, view.workers.present(view.now.wall), []
    runs = [(task.order, task.run) for task in running if task.run]
    busy = {name: present.get(name) or view.workers.get(name) for name in {run.worker for _, run in runs}}
    for order, run in runs:
        state = busy[run.worker]
        free_at, others = now.wall + run.remaining_seconds(now), max(state.activity.in_flight - 1, 0)
        lanes.append(Lane(run.worker, state.capability or Capability(run.gpu), free_at, order.models(), others))
    for name, state in present.items():
        if state.capability and name not in busy:
            lanes.append(Lane(name, state.capability, now.wall, state.models))
    return lanes


def _durations(engine: Engine) -> Duration:
    @cache
    def seconds(model: Model, workload: Workload, gpu: Gpu, worker: str, others: int, switched: bool) -> float:
        conditions = Conditions(in_flight=others, model_switched=switched)
        return engine.estimate(Question(model, workload, gpu, None, worker, conditions)).typical_seconds

    def duration(order: Order, lane: Lane) -> float:
        switched = bool(must_load(order.models(), lane.models, busy=bool(lane.others)))
        return seconds(order.model, order.workload, lane.capability.gpu, lane.worker, lane.others, switched)

    return duration
