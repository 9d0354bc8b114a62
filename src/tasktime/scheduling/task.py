"""A task and its parts. The store keeps these as JSON: add fields only with defaults, and rename none."""

import math
from typing import Literal

from msgspec import Struct

from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.workload import FIELDS, Workload

Status = Literal["queued", "started", "score_ready", "validated", "succeeded", "failed", "invalidated", "aborted"]
TERMINAL: frozenset[Status] = frozenset({"succeeded", "failed", "invalidated", "aborted"})

_TAIL = 6  # of the log-logistic law: an overdue task is expected to need about 12% more of its time so far


class Moment(Struct, frozen=True):
    """The time, and how long the service has been down in all."""

    wall: float
    downtime: float = 0.0

    @property
    def uptime(self) -> float:
        """A clock that stands still while the service is down. Deadlines are kept on it."""
        return self.wall - self.downtime


class Order(Struct, frozen=True, kw_only=True):
    """What the caller asked for."""

    task_id: str
    model: Model
    workload: Workload
    fee: int
    gpu: Gpu | None = None
    min_vram: int | None = None
    group_id: str | None = None
    required_models: tuple[str, ...] = ()
    reference: str | None = None

    def fits(self, gpu: Gpu) -> bool:
        return gpu == self.gpu if self.gpu else gpu.vram >= (self.min_vram or 0)

    def question(self) -> Question:
        return Question(self.model, self.workload, self.gpu, self.min_vram)

    def models(self) -> frozenset[str]:
        return frozenset(self.required_models or (self.model.name,))


class Offer(Struct, frozen=True, kw_only=True):
    """A worker that is ready to start a task."""

    worker: str
    gpu: Gpu
    loaded_models: frozenset[str] | None = None
    model_switched: bool | None = None
    request_id: str | None = None
    task_types: frozenset[str] = frozenset(FIELDS)
    """What it can run. A worker that does not say was written when there were only these."""


class Run(Struct, frozen=True, kw_only=True):
    """What was fixed when the task started."""

    worker: str
    gpu: Gpu
    started: Moment
    model_switched: bool
    timeout_seconds: int
    expected_seconds: float
    limit_seconds: float
    """When the task is stopped: its timeout, or `max_timeout_seconds` where deadlines are only watched."""
    request_id: str | None = None

    def remaining_seconds(self, now: Moment) -> float:
        """The median time still to go, given that the task has lasted this long. It never reaches zero early."""
        elapsed = max(now.wall - self.started.wall, 0)
        scale = max(elapsed, self.expected_seconds, 1e-9)
        total = scale * math.pow((self.expected_seconds / scale) ** _TAIL + 2 * (elapsed / scale) ** _TAIL, 1 / _TAIL)
        return max(min(total - elapsed, self.started.uptime + self.limit_seconds - now.uptime), 0)


class TaskState(Struct, frozen=True, kw_only=True):
    order: Order
    status: Status
    created_at: float
    estimated_seconds: float
    vram_weight: float
    priority: int
    due: float | None
    """The one current deadline, on the `Moment.uptime` clock."""
    run: Run | None = None
    overran: bool = False
    score: str | None = None
    execution_dtype: str | None = None
    scored: Moment | None = None
    completion_tokens: int | None = None
    """From a verified result."""
    awaits_tokens: bool = False
    """A validated duplicate that becomes a sample once its group has a verified result of the same score."""
    sampled: bool = False
    reason: str | None = None
    ended_at: float | None = None
    last_call: str = ""
    """The call that made this state, so that repeating it is harmless."""
    request_ids: tuple[str, ...] = ()
    version: int = 0

    @property
    def duration_seconds(self) -> float | None:
        return self.scored.wall - self.run.started.wall if self.scored and self.run else None
