"""Tasks as rows: the SQL that finds and stores them."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from tasktime.codec.flat import workload_fields
from tasktime.domain.errors import Conflict
from tasktime.domain.workload import Workload
from tasktime.scheduling.task import Offer, Status, TaskState
from tasktime.storage.schema import task_outcomes, worker_models
from tasktime.storage.schema import tasks as table

# Priorities reach 2^256, beyond any SQL integer. As fixed-width digits counted down from the top, they sort
# exactly, highest first, in both databases.
_DIGITS = 78
_TOP = 10**_DIGITS - 1

_TASK = sa.select(table.c.task_type, table.c.body)
_QUEUE_ORDER = table.c.rank, table.c.number
_QUEUED = table.c.status == "queued"
_sibling = table.alias("sibling")
_BEST_OF_NEXT_DEMAND = (
    sa.select(table.c.vram, *_QUEUE_ORDER, table.c.task_id)
    .where(
        _QUEUED,
        table.c.gpu_name == sa.bindparam("gpu_name"),
        table.c.task_type.in_(sa.bindparam("task_types", expanding=True)),
        table.c.vram > sa.bindparam("above"),
        table.c.vram <= sa.bindparam("vram"),
        sa.select(_sibling.c.number)
        .where(_sibling.c.group_id == table.c.group_id, _sibling.c.worker == sa.bindparam("worker"))
        .limit(1)
        .scalar_subquery()
        .is_(None),
    )
    .order_by(table.c.vram, *_QUEUE_ORDER)
    .limit(1)
)
_BY_ID = _TASK.where(table.c.task_id == sa.bindparam("id"))
_UPDATE = table.update().where(table.c.task_id == sa.bindparam("id"), table.c.version == sa.bindparam("was"))


class TaskRows:
    def __init__(self, connection: sa.Connection) -> None:
        self._execute = connection.execute

    def get(self, task_id: str) -> TaskState | None:
        return next(iter(self._tasks(_BY_ID, {"id": task_id})), None)

    def claimed_by(self, offer: Offer) -> TaskState | None:
        query = _TASK.where(table.c.request_id == offer.request_id, table.c.worker == offer.worker)
        return next(iter(self._tasks(query)), None) if offer.request_id else None

    def best_for(self, offer: Offer) -> TaskState | None:
        """One index look-up for each distinct VRAM demand that fits, so tasks that do not fit cost nothing."""
        leaders = []
        for gpu_name, above in ((offer.gpu.name, offer.gpu.vram - 1), ("", -1)):
            search = {"gpu_name": gpu_name, "above": above, "vram": offer.gpu.vram, "worker": offer.worker}
            search["task_types"] = sorted(offer.task_types)
            while leader := self._execute(_BEST_OF_NEXT_DEMAND, search).first():
                leaders.append(tuple(leader[1:]))
                search["above"] = leader.vram
        return self.get(min(leaders)[-1]) if leaders else None

    def group(self, group_id: str) -> list[TaskState]:
        return self._tasks(_TASK.where(table.c.group_id == group_id).order_by(table.c.number))

    def due_before(self, uptime: float, limit: int, *, but: Collection[str]) -> list[str]:
        due = sa.select(table.c.task_id).where(table.c.due < uptime, table.c.task_id.not_in(but))
        return list(self._execute(due.order_by(table.c.due).limit(limit)).scalars())

    def any_open(self) -> bool:
        return self._execute(sa.select(sa.func.min(table.c.due))).scalar() is not None

    def page(self, status: Status | None, offset: int, limit: int) -> list[TaskState]:
        """Tasks of one status by priority, or all of them newest first."""
        if status is None:
            query = _TASK.order_by(table.c.number.desc())
        else:
            query = _TASK.where(table.c.status == status).order_by(*_QUEUE_ORDER)
        return self._tasks(query.offset(offset).limit(limit))

    def count(self, status: Status | None) -> int:
        query = sa.select(sa.func.count()).select_from(table)
        return self._execute(query.where(table.c.status == status) if status else query).scalar_one()

    def queued_priorities(self) -> tuple[int, Sequence[int]]:
        """The queue's length and its highest, median and lowest priority, from one consistent read."""
        count = sa.select(sa.func.count()).select_from(table).where(_QUEUED).scalar_subquery()
        rank = sa.select(table.c.rank).where(_QUEUED).limit(1)
        ends = (
            rank.order_by(table.c.rank),
            rank.order_by(table.c.rank).offset(count // 2),
            rank.order_by(table.c.rank.desc()),
        )
        length, *ranks = self._execute(sa.select(count, *(end.scalar_subquery() for end in ends))).one()
        return length, [_TOP - int(digits) for digits in ranks if digits]

    def insert(self, task: TaskState, number: int) -> None:
        self._execute(table.insert(), row_of(task, number))

    def update(self, before: TaskState, after: TaskState) -> None:
        """Store `after` only if the row is still `before`."""
        changed = self._execute(_UPDATE, _changing(after) | {"id": before.order.task_id, "was": before.version})
        if changed.rowcount != 1:
            raise Conflict("another call changed the task first")

    def remove_ended_before(self, wall: float, limit: int) -> int:
        old = sa.select(table.c.task_id).where(table.c.ended_at < wall).limit(limit)
        self._execute(worker_models.delete().where(worker_models.c.started_at < wall - 86_400))
        return self._execute(table.delete().where(table.c.task_id.in_(old))).rowcount

    def any_ended_before(self, wall: float) -> bool:
        return bool(self._execute(sa.select(table.c.task_id).where(table.c.ended_at < wall).limit(1)).first())

    def previous_models(self, worker: str) -> frozenset[str] | None:
        stored = self._execute(sa.select(worker_models.c.models).where(worker_models.c.worker == worker)).scalar()
        return frozenset(msgspec.json.decode(stored)) if stored else None

    def remember_models(self, worker: str, models: frozenset[str], wall: float) -> None:
        values = {"models": msgspec.json.encode(sorted(models)).decode(), "started_at": wall}
        if not self._execute(worker_models.update().where(worker_models.c.worker == worker), values).rowcount:
            self._execute(worker_models.insert(), values | {"worker": worker})

    def count_outcome(self, outcome: str) -> None:
        add = task_outcomes.update().where(task_outcomes.c.outcome == outcome).values(total=task_outcomes.c.total + 1)
        if not self._execute(add).rowcount:
            self._execute(task_outcomes.insert(), {"outcome": outcome, "total": 1})

    def outcomes(self) -> dict[str, int]:
        return {row.outcome: row.total for row in self._execute(sa.select(task_outcomes))}

    def _tasks(self, query: sa.Select[Any], parameters: dict[str, str] | None = None) -> list[TaskState]:
        return [_task(row.task_type, row.body) for row in self._execute(query, parameters)]


def row_of(task: TaskState, number: int) -> dict[str, Any]:
    order = task.order
    return _changing(task) | {
        "task_id": order.task_id,
        "number": number,
        "rank": f"{_TOP - task.priority:0{_DIGITS}}",
        "gpu_name": order.gpu.name if order.gpu else "",
        "vram": order.gpu.vram if order.gpu else order.min_vram,
        "group_id": order.group_id,
        "task_type": order.workload.task_type,
    }


def _changing(task: TaskState) -> dict[str, Any]:
    return {
        "version": task.version,
        "status": task.status,
        "worker": task.run and task.run.worker,
        "request_id": task.run and task.run.request_id,
        "due": task.due,
        "ended_at": task.ended_at,
        "body": _body(task),
    }


def _body(task: TaskState) -> str:
    stored = msgspec.to_builtins(task)
    stored["order"]["workload"] = workload_fields(task.order.workload)
    return msgspec.json.encode(stored).decode()


def _task(task_type: str, body: str) -> TaskState:
    stored = msgspec.json.decode(body)
    workload = Workload.of(task_type, **stored["order"]["workload"])
    task = msgspec.convert(stored, TaskState)
    return replace(task, order=replace(task.order, workload=workload))
