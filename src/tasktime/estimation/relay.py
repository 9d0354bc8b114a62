"""The `relay` policy: Crynux Relay's numbers, for fleets that must match them.

A decayed least-squares fit per record, and a fixed multiplier for the deadline. Its weaknesses are the
reasons for the `adaptive` policy: it is badly conditioned when jobs look alike, it forgets rare terms, and it
learns nothing from timeouts.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tasktime.domain.answers import Basis, Estimate
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Query
from tasktime.domain.sample import Sample
from tasktime.estimation import serialization
from tasktime.estimation.policy import (
    LONGEST_SECONDS,
    RELAY_MULTIPLIER,
    UNTRAINED,
    Job,
    Judge,
    Lesson,
    Limit,
    Trend,
    basis_of,
    initial_weights,
    terms_of,
)
from tasktime.estimation.records import Catalog, Record, dot, mean
from tasktime.estimation.serialization import Array
from tasktime.settings import Settings
from tasktime.task_types.definition import Definition, Vector
from tasktime.task_types.registry import TaskTypes

_FALLBACKS_KEPT = 256


class RelayRecord(Record, kw_only=True):
    gram: Array
    moment: Array
    lowest_min_vram: int = 0
    highest_min_vram: int = 0

    def has_seen(self, term: int) -> bool:
        # Below the ridge, a term has been forgotten.
        return term < len(self.moment) and bool(self.gram[term, term] > 1e-9)


class _Source(NamedTuple):
    """The records that answer a query, and their plain mean."""

    records: list[RelayRecord]
    weights: Vector
    basis: Basis


class RelayPolicy:
    def __init__(self, settings: Settings, task_types: TaskTypes) -> None:
        self.catalog = Catalog[RelayRecord]()
        self._settings = settings
        self._multiplier = settings.timeout_multiplier or RELAY_MULTIPLIER
        # Terms that are not public stay out of Relay's numbers.
        self._initial = {each.name: initial_weights(each)[: len(each.public)] for each in task_types}
        # The fallback scans every record and does not depend on the model, so it is kept until the next sample.
        self._fallbacks: dict[tuple[str, Gpu | None, int], _Source] = {}

    def open(self, definition: Definition, gpu: Gpu, model: Model) -> RelayRecord:
        initial = self._initial[definition.name]
        terms = len(definition.public)
        return RelayRecord(
            len(self.catalog),
            definition.name,
            gpu,
            model,
            initial,
            initial,
            gram=np.zeros((terms, terms)),
            moment=np.zeros(terms),
        )

    def learn(self, record: RelayRecord, sample: Sample, job: Job, judge: Judge) -> Lesson:
        settings, features, conditions = self._settings, job.amounts, job.conditions
        judge(features, sample.duration_seconds, max(conditions.in_flight or 0, conditions.mean_in_flight or 0))
        predicted = dot(record.weights, features)
        if sample.timed_out:
            return Lesson(True, predicted)
        seconds = min(sample.duration_seconds, LONGEST_SECONDS)
        if predicted > 0:
            seconds = min(seconds, predicted * (1 + settings.max_residual_multiple))
        initial = self._initial[record.task_type]
        x = np.array(features[: len(initial)])
        with np.errstate(all="ignore"):
            gram = (1 - settings.alpha) * record.gram + settings.alpha * np.outer(x, x)
            moment = (1 - settings.alpha) * record.moment + settings.alpha * x * seconds
            solution = _solve(gram, moment, initial, settings.regularization)
        if solution is None:
            return Lesson(False, predicted)
        record.gram, record.moment, record.coefficients = gram, moment, solution
        record.weights = solution
        if record.lowest_min_vram == 0 or sample.min_vram < record.lowest_min_vram:
            record.lowest_min_vram = sample.min_vram
        record.highest_min_vram = max(record.highest_min_vram, sample.min_vram)
        self._fallbacks.clear()
        return Lesson(True, predicted)

    def coefficients(self, query: Query) -> Vector:
        return self._source(query).weights

    def estimate(self, query: Query, job: Job) -> Estimate:
        source, records = self._source(query), self._matching(query, all_ready=False)
        seconds, terms = dot(source.weights, job.amounts), enumerate(job.definition.public)
        return Estimate(
            seconds=seconds,
            typical_seconds=seconds,
            terms=terms_of(job, source.weights, seconds),
            basis=source.basis,
            low_seconds=seconds,
            high_seconds=seconds,
            assumed=tuple([term.cause for index, term in terms if not any(r.has_seen(index) for r in records)]),
        )

    def limit(self, query: Query, job: Job) -> Limit:
        warmup = self._settings.warmup_samples
        if records := self._matching(query, all_ready=True):
            basis = basis_of(records, warmup)
        else:
            records, _, basis = self._fallback(query)
        rivals = [record.weights for record in records if record.samples >= warmup]
        if basis.cold_start:
            rivals.append(self._initial[query.task_type])
        predicted = max(dot(weights, job.amounts) for weights in rivals)
        return Limit(predicted * self._multiplier, predicted, basis)

    def own_limit(self, record: RelayRecord, job: Job) -> tuple[float, float]:
        seconds = self._multiplier * dot(record.weights, job.amounts)
        return seconds, seconds

    def trend(self, record: RelayRecord) -> Trend:
        return Trend()

    def dump(self) -> Iterator[bytes]:
        return map(serialization.encode, self.catalog.by_key.values())

    def restore(self, lines: Iterator[bytes]) -> None:
        self.catalog.restore(serialization.decode(line, RelayRecord) for line in lines)

    def _source(self, query: Query) -> _Source:
        if records := self._matching(query, all_ready=False):
            return _Source(
                records, mean([r.weights for r in records]), basis_of(records, self._settings.warmup_samples)
            )
        return self._fallback(query)

    def _matching(self, query: Query, *, all_ready: bool) -> list[RelayRecord]:
        if query.gpu is None:
            return self.catalog.in_vram_range(query.task_type, query.model, query.min_vram, math.inf)
        own = self.catalog.on_gpu(query.task_type, query.model, query.gpu)
        if own and not (all_ready and any(r.samples < self._settings.warmup_samples for r in own)):
            return own
        return self.catalog.in_vram_range(query.task_type, query.model, query.gpu.vram, query.gpu.vram)

    def _fallback(self, query: Query) -> _Source:
        key = query.task_type, query.gpu, query.min_vram
        if key not in self._fallbacks:
            if len(self._fallbacks) >= _FALLBACKS_KEPT:
                self._fallbacks.clear()
            records = self._nearest_in_vram_demand(query)
            basis = Basis(
                samples=0,
                cold_start=any(record.samples < self._settings.warmup_samples for record in records),
                fallback_used=True,
                extrapolated=False,
                description=f"borrowed from the records of other models nearest in VRAM demand ({len(records)})",
            )
            self._fallbacks[key] = (
                _Source(records, mean([record.weights for record in records]), basis)
                if records
                else _Source([], self._initial[query.task_type], UNTRAINED)
            )
        return self._fallbacks[key]

    def _nearest_in_vram_demand(self, query: Query) -> list[RelayRecord]:
        everyone = self.catalog.by_type.get(query.task_type, [])
        if query.gpu is None:
            pool = [record for record in everyone if record.gpu.vram >= query.min_vram]
        else:
            pool = self.catalog.by_gpu.get((query.task_type, query.gpu)) or [
                record for record in everyone if record.gpu.vram == query.gpu.vram
            ]
        gaps = [max(r.lowest_min_vram - query.min_vram, query.min_vram - r.highest_min_vram, 0) for r in pool]
        nearest = min(gaps, default=0)
        return [record for record, gap in zip(pool, gaps, strict=True) if gap == nearest]


def _solve(gram: Array, moment: Array, initial: Vector, ridge: float) -> Vector | None:
    """Solve (A + λI) c = b + λ c₀ scaled by the roots of its diagonal, then clip at zero."""
    matrix = gram + ridge * np.eye(len(moment))
    scale = np.sqrt(matrix.diagonal())
    target = (moment + ridge * np.array(initial)) / scale
    try:
        solution = np.linalg.solve(matrix / np.outer(scale, scale), target) / scale
    except np.linalg.LinAlgError:
        return None
    return tuple(np.maximum(solution, 0).tolist()) if np.isfinite(solution).all() else None
