"""What an estimate, a quote or a deadline is asked about."""

from msgspec import Struct
from msgspec.structs import force_setattr

from tasktime.domain import checks
from tasktime.domain.conditions import UNKNOWN, Conditions, separated
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, checked_gpu, model_for
from tasktime.domain.workload import Workload


class Query(Struct, frozen=True, gc=False):
    """Whose records are wanted. `gpu` selects where it is given, else `min_vram` does."""

    task_type: str
    model: Model
    gpu: Gpu | None
    min_vram: int

    @classmethod
    def of(cls, task_type: str, model: Model, gpu: Gpu | None, min_vram: int | None) -> "Query":
        if gpu is None and min_vram is None:
            raise InvalidInput("min_vram", "required where no GPU is named")
        demand = 0 if min_vram is None else checks.count("min_vram", min_vram)
        return cls(task_type, model_for(task_type, model), None if gpu is None else checked_gpu(gpu), demand)


class Question(Struct, frozen=True, gc=False):
    """A job, and where it would run."""

    model: Model
    workload: Workload
    gpu: Gpu | None = None
    min_vram: int | None = None
    worker: str | None = None
    conditions: Conditions = UNKNOWN

    def __post_init__(self) -> None:
        workload, conditions = separated(self.workload, self.conditions)
        force_setattr(self, "workload", workload)
        force_setattr(self, "conditions", conditions)
        force_setattr(self, "worker", checks.optional_name("worker", self.worker))

    def query(self) -> Query:
        return Query.of(self.workload.task_type, self.model, self.gpu, self.min_vram)
