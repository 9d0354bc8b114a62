"""The task queue: each call applies one transition, and commits it together with the sample that it yields."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy import exc

from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import Conflict, InvalidInput, NotFound
from tasktime.domain.sample import Sample
from tasktime.estimation.engine import Engine
from tasktime.scheduling import transitions
from tasktime.scheduling.task import TERMINAL, Moment, Offer, Order, Run, TaskState
from tasktime.scheduling.transitions import Step
from tasktime.storage import log
from tasktime.storage.database import Database, Writing
from tasktime.storage.stored_settings import check_defined
from tasktime.storage.task_rows import TaskRows

HEARTBEAT_SECONDS = 0.4
OUTAGE_SECONDS = 1.5
"""A silence this long, from all replicas together, is downtime."""
UNKNOWN_TASK = "no task has this id; finished tasks are removed after task_retention_seconds"
_BATCH = 200

Transition = Callable[[TaskState, Moment], Step]
logger = logging.getLogger(__name__)


class TaskQueue:
    """`engine` gives the current engine. `on_append` hears of the log's last entry after each new sample."""

    def __init__(
        self,
        database: Database,
        engine: Callable[[], Engine],
        *,
        on_append: Callable[[int], None] = lambda entry: None,
        clock: Callable[[sa.Connection], float] | None = None,
    ) -> None:
        self._database, self._engine, self._on_append = database, engine, on_append
        self._clock = clock or database.time
        self._stuck: set[str] = set()

    def create(self, order: Order) -> tuple[TaskState, Moment]:
        engine = self._engine()
        quote = engine.quote(order.question(), order.fee)
        with self._session() as session:
            task = session.rows.get(order.task_id)
            if task is None:
                check_defined(session.writing.head, [order.workload])
                task = transitions.create(order, quote, session.now, engine.settings)
                session.writing.update_head(last_task=session.writing.head.last_task + 1)
                session.rows.insert(task, session.writing.head.last_task)
            elif task.order != order:
                raise Conflict("another task has this task_id")
            return task, session.now

    def start(self, task_id: str, offer: Offer) -> tuple[TaskState, Moment]:
        with self._session() as session:
            return self._start(session, session.current(task_id), offer), session.now

    def claim(self, offer: Offer) -> tuple[TaskState | None, Moment]:
        with self._session() as session:
            if task := session.rows.claimed_by(offer):
                return session.apply(task, transitions.expire), session.now
            while task := session.rows.best_for(offer):
                if session.apply(task, transitions.expire) is task:
                    return self._start(session, task, offer), session.now
            return None, session.now

    def advance(self, task_id: str, transition: Transition) -> tuple[TaskState, Moment]:
        with self._session() as session:
            before = session.current(task_id)
            task = session.apply(before, transition)
            if task is not before and task.status == "succeeded":
                task = session.settle_group(task)
            return task, session.now

    def sweep(self) -> None:
        """Show that the service is up, and apply the deadlines that have passed. Call it every 0.25 s."""
        with self._database.reading() as connection:
            more = TaskRows(connection).any_open()
        while more:
            with self._session(announce=False) as session:  # waiting for the replica would stop the heartbeat
                due = session.rows.due_before(session.now.uptime, _BATCH, but=self._stuck)
                for task_id in due:
                    self._expire(session, task_id)
            more = len(due) == _BATCH

    def remove_ended(self, older_than_seconds: float) -> None:
        with self._database.reading() as connection:
            cutoff = self._clock(connection) - older_than_seconds
            more = TaskRows(connection).any_ended_before(cutoff)
        while more:
            with self._session() as session:
                more = session.rows.remove_ended_before(cutoff, 5 * _BATCH) == 5 * _BATCH

    @contextmanager
    def reading(self) -> Iterator[tuple[TaskRows, Moment]]:
        downtime = self._database.head().downtime
        with self._database.reading() as connection:
            yield TaskRows(connection), Moment(self._clock(connection), downtime)

    def _expire(self, session: "_Session", task_id: str) -> None:
        try:
            session.current(task_id)
        except exc.SQLAlchemyError:
            raise
        except Exception:  # one damaged task must not keep the others' deadlines from passing
            logger.exception("A task's deadline cannot be applied, and it is passed over", extra={"task_id": task_id})
            self._stuck.add(task_id)

    def _start(self, session: "_Session", task: TaskState, offer: Offer) -> TaskState:
        engine, order = self._engine(), task.order
        settings = engine.settings
        switched = transitions.switches_model(order, offer, session.rows.previous_models(offer.worker), settings.policy)
        # Where nobody knows, allow time for a load, but do not learn the task as one.
        conditions = Conditions(model_switched=switched is not False)
        question = replace(order.question(), gpu=offer.gpu, worker=offer.worker, conditions=conditions)
        deadline = engine.deadline(question)
        run = Run(
            worker=offer.worker,
            gpu=offer.gpu,
            started=session.now,
            model_switched=bool(switched),
            timeout_seconds=deadline.timeout_seconds,
            expected_seconds=engine.estimate(question).typical_seconds,
            limit_seconds=max(
                deadline.timeout_seconds, 0 if settings.enforce_deadlines else settings.max_timeout_seconds
            ),
            request_id=offer.request_id,
        )
        started = session.apply(task, lambda task, _: transitions.start(task, run))
        if started is not task:
            session.rows.remember_models(offer.worker, order.models(), session.now.wall)
        return started

    @contextmanager
    def _session(self, *, announce: bool = True) -> Iterator["_Session"]:
        refusal = None
        with self._database.writing() as writing:
            session = _Session(writing, self._clock(writing.connection))
            try:
                yield session
            except (Conflict, InvalidInput, NotFound) as error:
                refusal = error  # an expiry that was applied on the way must still be committed
            appended = log.append(writing, self._with_room(session.samples)) if session.samples else 0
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


class _Session:
    """One locked transaction at one moment."""

    def __init__(self, writing: Writing, wall: float) -> None:
        silence = wall - writing.head.alive_at
        if abs(silence) > HEARTBEAT_SECONDS:
            # A clock that is set back is treated alike, so that deadlines keep their distance.
            outage = silence if abs(silence) > OUTAGE_SECONDS and writing.head.alive_at else 0
            writing.update_head(alive_at=wall, downtime=writing.head.downtime + outage)
        self.writing, self.rows = writing, TaskRows(writing.connection)
        self.now = Moment(wall, writing.head.downtime)
        self.samples: list[Sample] = []

    def current(self, task_id: str) -> TaskState:
        if task := self.rows.get(task_id):
            return self.apply(task, transitions.expire)
        raise NotFound(UNKNOWN_TASK)

    def apply(self, task: TaskState, transition: Transition) -> TaskState:
        step = transition(task, self.now)
        after = step.task
        if after is task:
            return task
        self.rows.update(task, after)
        if step.sample:
            self.samples.append(step.sample)
        if after.overran and not task.overran:
            self.rows.count_outcome("overran")
        if after.status in TERMINAL and task.status not in TERMINAL:
            self.rows.count_outcome(after.reason or after.status)
            if after.status == "succeeded" and not (after.sampled or after.awaits_tokens):
                logger.warning(
                    "A task succeeded but teaches nothing: it has no completion_tokens, or ran through an outage",
                    extra={"task_id": task.order.task_id},
                )
        return after

    def settle_group(self, task: TaskState) -> TaskState:
        """Pass a verified result's token count to the duplicates of the same score, whichever came first."""
        if not (task.order.group_id and task.score):
            return task
        twins = [twin for twin in self.rows.group(task.order.group_id) if twin.score == task.score]
        tokens = next((twin.completion_tokens for twin in twins if twin.completion_tokens is not None), None)
        if tokens is None:
            return task
        settled = [self.apply(twin, lambda twin, _: transitions.share_tokens(twin, tokens)) for twin in twins]
        return next(twin for twin in settled if twin.order.task_id == task.order.task_id)
