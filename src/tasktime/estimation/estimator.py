"""`Estimator`: the verbs that are the same under every policy."""

import math
import threading
from fractions import Fraction

from tasktime.domain import checks
from tasktime.domain.answers import Deadline, Estimate, Quote, RecordSummary, WorkerSummary
from tasktime.domain.arguments import check_job, check_model, checked_gpu
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, as_executed
from tasktime.domain.sample import Sample, model_for
from tasktime.domain.settings import Settings
from tasktime.domain.task_types import TASK_TYPES, task_type_named
from tasktime.domain.task_types.base import Vector, Workload
from tasktime.estimation.adaptive.policy import AdaptivePolicy
from tasktime.estimation.policy import Policy, Query, Standing
from tasktime.estimation.records import Record, dot
from tasktime.estimation.relay import RelayPolicy
from tasktime.estimation.workers import Worker, judge, summarize

MIN_QUOTE_SECONDS = 1.0


class Estimator:
    """Learns execution times in memory and answers with estimates, priorities and deadlines.

    >>> from tasktime import Estimator, Gpu, LlmWorkload, Model
    >>> estimator, gpu, model = Estimator(), Gpu("RTX 4090", vram=24), Model("Qwen/Qwen3-8B")
    >>> done = LlmWorkload(input_tokens=600, completion_tokens=310)
    >>> estimator.observe(model, done, gpu=gpu, duration_seconds=7.9)
    True
    >>> round(estimator.estimate(model, done, gpu=gpu).seconds, 1)
    7.9

    It may be shared between threads. Bad input raises `InvalidInput` and changes nothing.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = Settings() if settings is None else settings
        policy = RelayPolicy if self._settings.policy == "relay" else AdaptivePolicy
        self._policy: Policy = policy(self._settings)
        self._workers: dict[str, Worker] = {}
        self._least_limit = min(self._settings.max_records, self._settings.max_workers)
        self._lock = threading.RLock()

    @property
    def settings(self) -> Settings:
        return self._settings

    def observe(
        self,
        model: Model,
        workload: Workload,
        *,
        gpu: Gpu,
        duration_seconds: float,
        worker: str | None = None,
        min_vram: int | None = None,
        execution_dtype: str | None = None,
    ) -> bool:
        """Learn from a finished task. Returns whether it counted: only a failed `relay` solve does not."""
        check_job(model, workload)
        sample = Sample(
            model=as_executed(model, execution_dtype),
            workload=workload,
            gpu=checked_gpu(gpu),
            duration_seconds=duration_seconds,
            worker=worker,
            min_vram=0 if min_vram is None else min_vram,
        )
        with self._lock:
            self._check_room([sample])
            return self._learn(sample)

    def observe_timeout(
        self, model: Model, workload: Workload, *, gpu: Gpu, after_seconds: float, worker: str | None = None
    ) -> None:
        """Learn that a task was stopped unfinished. This may lengthen deadlines; it changes no coefficient."""
        check_job(model, workload)
        seconds = checks.number("after_seconds", after_seconds)
        sample = Sample(
            model=model,
            workload=workload,
            gpu=checked_gpu(gpu),
            duration_seconds=seconds,
            timed_out=True,
            worker=worker,
        )
        with self._lock:
            self._check_room([sample])
            self._learn(sample)

    def estimate(
        self, model: Model, workload: Workload, *, gpu: Gpu | None = None, min_vram: int | None = None
    ) -> Estimate:
        """How long the job takes on that GPU, or on the mean GPU with at least `min_vram` GB."""
        check_job(model, workload)
        query = _query(workload.task_type, model, gpu, min_vram)
        features = self._features(workload)
        output, budget = workload._output()
        with self._lock:
            forecast = self._policy.forecast(query, features)
            usual = self._policy.usual_output(query) if output is None else None
        typical = seconds = dot(forecast.weights, features)
        if usual is not None and (budget is None or usual < budget):
            typical = dot(forecast.weights, workload._features(usual))
        parts = zip(TASK_TYPES[query.task_type].terms, forecast.coefficients, features, strict=False)
        terms = {term.cause: coefficient * amount for term, coefficient, amount in parts}
        if abs(curvature := seconds - sum(terms.values())) > 1e-12 * seconds:
            terms["curvature"] = curvature
        return Estimate(seconds=seconds, typical_seconds=typical, terms=terms, basis=forecast.basis)

    def quote(
        self,
        model: Model,
        workload: Workload,
        *,
        fee: int | str,
        gpu: Gpu | None = None,
        min_vram: int | None = None,
    ) -> Quote:
        """The job's queue priority: its fee per second of GPU time, weighted by the VRAM it demands.

        It uses the output budget and no model switch, and counts at least 1 s.
        """
        check_job(model, workload)
        amount = checks.fee(fee)
        estimate = self.estimate(model, workload._completed(None)._with_switch(False), gpu=gpu, min_vram=min_vram)
        seconds = max(estimate.seconds, MIN_QUOTE_SECONDS)
        base = self._settings.base_vram
        weight = max(gpu.vram if gpu else int(min_vram or 0), base) / base
        priority = amount // (Fraction(seconds) * Fraction(weight))
        return Quote(estimated_seconds=seconds, vram_weight=weight, priority=priority, basis=estimate.basis)

    def deadline(
        self,
        model: Model,
        workload: Workload,
        *,
        gpu: Gpu,
        worker: str | None = None,
        min_vram: int | None = None,
    ) -> Deadline:
        """How long to wait for the job on that GPU before giving up on it."""
        check_job(model, workload)
        query = _query(workload.task_type, model, checked_gpu(gpu), min_vram)
        name = checks.optional_name("worker", worker)
        with self._lock:
            known = self._workers.get(name) if name else None
            second_chance = known is not None and known.recent[-1].timed_out
            allowance = self._policy.allowance(query, _settle_switch(workload, model, known), second_chance)
        return Deadline(
            timeout_seconds=self._clamped(allowance.seconds),
            unclamped_seconds=allowance.seconds,
            predicted_seconds=allowance.predicted_seconds,
            capped=allowance.seconds > self._settings.max_timeout_seconds,
            basis=allowance.basis,
        )

    def coefficients(
        self, task_type: str, model: Model, *, gpu: Gpu | None = None, min_vram: int | None = None
    ) -> dict[str, float]:
        """The data of the public execution-time endpoint."""
        kind = task_type_named(task_type)
        check_model(model)
        query = _query(task_type, model, gpu, min_vram)
        with self._lock:
            return kind.publish(self._policy.forecast(query, None).coefficients)

    def records(self) -> list[RecordSummary]:
        """Every record, oldest first."""
        return [self._summarize(number) for number in range(len(self._policy.catalog))]

    def workers(self) -> list[WorkerSummary]:
        """Every named worker with its verdict, in order of first appearance."""
        return [self._summarize_worker(name) for name in list(self._workers)]

    def _features(self, workload: Workload) -> Vector:
        return workload._features(workload._length(self._settings.default_max_new_tokens))

    def _clamped(self, seconds: float) -> int:
        return math.ceil(min(max(seconds, self._settings.min_timeout_seconds), self._settings.max_timeout_seconds))

    def _learn(self, sample: Sample) -> bool:
        record = self._known_record(sample) or self._policy.open(sample.workload.task_type, sample.gpu, sample.model)
        worker = self._workers.get(sample.worker) if sample.worker else None
        workload = _settle_switch(sample.workload, sample.model, worker)
        features = self._features(workload)
        estimate = timeout = None
        if sample.timed_out:
            estimate, timeout = dot(record.weights, features), sample.duration_seconds
        elif record.samples >= self._settings.warmup_samples:
            estimate = dot(record.weights, features)
            timeout = self._clamped(self._policy.allowance_on(record, workload))

        standing = Standing.ORDINARY
        if sample.worker:
            worker = worker or Worker(sample.worker)
            standing = judge(worker, record, sample, features)
        counted = self._policy.learn(record, sample, workload, features, standing)
        if not counted and record.number == len(self._policy.catalog):
            if worker:
                worker.recent.pop()  # a refused first sample leaves no record to refer to
            return False
        if worker:
            self._workers[worker.name] = worker
        if estimate is not None and timeout is not None:
            at = sample.finished_at or 0.0
            record.scorecard.add(at, sample.duration_seconds, estimate, timeout, sample.timed_out)
        record.timeouts += sample.timed_out
        record.samples += counted and not sample.timed_out
        if not record.samples or (record.samples == 1 and counted and not sample.timed_out):
            self._policy.catalog.add(record)
        return counted

    def _known_record(self, sample: Sample) -> Record | None:
        catalog, task_type = self._policy.catalog, sample.workload.task_type
        record: Record | None = catalog.by_key.get((task_type, sample.gpu, sample.model))
        if sample.timed_out:
            # A task that never finished reported no dtype, so it goes to the likeliest record that matches.
            matching = catalog.on_gpu(task_type, sample.model, sample.gpu)
            record = max(matching, key=lambda found: found.samples, default=record)
        return record

    def _check_room(self, samples: list[Sample]) -> None:
        if max(len(self._policy.catalog), len(self._workers)) + len(samples) <= self._least_limit:
            return
        new = {(s.workload.task_type, s.gpu, s.model) for s in samples if not self._known_record(s)}
        if new and len(self._policy.catalog) + len(new) > self._settings.max_records:
            limit = f"max_records ({self._settings.max_records:,})"
            raise InvalidInput("model", f"a new record would pass {limit}; forget some, or raise the limit")
        names = {s.worker for s in samples if s.worker and s.worker not in self._workers}
        if names and len(self._workers) + len(names) > self._settings.max_workers:
            limit = f"max_workers ({self._settings.max_workers:,})"
            raise InvalidInput("worker", f"a new worker would pass {limit}; forget some, or raise the limit")

    def _summarize(self, number: int) -> RecordSummary:
        with self._lock:
            record: Record = self._policy.catalog.by_number[number]
            card, kind = record.scorecard, TASK_TYPES[record.task_type]
            return RecordSummary(
                task_type=record.task_type,
                gpu=record.gpu,
                model=record.model,
                samples=record.samples,
                timeouts=record.timeouts,
                ready=record.samples >= self._settings.warmup_samples,
                coefficients=kind.publish(record.linear()),
                terms_seen=tuple([term.cause for index, term in enumerate(kind.terms) if record.has_seen(index)]),
                error=card.error if card.finished else None,
                miss_rate=card.miss_rate if card.tasks else None,
            )

    def _summarize_worker(self, name: str) -> WorkerSummary:
        with self._lock:
            return summarize(self._workers[name], self._policy.catalog)


def _settle_switch(workload: Workload, model: Model, worker: Worker | None) -> Workload:
    if worker is not None and workload._switched() is None:
        return workload._with_switch(worker.last_model != model.name)
    return workload


def _query(task_type: str, model: Model, gpu: Gpu | None, min_vram: int | None) -> Query:
    if gpu is None and min_vram is None:
        raise InvalidInput("min_vram", "required where no GPU is named")
    demand = 0 if min_vram is None else checks.count("min_vram", min_vram)
    return Query(task_type, model_for(task_type, model), None if gpu is None else checked_gpu(gpu), demand)
