"""Conditions: the state of the worker that runs a task."""

from collections.abc import Callable, Collection, Set
from typing import Annotated, get_args

from msgspec import Meta, Struct
from msgspec.structs import fields, force_setattr, replace

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.workload import LlmWorkload, Workload


class Conditions(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """What a task meets on its worker. `None` means that nobody knows, which is not the same as zero."""

    in_flight: Annotated[
        int | None, Meta(description="Other requests that the worker holds, running or waiting, at the start")
    ] = None
    cached_tokens: Annotated[int | None, Meta(description="The part of the input that was reused from a cache")] = None
    model_switched: Annotated[bool | None, Meta(description="Whether the model must be loaded first")] = None
    mean_in_flight: Annotated[
        float | None, Meta(description="Mean number of other requests on the worker while this one ran, or so far")
    ] = None
    in_flight_growth: Annotated[
        float | None, Meta(description="By how many requests a second in_flight was rising at the start")
    ] = None
    idle_seconds: Annotated[
        float | None, Meta(description="How long the worker had been idle before it was given work again")
    ] = None
    queued_seconds: Annotated[
        float | None,
        Meta(description="Its wait for its first output less its longest silence, as requests ahead progressed"),
    ] = None
    has_tools: Annotated[
        bool | None, Meta(description="Whether the request offers tools, whose calls a server may build in silence")
    ] = None

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            if (value := getattr(self, name)) is not None:
                force_setattr(self, name, check(name, value))


def described(struct: type[Struct]) -> dict[str, tuple[type, str]]:
    """The type and meaning of each optional field. Checks, bodies, columns and flags all follow from this."""
    annotations = {field.name: get_args(field.type) for field in fields(struct)}
    return {name: (get_args(optional)[0], meta.description) for name, (optional, meta) in annotations.items()}


_BY_TYPE: dict[type, Callable[[str, object], object]] = {bool: checks.flag, int: checks.count, float: checks.size}
_CHECKS = {name: _BY_TYPE[value_type] for name, (value_type, _) in described(Conditions).items()}

UNKNOWN = Conditions()

LEAST_LOAD_SECONDS = 0.5
"""A shorter delay is no model load. Ollama reports about 0.1 s of loading for a model that it holds already."""


def must_load(needed: Set[str], held: Collection[str] | None, *, busy: bool = False) -> bool | None:
    """Whether a task finds a model that it needs unloaded, given those that its worker holds or ran last.

    Where those are unknown, so is the answer. A `busy` worker runs models side by side, and is not switching.
    """
    return None if held is None else not busy and not needed <= set(held)


def separated(workload: Workload, conditions: Conditions | None) -> tuple[Workload, Conditions]:
    """Move a switch that is spelt `LlmWorkload(model_switched=…)` to the conditions, unless they state one."""
    if not isinstance(workload, Workload):
        raise InvalidInput("workload", 'must be a Workload, such as LlmWorkload(…) or Workload.of("speech", …)')
    if conditions is None:
        conditions = UNKNOWN
    elif not isinstance(conditions, Conditions):
        raise InvalidInput("conditions", "must be Conditions, such as Conditions(in_flight=3)")
    if isinstance(workload, LlmWorkload) and workload.model_switched is not None:
        if conditions.model_switched is None:
            conditions = replace(conditions, model_switched=workload.model_switched)
        workload = replace(workload, model_switched=None)
    return workload, conditions
