"""The seam between the estimator and its policies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from tasktime.domain.answers import Basis, Estimate
from tasktime.domain.conditions import Conditions
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Query
from tasktime.domain.sample import Sample
from tasktime.domain.workload import BYTES_PER_TOKEN, LlmWorkload, Workload
from tasktime.estimation.records import Catalog, Record, mean
from tasktime.estimation.workers import Pace
from tasktime.task_types.definition import Definition, Vector

RELAY_MULTIPLIER = 2.0
SHORTEST_SECONDS, LONGEST_SECONDS = 1e-6, 1e9


def learnable(seconds: float) -> float:
    """A duration within the range that keeps the arithmetic finite."""
    return min(max(seconds, SHORTEST_SECONDS), LONGEST_SECONDS)


class Job(Struct, frozen=True, gc=False):
    """A workload, and where it runs, as a policy sees them."""

    definition: Definition
    workload: Workload
    amounts: Vector
    """Of its terms, with nothing cached: for the real output, else the budget, else the default."""
    conditions: Conditions
    """With the model switch inferred, where the worker's previous task shows it."""
    paces: Mapping[int, Pace]
    """Its worker's, by the number of the record."""
    new_worker: bool

    @property
    def prompt_tokens(self) -> float:
        if isinstance(self.workload, LlmWorkload):
            return self.workload.text_input_bytes / BYTES_PER_TOKEN
        return self.workload.sizes.get("input_tokens", 0)

    @property
    def cached_share(self) -> float | None:
        """The share of the prompt that is cached, where that was stated."""
        cached = self.conditions.cached_tokens
        if not cached:
            return cached
        return cached / max(self.prompt_tokens, cached) if self.prompt_tokens else 0.0

    def at(self, output: float) -> "Job":
        return replace(self, amounts=self.definition.amounts(self.workload, output, self.conditions.model_switched))

    def beforehand(self) -> "Job":
        """With the load as it was known at the start."""
        if not self.conditions.mean_in_flight or self.conditions.in_flight is None:
            return self
        return replace(self, conditions=replace(self.conditions, mean_in_flight=None))


class Observation(Struct, frozen=True, gc=False):
    """What a task that has ended says about its worker's speed."""

    features: Vector
    seconds: float
    load: float


class Limit(NamedTuple):
    """One record's deadline for a job, before the clamps."""

    seconds: float
    without_backoff: float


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


class Policy(Protocol):
    """Turns samples into weights and deadlines. Only `open`, `learn` and `restore` change anything."""

    catalog: Catalog[Any]
    record_type: type[Any]

    def open(self, definition: Definition, gpu: Gpu, model: Model) -> Record:
        """A new record, not yet in the catalog."""

    def read(self, record: Any, sample: Sample, job: Job) -> Observation: ...

    def learn(self, record: Any, sample: Sample, job: Job, observation: Any, stray: bool, /) -> bool:
        """Learn from a sample or a timeout, and say whether it counts. The caller does the counting.

        `observation` is what `read` gave. A `stray` task comes from a worker that is out of line with its peers.
        """

    def forecast(self, query: Query) -> Forecast: ...

    def estimate(self, query: Query, job: Job) -> Estimate: ...

    def allowance(self, query: Query, job: Job) -> Allowance: ...

    def expected(self, record: Any, job: Job) -> float:
        """The estimate of one record that has samples."""

    def limit(self, record: Any, job: Job) -> Limit: ...

    def speed_change(self, record: Any) -> float | None: ...

    def shared_state(self) -> bytes:
        """JSON of whatever is kept outside the records."""

    def restore(self, shared_state: bytes) -> None: ...


def terms_of(job: Job, coefficients: Vector, seconds: float) -> dict[str, float]:
    """`seconds` by cause. What the linear coefficients do not explain is curvature."""
    parts = zip(job.definition.linear, coefficients, job.amounts, strict=False)
    terms = {term.cause: coefficient * amount for term, coefficient, amount in parts}
    if abs(curvature := seconds - sum(terms.values())) > 1e-12 * seconds:
        terms["curvature"] = curvature
    return terms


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
