"""The `adaptive` policy: which record learns what, and how a deadline is put together."""

import math
from operator import gt

from tasktime.domain.answers import Basis
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Query
from tasktime.domain.sample import Sample
from tasktime.domain.workload import output_of
from tasktime.estimation import serialization
from tasktime.estimation.adaptive.borrowing import Loan, borrow
from tasktime.estimation.adaptive.fit import TINY_SECONDS
from tasktime.estimation.adaptive.lengths import Lengths
from tasktime.estimation.adaptive.margin import Caution, Trait
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.policy import (
    LONGEST_SECONDS,
    RELAY_MULTIPLIER,
    SHORTEST_SECONDS,
    Allowance,
    Forecast,
    Job,
    Standing,
    averaged,
    basis_of,
    untrained,
)
from tasktime.estimation.records import Catalog, dot
from tasktime.estimation.workers import OUTLIER_RATIO
from tasktime.settings import Settings
from tasktime.task_types.definition import Definition, Vector
from tasktime.task_types.registry import TaskTypes

_CeilingKey = tuple[str, str, int]
_SharedState = tuple[Caution, dict[str, Lengths], list[tuple[_CeilingKey, Vector]]]


class AdaptivePolicy:
    record_type = AdaptiveRecord

    def __init__(self, settings: Settings, task_types: TaskTypes) -> None:
        self.catalog = Catalog[AdaptiveRecord]()
        self._settings, self._task_types = settings, task_types
        self._initial = {definition.name: untrained(definition) for definition in task_types}
        self._lengths: dict[str, Lengths] = {}
        # Per task type, model and VRAM, the largest weights of any ready record: the cold-start floor without a scan.
        self._ceilings: dict[_CeilingKey, Vector] = {}
        self._caution = Caution.at(settings.target_miss_rate)

    def open(self, definition: Definition, gpu: Gpu, model: Model) -> AdaptiveRecord:
        initial = self._initial[definition.name]
        return AdaptiveRecord(len(self.catalog), definition.name, gpu, model, initial.weights, initial.coefficients)

    def learn(self, record: AdaptiveRecord, sample: Sample, job: Job, standing: Standing) -> bool:
        seconds = min(max(sample.duration_seconds, SHORTEST_SECONDS), LONGEST_SECONDS)
        if standing is Standing.NEW_OUTLIER and record.learned:
            record.margin.pardon()
        if sample.timed_out:
            if standing is Standing.ORDINARY:
                self._learn_timeout(record, job, seconds)
            return True
        if standing is Standing.ORDINARY or not record.learned:
            self._learn_duration(record, job, seconds)
        if record.samples + 1 >= self._settings.warmup_samples:
            key = record.task_type, record.model.name, record.gpu.vram
            ceiling = self._ceilings.get(key)
            if ceiling is None or any(map(gt, record.weights, ceiling)):
                self._ceilings[key] = tuple(map(max, record.weights, ceiling or record.weights))
        return True

    def forecast(self, query: Query, features: Vector | None) -> Forecast:
        if records := self._matching(query):
            return averaged(records, self._task_types[query.task_type], self._basis(records, features))
        if loan := borrow(self.catalog, query):
            return Forecast(
                loan.weights,
                tuple([c * loan.ratio for c in loan.donor.linear(self._task_types[query.task_type])]),
                loan.basis,
            )
        return self._initial[query.task_type]

    def usual_output(self, query: Query) -> float | None:
        lengths = self._lengths.get(query.model.name)
        return lengths.usual() if lengths else None

    def allowance(self, query: Query, job: Job, second_chance: bool) -> Allowance:
        features, bounded = self._longest(query.model, job)
        if records := self._matching(query):
            basis = self._basis(records, features)
            predicted = max([dot(record.weights, features) for record in records])
            seconds = max([self._deadline(record, job, features) for record in records])
        else:
            start = self._start(query)
            basis, predicted = start.basis, dot(start.weights, features)
            seconds = self._first_deadline(query, features, predicted)
            if timed_out := query.gpu and self.catalog.by_key.get((query.task_type, query.gpu, query.model)):
                seconds *= timed_out.margin.stretch(_traits(job))
        if second_chance and not self._settings.timeout_multiplier:
            # Enough to show whether the worker is merely on the slow side of its peers.
            seconds = max(seconds, OUTLIER_RATIO * predicted)
        return Allowance(predicted, seconds if bounded else max(seconds, self._settings.max_timeout_seconds), basis)

    def allowance_on(self, record: AdaptiveRecord, job: Job) -> float:
        features, bounded = self._longest(record.model, job, beforehand=True)
        return self._deadline(record, job, features) if bounded else self._settings.max_timeout_seconds

    def shared_state(self) -> bytes:
        return serialization.encode((self._caution, self._lengths, list(self._ceilings.items())))

    def restore(self, shared_state: bytes) -> None:
        self._caution, self._lengths, ceilings = serialization.decode(shared_state, _SharedState)
        self._ceilings = dict(ceilings)

    def _start(self, query: Query) -> Loan | Forecast:
        return borrow(self.catalog, query) or self._initial[query.task_type]

    def _learn_duration(self, record: AdaptiveRecord, job: Job, seconds: float) -> None:
        definition, features = job.definition, job.features
        traits = _traits(job, finished=True) if record.margin.stretches or self.catalog.unproven else ()
        # A task that timed out is filed under the dtype that it asked for, which workers may never use.
        for unproven in self.catalog.unproven_beside(record):
            unproven.margin.finished(0, traits, None)
        if record.learned is None:
            record.begin(definition, self._start(_query_for(record)).weights, features, seconds)
        else:
            bound, deadline = self._unstretched(record, features)
            record.margin.finished(seconds / deadline, traits, self._caution if self._ready(record) else None)
            if not record.learn(record.learned, definition, features, seconds, bound):
                return
        output, budget = output_of(job.workload)
        if output is not None:
            if record.model.name not in self._lengths:
                self._lengths[record.model.name] = Lengths()
            self._lengths[record.model.name].add(output, budget)

    def _learn_timeout(self, record: AdaptiveRecord, job: Job, seconds: float) -> None:
        features, bounded = self._longest(record.model, job)
        if not bounded or (self._settings.timeout_multiplier and self._ready(record)):
            return
        if record.learned is None:
            query = _query_for(record)
            deadline = self._first_deadline(query, features, dot(self._start(query).weights, features))
        else:
            deadline = self._unstretched(record, features)[1]
        record.margin.timed_out(seconds / deadline, _traits(job)[-1], self._caution if self._ready(record) else None)

    def _deadline(self, record: AdaptiveRecord, job: Job, features: Vector) -> float:
        seconds = self._unstretched(record, features)[1]
        return seconds * record.margin.stretch(_traits(job)) if record.margin.stretches else seconds

    def _unstretched(self, record: AdaptiveRecord, features: Vector) -> tuple[float, float]:
        """The longest that the job should take without noise, and its deadline before any stretch."""
        settings, learned = self._settings, record.learned
        assert learned
        bound = record.bound(
            learned, self._task_types[record.task_type], features, self._initial[record.task_type].coefficients
        )
        if settings.timeout_multiplier:
            seconds = bound * settings.timeout_multiplier
        else:
            seconds = record.margin.apply(bound, learned.usual_seconds, self._caution)
        if record.samples < settings.warmup_samples:
            seconds = max(seconds, self._first_deadline(_query_for(record), features, 0))
        return bound, seconds

    def _first_deadline(self, query: Query, features: Vector, borrowed_seconds: float) -> float:
        """Relay's cold-start rule, with the borrowed estimate as one more rival."""
        assert query.gpu
        initial = self._initial[query.task_type].weights
        ceiling = self._ceilings.get((query.task_type, query.model.name, query.gpu.vram), ())
        longest = max(dot(initial, features), dot(ceiling, features), borrowed_seconds, TINY_SECONDS)
        return longest * (self._settings.timeout_multiplier or RELAY_MULTIPLIER)

    def _longest(self, model: Model, job: Job, *, beforehand: bool = False) -> tuple[Vector, bool]:
        """The features at the longest output to allow for, and whether that length is known."""
        length, budget = output_of(job.workload)
        longest: float | None = budget if beforehand or length is None else length
        if longest is None and (lengths := self._lengths.get(model.name)):
            longest = lengths.longest_likely(self._settings.target_miss_rate, self._settings.default_max_new_tokens)
        if longest is None:
            return job.features_at(self._settings.default_max_new_tokens), False
        return job.features_at(longest), True

    def _matching(self, query: Query) -> list[AdaptiveRecord]:
        if query.gpu:
            return self.catalog.on_gpu(query.task_type, query.model, query.gpu)
        return self.catalog.in_vram_range(query.task_type, query.model, query.min_vram, math.inf)

    def _basis(self, records: list[AdaptiveRecord], features: Vector | None) -> Basis:
        outside = False
        for record in records if features else ():
            if record.learned and record.learned.extent.is_well_outside(features or ()):
                outside = True
        return basis_of(records, self._settings.warmup_samples, extrapolated=outside)

    def _ready(self, record: AdaptiveRecord) -> bool:
        return record.samples >= self._settings.warmup_samples


def _query_for(record: AdaptiveRecord) -> Query:
    return Query(record.task_type, record.model, record.gpu, 0)


def _traits(job: Job, *, finished: bool = False) -> list[Trait]:
    """The stretches that apply to a task, the most specific last."""
    length, budget = output_of(job.workload)
    traits: list[Trait] = ["any"]
    if budget is None and (finished or length is None):
        traits.append("unbounded")
    if job.switched:
        traits.append("load")
    return traits
