"""One entry of the log: a finished task, or one that was stopped at its deadline."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from tasktime.domain import checks
from tasktime.domain.conditions import UNKNOWN, Conditions, separated
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, checked_gpu, model_for
from tasktime.domain.workload import LlmWorkload, Workload, with_output

STORED_VRAM_BITS = 31
_YEAR_2200 = 7_258_118_400
_ROUNDING_SECONDS = 0.001


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """What is known of a task once it has ended, besides its duration. `None` means that nobody knows.

    Each field is a number of seconds. Its check, its place in bodies and rows, and its column follow from here.
    """

    load_seconds: Annotated[
        float | None, Meta(description="The part of the duration that went on loading the model")
    ] = None
    wait_seconds: Annotated[
        float | None, Meta(description="The part of the duration that went on waiting inside the server")
    ] = None
    estimated_seconds: Annotated[
        float | None, Meta(description="The estimate that the task was given, for live scores")
    ] = None
    timeout_seconds: Annotated[
        float | None, Meta(description="The deadline that the task was given, for live scores")
    ] = None

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            if (seconds := getattr(self, field)) is not None:
                force_setattr(self, field, checks.number(field, seconds, allow_zero=True))


NOTHING_MORE = Outcome()


class Sample(Struct, frozen=True, kw_only=True, gc=False):
    """It checks and normalises itself, so that a task is learned alike however it was reported."""

    model: Model
    """With the dtype that was used."""
    workload: Workload
    gpu: Gpu
    duration_seconds: float
    """All that the caller waited for. For a timeout, when it was stopped."""
    outcome: Outcome = NOTHING_MORE
    timed_out: bool = False
    conditions: Conditions = UNKNOWN
    worker: str | None = None
    min_vram: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    sample_id: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        workload, conditions = separated(self.workload, self.conditions)
        force_setattr(self, "model", model_for(workload.task_type, self.model))
        force_setattr(self, "workload", _as_ended(workload, self.timed_out))
        force_setattr(self, "conditions", conditions)
        force_setattr(self, "duration_seconds", checks.number("duration_seconds", self.duration_seconds))
        force_setattr(self, "min_vram", checks.count("min_vram", self.min_vram, bits=STORED_VRAM_BITS))
        if checked_gpu(self.gpu).vram >> STORED_VRAM_BITS:
            raise InvalidInput("gpu_vram", f"must be below 2^{STORED_VRAM_BITS}; it is in GB")
        for field in ("worker", "sample_id", "source"):
            if (name := getattr(self, field)) is not None:
                force_setattr(self, field, checks.optional_name(field, name))
        load, wait = self.outcome.load_seconds or 0, self.outcome.wait_seconds or 0
        if load + wait > self.duration_seconds + _ROUNDING_SECONDS:
            field = "wait_seconds" if wait else "load_seconds"
            raise InvalidInput(field, "load_seconds and wait_seconds are parts of duration_seconds, and must fit in it")
        if self.finished_at is None and self.started_at is not None:
            force_setattr(self, "finished_at", round(self.started_at + self.duration_seconds, 6))
        for field in ("started_at", "finished_at"):
            if (moment := getattr(self, field)) is not None and not 0 <= moment < _YEAR_2200:
                raise InvalidInput(field, "must lie between 1970 and 2200; a number is Unix seconds")


def _as_ended(workload: Workload, timed_out: bool) -> Workload:
    if not isinstance(workload, LlmWorkload):
        return workload
    if not timed_out and workload.completion_tokens is None:
        raise InvalidInput("completion_tokens", "required for a finished LLM task")
    return with_output(workload, None) if timed_out and not workload.completion_tokens else workload
