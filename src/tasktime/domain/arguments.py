"""Checks that the library and the client both make on their arguments."""

from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.task_types import TASK_TYPES
from tasktime.domain.task_types.base import Workload


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InvalidInput("model", 'must be a Model, such as Model("Qwen/Qwen3-8B")')


def check_job(model: object, workload: object) -> None:
    check_model(model)
    if not isinstance(workload, Workload):
        names = ", ".join(kind.workload.__name__ for kind in TASK_TYPES.values())
        raise InvalidInput("workload", f"must be one of {names}")


def checked_gpu(gpu: object) -> Gpu:
    if not isinstance(gpu, Gpu):
        raise InvalidInput("gpu", 'must be a Gpu, such as Gpu("RTX 4090", vram=24)')
    return gpu
