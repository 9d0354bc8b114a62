"""One entry of the log: a finished task, or one that was stopped at its deadline."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from tasktime.domain import checks
from tasktime.domain.conditions import UNKNOWN, Conditions, separated
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, checked_gpu, model_for
from tasktime.domain.workload import LlmWorkload, Workload, with_output

QUEUE_SOURCE = "tasks"
STORED_VRAM_BITS = 31
_YEAR_2200 = 7_258_118_400
ROUNDING_SECONDS = 0.001

LimitPassed = Literal["whole_task", "first_token", "stall"]
LIMITS: tuple[LimitPassed, ...] = get_args(LimitPassed)


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """What is known of a task once it has ended, besides its duration. `None` means that nobody knows.

    A field's check, its place in bodies and rows, and its column follow from here.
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
    first_token_seconds: Annotated[
        float | None, Meta(description="From the start to the first real output, waiting and loading included")
    ] = None
    longest_gap_seconds: Annotated[float | None, Meta(description="The longest wait between two later outputs")] = None
    limit_passed: Annotated[LimitPassed | None, Meta(description="For a timeout, the limit that ended it")] = None

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            if field != "limit_passed" and (seconds := getattr(self, field)) is not None:
                force_setattr(self, field, checks.number(field, seconds, allow_zero=True))
        if self.limit_passed is not None and self.limit_passed not in LIMITS:
            raise InvalidInput("limit_passed", f"must be one of {', '.join(LIMITS)}")

    @property
    def ended_by_silence(self) -> bool:
        return self.limit_passed in ("first_token", "stall")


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
        self._check_outcome()
        if self.finished_at is None and self.started_at is not None:
            force_setattr(self, "finished_at", round(self.started_at + self.duration_seconds, 6))
        for field in ("started_at", "finished_at"):
            if (moment := getattr(self, field)) is not None and not 0 <= moment < _YEAR_2200:
                raise InvalidInput(field, "must lie between 1970 and 2200; a number is Unix seconds")

    @property
    def decoding_seconds(self) -> float | None:
        """From its first token to its end. A queued task's first output is only as exact as its heartbeats."""
        first = self.outcome.first_token_seconds
        return None if first is None or self.source == QUEUE_SOURCE else max(self.duration_seconds - first, 0.0)

    def _check_outcome(self) -> None:
        outcome, longest = self.outcome, self.duration_seconds + ROUNDING_SECONDS
        if (outcome.load_seconds or 0) + (outcome.wait_seconds or 0) > longest:
            field = "wait_seconds" if outcome.wait_seconds else "load_seconds"
            raise InvalidInput(field, "load_seconds and wait_seconds are parts of duration_seconds, and must fit in it")
        for field in ("first_token_seconds", "longest_gap_seconds"):
            if (getattr(outcome, field) or 0) > longest:
                raise InvalidInput(field, f"must fit in the task's duration of {self.duration_seconds:g} s")
        if outcome.limit_passed and not self.timed_out:
            raise InvalidInput("limit_passed", "applies only to a task whose status is timeout")


def _as_ended(workload: Workload, timed_out: bool) -> Workload:
    if not isinstance(workload, LlmWorkload):
        return workload
    if not timed_out and workload.completion_tokens is None:
        raise InvalidInput("completion_tokens", "required for a finished LLM task")
    return with_output(workload, None) if timed_out and not workload.completion_tokens else workload
