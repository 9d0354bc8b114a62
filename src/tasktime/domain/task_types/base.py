"""What every task type provides. Fitting, storage, routes and pages know nothing more about one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import force_setattr

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput

Vector = tuple[float, ...]
"""Features or their weights: one number per term of a task type, then those for curvature."""


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The numbers that decide how long a task takes.

    The methods here suit a task whose size is known in advance. A type whose output length is known only
    afterwards overrides them. They serve the whole package; the underscore keeps them out of the public
    interface.
    """

    task_type: ClassVar[str]

    def _features(self, output: float) -> Vector:
        """The amount of each term, for an output of that length."""
        raise NotImplementedError

    def _output(self) -> tuple[int | None, int | None]:
        """The output's real length and its budget, each where known."""
        return None, 0

    def _length(self, otherwise: float) -> float:
        """The output's real length where the task has run, else its budget, else `otherwise`."""
        length, budget = self._output()
        return length if length is not None else budget if budget is not None else otherwise

    def _completed(self, output: int | None) -> Self:
        """The workload with that output length; `None` gives it as it was known beforehand."""
        return self

    def _switched(self) -> bool | None:
        """Whether the worker had to load the model; `None` where nobody said."""
        return False

    def _with_switch(self, switched: bool) -> Self:
        return self


def check_dimensions(workload: Workload) -> None:
    """Every field is a positive count, and so is their product."""
    product = 1
    for field in workload.__struct_fields__:
        value = checks.count(field, getattr(workload, field), minimum=1)
        force_setattr(workload, field, value)
        product *= value
        if product >> 64:
            raise InvalidInput(field, f"{' × '.join(workload.__struct_fields__)} must be below 2^64")


@dataclass(frozen=True)
class Term:
    """One cause of time: seconds = coefficient × the workload's amount of it."""

    cause: str
    """The key in `Estimate.terms`."""
    coefficient: str
    initial: float
    label: str
    """How people say it; shown with the coefficient times `display_scale`, or its inverse for a rate."""
    display_scale: float = 1.0
    is_rate: bool = False
    published_as: str | None = None
    published_scale: float = 1.0
    curvatures: int = 0
    """Where a unit costs more in a bigger job: how many more features it has, each its amount times a size."""
    occasional: bool = False
    """Paid by few tasks and erratic, as a model load is."""

    @property
    def public_name(self) -> str:
        return self.published_as or self.coefficient


@dataclass(frozen=True, eq=False)
class TaskType:
    """The whole description of one kind of task."""

    workload: type[Workload]
    terms: tuple[Term, ...]
    model_argument: str
    """The member of the task arguments that names the model."""
    count_arguments: Mapping[str, tuple[str, ...]]
    """For each workload field, the dotted paths in the task arguments that may give it."""
    curvature_share: float = 10.0
    """The doubt about curvature at the start, as a multiple of the doubt about a term."""
    has_variant: bool = True
    generates_text: bool = False
    """Its arguments hold chat messages, and its result says how long the output was."""

    @property
    def name(self) -> str:
        return self.workload.task_type

    @cached_property
    def curved(self) -> tuple[int, ...]:
        """For each curvature feature, the index of its term."""
        return tuple(index for index, term in enumerate(self.terms) for _ in range(term.curvatures))

    @cached_property
    def occasional(self) -> tuple[int, ...]:
        return tuple(index for index, term in enumerate(self.terms) if term.occasional)

    def publish(self, coefficients: Vector) -> dict[str, float]:
        """Coefficients under the names and units of the public endpoint."""
        pairs = zip(self.terms, coefficients, strict=False)
        return {term.public_name: value * term.published_scale for term, value in pairs}
