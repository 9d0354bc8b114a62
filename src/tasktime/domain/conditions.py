"""Conditions: the state of the worker that runs a task."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import force_setattr, replace

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.workload import LlmWorkload, Workload


class Conditions(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """What a task meets on its worker. `None` means that nobody knows, which is not the same as zero."""

    model_switched: Annotated[bool | None, Meta(description="Whether the model must be loaded first")] = None

    def __post_init__(self) -> None:
        if self.model_switched is not None:
            force_setattr(self, "model_switched", checks.flag("model_switched", self.model_switched))


UNKNOWN = Conditions()


def separated(workload: Workload, conditions: Conditions | None) -> tuple[Workload, Conditions]:
    """Move a switch that is spelt `LlmWorkload(model_switched=…)` to the conditions, unless they state one."""
    if not isinstance(workload, Workload):
        raise InvalidInput("workload", 'must be a Workload, such as LlmWorkload(…) or Workload.of("speech", …)')
    if conditions is None:
        conditions = UNKNOWN
    elif not isinstance(conditions, Conditions):
        raise InvalidInput("conditions", "must be Conditions, such as Conditions(model_switched=True)")
    if isinstance(workload, LlmWorkload) and workload.model_switched is not None:
        if conditions.model_switched is None:
            conditions = replace(conditions, model_switched=workload.model_switched)
        workload = replace(workload, model_switched=None)
    return workload, conditions
