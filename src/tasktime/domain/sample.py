"""One entry of the log: a finished task, or one that was stopped at its deadline."""

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.task_types import TASK_TYPES
from tasktime.domain.task_types.base import Workload

STORED_VRAM_BITS = 31
_YEAR_2200 = 7_258_118_400


class Sample(Struct, frozen=True, kw_only=True, gc=False):
    """`model` carries the dtype that was used. For a timeout, `duration_seconds` is when it was stopped."""

    model: Model
    workload: Workload
    gpu: Gpu
    duration_seconds: float
    timed_out: bool = False
    worker: str | None = None
    min_vram: int = 0
    finished_at: float | None = None
    sample_id: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "duration_seconds", checks.number("duration_seconds", self.duration_seconds))
        force_setattr(self, "min_vram", checks.count("min_vram", self.min_vram, bits=STORED_VRAM_BITS))
        if self.gpu.vram >> STORED_VRAM_BITS:
            raise InvalidInput("gpu_vram", f"must be below 2^{STORED_VRAM_BITS}; it is in GB")
        if self.worker is not None:
            force_setattr(self, "worker", checks.optional_name("worker", self.worker))
        if self.sample_id is not None:
            force_setattr(self, "sample_id", checks.optional_name("sample_id", self.sample_id))
        if self.source is not None:
            force_setattr(self, "source", checks.optional_name("source", self.source))
        if self.finished_at is not None and not 0 <= self.finished_at < _YEAR_2200:
            raise InvalidInput("finished_at", "must lie between 1970 and 2200; a number is Unix seconds")
        kind = TASK_TYPES[self.workload.task_type]
        if kind.generates_text and not self.timed_out and self.workload._output()[0] is None:
            raise InvalidInput("completion_tokens", "required for a finished LLM task")
        if self.model.variant:
            force_setattr(self, "model", model_for(kind.name, self.model))


def model_for(task_type: str, model: Model) -> Model:
    """Drop the variant where the task type has none."""
    return replace(model, variant="") if model.variant and not TASK_TYPES[task_type].has_variant else model
