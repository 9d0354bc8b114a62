"""What a caller orders from the queue, and which workers can take it.

The store keeps these as JSON: add fields only with defaults, and rename none.
"""

from msgspec import Struct

from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.workload import FIELDS, Workload


class Demand(Struct, frozen=True):
    """All that decides which workers can take a task. With no `gpu_name`, `vram` is a minimum."""

    task_type: str
    model: str
    gpu_name: str
    vram: int

    def fits(self, gpu: Gpu) -> bool:
        return (gpu.name, gpu.vram) == (self.gpu_name, self.vram) if self.gpu_name else gpu.vram >= self.vram


class Order(Struct, frozen=True, kw_only=True):
    """What the caller asked for."""

    task_id: str
    model: Model
    workload: Workload
    fee: int | None
    gpu: Gpu | None = None
    min_vram: int | None = None
    group_id: str | None = None
    required_models: tuple[str, ...] = ()
    reference: str | None = None
    max_attempts: int = 1

    def demand(self) -> Demand:
        gpu_name, vram = (self.gpu.name, self.gpu.vram) if self.gpu else ("", self.min_vram or 0)
        return Demand(self.workload.task_type, self.model.name, gpu_name, vram)

    def question(self) -> Question:
        return Question(self.model, self.workload, self.gpu, self.min_vram)

    def models(self) -> frozenset[str]:
        return frozenset(self.required_models or (self.model.name,))


class Capability(Struct, frozen=True):
    """What a worker will take."""

    gpu: Gpu
    task_types: frozenset[str] = frozenset(FIELDS)
    """A worker that does not say was written when there were only these."""
    models: frozenset[str] | None = None

    def takes(self, demand: Demand) -> bool:
        has_model = self.models is None or demand.model in self.models
        return has_model and demand.task_type in self.task_types and demand.fits(self.gpu)
