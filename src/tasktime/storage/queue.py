"""The task queue: each call applies one transition, and commits it together with the sample that it yields."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import exc

from tasktime.domain.errors import Conflict, InvalidInput, NotFound
from tasktime.domain.order import Order
from tasktime.domain.sample import Sample
from tasktime.estimation.engine import Engine
from tasktime.queue import runs, transitions
from tasktime.queue.task import Moment, Offer, TaskState
from tasktime.storage import log, schema
from tasktime.storage.database import Database, Head
from tasktime.storage.stored_settings import check_defined
from tasktime.storage.task_rows import TaskRows
from tasktime.storage.transaction import Transaction, Transition
from tasktime.storage.worker_rows import WorkerRows

_BATCH = 200
_WORKERS_KEPT_SECONDS = 86_400
"""Beyond the retention of their tasks."""

logger = logging.getLogger(__name__)


class QueueView(NamedTuple):
    """For reading, with no lock held."""

    tasks: TaskRows
    workers: WorkerRows
    now: Moment
    head: Head


class TaskQueue:
    """`engine` gives the current engine. After a commit, `on_append` hears of the log's last entry if there is a new
    sample, and `on_change` hears if a task has changed its status."""

    def __init__(
        self,
        database: Database,
        engine: Callable[[], Engine],
        *,
        on_append: Callable[[int], None] = lambda entry: None,
        on_change: Callable[[], None] = lambda: None,
        clock: Callable[[sa.Connection], float] | None = None,
    ) -> None:
        self._database, self._engine, self._on_append, self._on_change = database, engine, on_append, on_change
        self._clock = clock or database.time
        self._stuck: set[str] = set()

    def create(self, order: Order) -> tuple[TaskState, Moment]:
        new = runs.priced(self._engine(), order)
        with self._transaction() as transaction:
            task = transaction.rows.get(order.task_id)
            if task is None:
                check_defined(transaction.writing.head, [order.workload])
                task = transitions.create(new, transaction.now, transaction.engine.settings)
                transaction.rows.insert(task, transaction.writing.head.last_task + 1)
                transaction.has_changed = True
            elif task.order != order:
                raise Conflict("another task has this task_id")
            return task, transaction.now

    def start(self, task_id: str, offer: Offer) -> tuple[TaskState, Moment]:
        with self._transaction() as transaction:
            return transaction.start(transaction.current(task_id), offer), transaction.now

    def claim(self, offer: Offer, wait_seconds: float = 0) -> tuple[TaskState | None, Moment]:
        """This never waits. `wait_seconds` says for how long the worker will, if there is no task."""
        with self._transaction() as transaction:
            if (task := transaction.rows.claimed_by(offer)) and (task := transaction.expire(task)).run:
                return task, transaction.now  # a repeat; one whose task went back to the queue is a new claim
            while task := transaction.best_for(offer):
                if transaction.expire(task) is task:
                    return transaction.start(task, offer), transaction.now
            transaction.note_idle(offer, wait_seconds)
            return None, transaction.now

    def advance(self, task_id: str, transition: Transition) -> tuple[TaskState, Moment]:
        with self._transaction() as transaction:
            before = transaction.current(task_id)
            task = transaction.move_deadline(transaction.apply(before, transition))
            if task is not before and task.status == "succeeded":
                task = transaction.settle_group(task)
            return task, transaction.now

    def sweep(self) -> None:
        """Show that the service is up, and apply the deadlines that have passed. Call it every 0.25 s."""
        with self._database.reading() as connection:
            more = TaskRows(connection).any_open()
        while more:
            with self._transaction(announce=False) as transaction:  # waiting for the replica would stop the heartbeat
                due = transaction.rows.due_before(transaction.now.uptime, _BATCH, but=self._stuck)
                for task_id in due:
                    self._expire(transaction, task_id)
            more = len(due) == _BATCH

    def remove_ended(self, older_than_seconds: float) -> None:
        with self._database.reading() as connection:
            cutoff = self._clock(connection) - older_than_seconds
            more = TaskRows(connection).any_ended_before(cutoff)
        while more:
            with self._transaction() as transaction:
                busy = sa.select(schema.tasks.c.worker).where(schema.tasks.c.status == "started")
                transaction.workers.remove_unseen_since(cutoff - _WORKERS_KEPT_SECONDS, but=busy)
                more = transaction.rows.remove_ended_before(cutoff, 5 * _BATCH) == 5 * _BATCH

    @contextmanager
    def reading(self) -> Iterator[QueueView]:
        with self._database.reading() as connection:
            head = self._database.head(connection)
            now = Moment(self._clock(connection), head.downtime)
            yield QueueView(TaskRows(connection), WorkerRows(connection), now, head)

    def _expire(self, transaction: Transaction, task_id: str) -> None:
        try:
            transaction.current(task_id)
        except exc.SQLAlchemyError:
            raise
        except Exception:  # one damaged task must not keep the others' deadlines from passing
            logger.exception("A task's deadline cannot be applied, and it is passed over", extra={"task_id": task_id})
            self._stuck.add(task_id)

    @contextmanager
    def _transaction(self, *, announce: bool = True) -> Iterator[Transaction]:
        refusal = None
        with self._database.writing() as writing:
            transaction = Transaction(writing, self._clock(writing.connection), self._engine())
            try:
                yield transaction
            except (Conflict, InvalidInput, NotFound) as error:
                refusal = error  # an expiry that was applied on the way must still be committed
            if transaction.has_changed:
                writing.update_head(last_task=writing.head.last_task + 1)
            samples = self._with_room(transaction.samples)
            appended = samples and log.append(writing, samples, now=transaction.now.wall)
        if transaction.has_changed:
            self._on_change()
        if appended and announce:
            self._on_append(writing.head.last_entry)
        if refusal:
            raise refusal

    def _with_room(self, samples: list[Sample]) -> list[Sample]:
        """A limit on what is learned must not stop a task from ending."""
        kept = []
        for sample in samples:
            try:
                self._engine().check_room([sample])
            except InvalidInput as error:
                logger.warning("A task was not learned from: %s", error)
            else:
                kept.append(sample)
        return kept
