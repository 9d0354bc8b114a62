"""What the rest of the queue means for one task: the load beside it, and the workers that it waits for."""

from contextlib import suppress
from functools import cache, cached_property

from msgspec.structs import replace

from tasktime.domain.answers import Estimate
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu
from tasktime.domain.order import Demand
from tasktime.domain.question import Question
from tasktime.estimation.engine import QUOTED, Engine
from tasktime.fleet.plan import Eta
from tasktime.fleet.traffic import Activity
from tasktime.presentation.tasks import Takers, TaskView
from tasktime.queue import runs
from tasktime.queue.task import TaskRun, TaskState
from tasktime.storage.queue import QueueView
from tasktime.storage.task_rows import TaskFilter


class QueueState:
    """The running tasks and the workers at one moment. It reads the database only as it is made."""

    def __init__(self, engine: Engine, rows: QueueView) -> None:
        self._engine, self._now = engine, rows.now
        self._running = rows.tasks.page(TaskFilter("started"))
        self._workers = rows.workers.present(rows.now.wall)
        busy = {task.run.worker for task in self._running if task.run}
        self._workers |= {name: rows.workers.get(name) for name in busy - self._workers.keys()}
        self._takers_of, self._estimate = cache(self._find_takers), cache(self._ask)

    @cached_property
    def running(self) -> list[TaskView]:
        """The most overdue first."""
        views = [
            TaskView(task, self._now, self._under_load(task), possible_load_seconds=self._possible_load(task))
            for task in self._running
        ]
        return sorted(views, key=lambda view: (not view.may_have_hung, -view.lateness))

    def view(self, task: TaskState, eta: Eta) -> TaskView:
        takers, gpus = self._takers_of(task.order.demand()) if task.status == "queued" else (Takers(), [])
        if gpu := task.run.gpu if task.run else task.order.gpu:
            gpus = [gpu]
        job = Question(task.order.model, task.order.workload, conditions=QUOTED)
        if task.run and task.run.mark:
            job = replace(job, worker=task.run.worker, conditions=task.run.mark.conditions)
        estimates = tuple((gpu, estimate) for gpu in gpus if (estimate := self._estimate(replace(job, gpu=gpu))))
        if run := self._under_load(task):
            run = runs.with_time_for_load(self._engine, task, run, self._activity(run), self._now)
        return TaskView(task, self._now, run, eta, estimates, takers, self._possible_load(task))

    def _possible_load(self, task: TaskState) -> float:
        run = task.run
        if not (run and run.mark and run.mark.conditions.model_switched is None):
            return 0.0
        loading = replace(QUOTED, model_switched=True)
        estimate = self._estimate(Question(task.order.model, task.order.workload, run.gpu, conditions=loading))
        return runs.span_of(estimate).load_seconds if estimate and "model_switch" not in estimate.assumed else 0.0

    def _under_load(self, task: TaskState) -> TaskRun | None:
        """A task that is late because others have joined it is set beside tasks at that load, as its deadline is."""
        run, now = task.run, self._now
        if not (task.status == "started" and run and run.mark and now.wall - run.started.wall > run.expected_seconds):
            return None
        conditions = self._activity(run).so_far(run.mark, now.wall)
        if (conditions.mean_in_flight or 0) <= (conditions.in_flight or 0):
            return None
        estimate = self._estimate(
            Question(task.order.model, task.order.workload, run.gpu, None, run.worker, conditions)
        )
        if estimate is None or estimate.typical_seconds <= run.expected_seconds:
            return None
        distribution = run.distribution and estimate.distribution
        return replace(run, expected_seconds=estimate.typical_seconds, distribution=distribution)

    def _activity(self, run: TaskRun) -> Activity:
        """The task may have been read a moment before or after the workers."""
        return self._workers[run.worker].activity if run.worker in self._workers else Activity()

    def _find_takers(self, demand: Demand) -> tuple[Takers, list[Gpu]]:
        able = {
            name: state.capability.gpu
            for name, state in self._workers.items()
            if state.capability and state.capability.takes(demand)
        }
        theirs = [(view.run, view.may_have_hung) for view in self.running if view.run and view.run.worker in able]
        held_up = {run.worker for run, hung in theirs if hung} - {run.worker for run, hung in theirs if not hung}
        takers = Takers(len(able), len(held_up), any(run.is_guess for run, _ in theirs))
        return takers, sorted(set(able.values()), key=str)

    def _ask(self, question: Question) -> Estimate | None:
        """`None` for a task type that this server has yet to learn of, or that is no longer defined."""
        with suppress(InvalidInput):
            return self._engine.estimate(question)
        return None
