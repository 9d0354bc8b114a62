"""The seam between the estimator and its policies."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

from msgspec import Struct

from tasktime.domain.answers import Basis
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Query
from tasktime.domain.sample import Sample
from tasktime.domain.workload import Workload, output_length
from tasktime.estimation.records import Catalog, Record, mean
from tasktime.task_types.definition import Definition, Vector

RELAY_MULTIPLIER = 2.0
SHORTEST_SECONDS, LONGEST_SECONDS = 1e-6, 1e9
"""Durations are learned within this range, which keeps the arithmetic finite."""


class Job(Struct, frozen=True, gc=False):
    """A workload as a policy sees it."""

    definition: Definition
    workload: Workload
    switched: bool
    features: Vector
    """Its terms' amounts, for the real output, else the budget, else the default."""

    @classmethod
    def of(cls, definition: Definition, workload: Workload, switched: bool, default_output: int) -> "Job":
        features = definition.amounts(workload, output_length(workload, default_output), switched)
        return cls(definition, workload, switched and bool(definition.loads), features)

    def features_at(self, output: float) -> Vector:
        if output == output_length(self.workload, -1):
            return self.features
        return self.definition.amounts(self.workload, output, self.switched)


class Forecast(Struct, frozen=True, gc=False):
    """The numbers that answer a query."""

    weights: Vector
    coefficients: Vector
    """The linear description that is published."""
    basis: Basis


class Allowance(Struct, frozen=True, gc=False):
    """A deadline before its clamps."""

    predicted_seconds: float
    seconds: float
    basis: Basis


class Standing(Enum):
    """How a task compares with those of the worker's peers."""

    ORDINARY = "ordinary"
    OUTLIER = "outlier"
    """This task and the worker's previous one are out of line in the same way."""
    NEW_OUTLIER = "new outlier"
    """The same, where the previous one was still counted as an ordinary miss."""


class Policy(Protocol):
    """Turns samples into weights and deadlines. Only `open`, `learn` and `restore` change anything."""

    catalog: Catalog[Any]
    record_type: type[Any]

    def open(self, definition: Definition, gpu: Gpu, model: Model) -> Record:
        """A new record, not yet in the catalog."""

    def learn(self, record: Any, sample: Sample, job: Job, standing: Standing) -> bool:
        """Learn from a sample or a timeout, and say whether it counts. The caller does the counting."""

    def forecast(self, query: Query, features: Vector | None) -> Forecast: ...

    def usual_output(self, query: Query) -> float | None:
        """The median output length, where it is known."""

    def allowance(self, query: Query, job: Job, second_chance: bool) -> Allowance:
        """`second_chance` says that the worker's previous task timed out."""

    def allowance_on(self, record: Any, job: Job) -> float:
        """The seconds that one ready record would have allowed before the task ran."""

    def shared_state(self) -> bytes:
        """JSON of whatever is kept outside the records."""

    def restore(self, shared_state: bytes) -> None: ...


def averaged(records: Sequence[Record], definition: Definition, basis: Basis) -> Forecast:
    """The plain mean of the records, each with equal weight."""
    return Forecast(mean([r.weights for r in records]), mean([r.linear(definition) for r in records]), basis)


def untrained(definition: Definition) -> Forecast:
    initial = tuple(float(term.initial or 0) for term in definition.terms)
    description = "the initial coefficients, since nothing that applies has been learned"
    basis = Basis(samples=0, cold_start=True, fallback_used=False, extrapolated=False, description=description)
    return Forecast(initial, initial[: len(definition.linear)], basis)


def basis_of(records: Sequence[Record], warmup: int, *, extrapolated: bool = False) -> Basis:
    """The basis of an answer from records of the very model that was asked for."""
    samples = fewest = records[0].samples
    where = f"on {records[0].gpu.name}"
    if len(records) > 1:
        samples, fewest = sum(r.samples for r in records), min(r.samples for r in records)
        where = f"in {len(records)} records"
    cold = fewest < warmup
    description = f"{samples} sample{'s' * (samples != 1)} of this model {where}"
    if cold:
        description += f"; a record needs {warmup} to be ready"
    if extrapolated:
        description += "; the job lies outside the range seen"
    return Basis(
        samples=samples,
        cold_start=cold,
        fallback_used=False,
        extrapolated=extrapolated,
        description=description,
    )
