"""The engine: what is the same under every policy. The library, the store, the service and the backtest all run it."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any, Self

from msgspec.structs import replace

from tasktime.domain import checks
from tasktime.domain.answers import Deadline, Estimate, Quote, RecordSummary, WorkerSummary
from tasktime.domain.conditions import Conditions, must_load
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model, checked_gpu
from tasktime.domain.question import Query, Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import output_length, output_of, with_output
from tasktime.estimation import serialization
from tasktime.estimation.adaptive.policy import AdaptivePolicy
from tasktime.estimation.form import Outlook
from tasktime.estimation.policy import Job, Policy, clamped, learnable
from tasktime.estimation.records import Catalog, Record, WorkerTask
from tasktime.estimation.relay import RelayPolicy
from tasktime.estimation.scorecard import Point, is_known_load
from tasktime.estimation.timeouts import NEARLY
from tasktime.estimation.workers import Worker, judge, summarize
from tasktime.hardware.guess import Hardware
from tasktime.settings import Settings, task_types_of
from tasktime.task_types.definition import Definition, Vector

MIN_QUOTE_SECONDS = 1.0
QUOTED = Conditions(in_flight=0, cached_tokens=0, model_switched=False)
"""A quote is for a job alone, on a warm worker with a cold cache."""


class Engine:
    """Any thread may call it. `policy`, `catalog` and `workers` are there to be read, within `held`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.task_types = settings, task_types_of(settings)
        self.hardware = Hardware(settings.gpus, settings.models)
        self.policy: Policy[Any]
        if settings.policy == "relay":
            self.policy = RelayPolicy(settings, self.task_types)
        else:
            self.policy = AdaptivePolicy(settings, self.task_types, self.hardware)
        self.catalog: Catalog[Any] = self.policy.catalog
        self.workers: dict[str, Worker] = {}
        self._turns: dict[str, int] = {}
        """How many tasks of each model have ended on named workers."""
        self._seen = OrderedDict[str, None]()
        """The workers' names, the longest unseen first. `workers` keeps its own order, for those who page it."""
        self._lock = threading.RLock()

    def observe(self, sample: Sample) -> bool:
        self.task_types[sample.workload.task_type].check(sample.workload)
        with self._lock:
            self.check_room([sample])
            return self.learn(sample)

    def check_room(self, samples: Sequence[Sample]) -> None:
        """Refuse samples that would pass `max_records`."""
        most = self.settings.max_records
        if len(self.catalog) + len(samples) <= most:
            return
        with self._lock:
            new = {(s.workload.task_type, s.gpu, s.model) for s in samples if not self._known_record(s)}
        if new and len(self.catalog) + len(new) > most:
            fix = "forget some, or raise the limit"
            raise InvalidInput("model", f"a new record would pass max_records ({most:,}); {fix}")

    def held(self) -> AbstractContextManager[bool]:
        """Within this, no other thread is learning or answering."""
        return self._lock

    def learn(self, sample: Sample) -> bool:
        """Limits are not checked: what is in the log has been acknowledged, and every replica must take it."""
        with self._lock:
            sample = self._as_allowed(sample) if sample.timed_out else sample
            worker = (self.workers.get(sample.worker) or Worker(sample.worker)) if sample.worker else None
            job = self.job(sample, worker)
            record = self._known_record(sample) or self.policy.open(job.definition, sample.gpu, sample.model)
            timeout = self._scored_timeout(record, sample, job)

            def is_workers_fault(features: Vector, seconds: float, load: float) -> bool:
                task = WorkerTask(record.number, features, seconds, load, sample.timed_out, sample.finished_at or 0.0)
                return worker is not None and judge(worker, record, task)

            counted, expected = self.policy.learn(record, sample, job, is_workers_fault)
            if not counted and record.number == len(self.catalog):
                if worker:
                    worker.recent.pop()  # a refused first sample leaves no record to refer to
                return False
            if worker:
                self._remember(worker)
                turn = self._turns[record.model.name] = self._turns.get(record.model.name, 0) + 1
                worker.note_form(record, turn)
            at, seconds = sample.finished_at or 0.0, sample.duration_seconds
            loaded, in_flight = is_known_load(sample, job.conditions), job.conditions.in_flight
            if timeout is not None:
                estimate = sample.outcome.estimated_seconds or expected
                record.scorecard.add(Point(at, seconds, estimate, timeout, sample.timed_out, loaded, in_flight))
            if not (sample.timed_out or loaded):
                first_token = sample.outcome.first_token_seconds
                record.scorecard.add_usual(learnable(seconds), job.amounts, job.conditions, first_token)
            if sample.timed_out:
                record.timeouts += 1
                passed = sample.outcome.limit_passed or "whole_task"
                record.timeouts_by_limit[passed] = record.timeouts_by_limit.get(passed, 0) + 1
            record.samples += counted and not sample.timed_out
            if not record.samples or (record.samples == 1 and counted and not sample.timed_out):
                self.catalog.add(record)
            return counted

    def estimate(self, question: Question) -> Estimate:
        self._checked(question)
        with self._lock:
            return self.policy.estimate(question.query(), self.job(question))

    def quote(self, question: Question, fee: object) -> Quote:
        amount, planned = checks.fee(fee), with_output(question.workload, None)
        estimate = self.estimate(replace(question, workload=planned, worker=None, conditions=QUOTED))
        seconds, base = max(estimate.seconds, MIN_QUOTE_SECONDS), self.settings.base_vram
        weight = max(question.gpu.vram if question.gpu else int(question.min_vram or 0), base) / base
        priority = amount // (Fraction(seconds) * Fraction(weight))
        return Quote(estimated_seconds=seconds, vram_weight=weight, priority=priority, basis=estimate.basis)

    def deadline(self, question: Question) -> Deadline:
        checked_gpu(question.gpu)
        definition = self._checked(question)
        with self._lock:
            seconds, predicted, basis, stream = self.policy.limit(question.query(), self.job(question))
        if not (basis.samples or definition.has_initial_coefficients):  # nothing says how long it may take
            seconds, stream = max(seconds, self.settings.max_timeout_seconds), None
        timeout = math.ceil(clamped(seconds, self.settings))
        first_token, stall, trickle = stream or (timeout, timeout, timeout)
        return Deadline(
            timeout_seconds=timeout,
            unclamped_seconds=seconds,
            predicted_seconds=predicted,
            capped=seconds > self.settings.max_timeout_seconds,
            basis=basis,
            first_token_timeout_seconds=first_token,
            stall_timeout_seconds=stall,
            trickle_seconds=trickle,
            max_timeout_seconds=self.settings.max_timeout_seconds,
        )

    def coefficients(self, query: Query) -> dict[str, float]:
        definition = self.task_types[query.task_type]
        with self._lock:
            return definition.named(definition.public, self.policy.coefficients(query))

    def record(self, number: int) -> RecordSummary:
        """Records are numbered from 0, oldest first."""
        with self._lock:
            record: Record = self.catalog.by_number[number]
            card, definition = record.scorecard, self.task_types[record.task_type]
            return RecordSummary(
                task_type=record.task_type,
                gpu=record.gpu,
                model=record.model,
                samples=record.samples,
                timeouts=record.timeouts,
                timeouts_by_limit=dict(record.timeouts_by_limit),
                ready=record.samples >= self.settings.warmup_samples,
                coefficients=definition.named(definition.linear, record.linear(definition)),
                terms_seen=tuple([term.cause for n, term in enumerate(definition.linear) if record.has_seen(n)]),
                error=card.error if card.finished else None,
                miss_rate=card.miss_rate if card.tasks else None,
                assumed=tuple([t.cause for n, t in enumerate(definition.linear) if record.is_assumed(n, definition)]),
                **self.policy.trend(record)._asdict(),
            )

    def history(self, number: int) -> list[Point]:
        with self._lock:
            return list(self.catalog.by_number[number].scorecard.history())

    def worker(self, name: str) -> WorkerSummary:
        """The name may have been forgotten since the caller listed it."""
        with self._lock:
            return summarize(self.workers.get(name) or Worker(name), self.catalog)

    def outlook(self, name: str, model: Model) -> Outlook:
        with self._lock:
            worker = self.workers.get(name)
            if worker is None or (form := worker.forms.get(model.name)) is None:
                return Outlook(worker.samples if worker else 0)
            weights, pace = self.catalog.by_number[form.record].weights, worker.paces.get(form.record)
            slowdown = pace.slowdown if pace else 1.0
            return form.outlook(worker.samples, worker.recent, self._turns[model.name], weights, slowdown)

    def job(self, about: Question | Sample, worker: Worker | None = None) -> Job:
        """As a policy sees it."""
        conditions, workload = about.conditions, about.workload
        worker = worker or (self.workers.get(about.worker) if about.worker else None)
        known = worker is not None and bool(worker.last_model)
        if worker and known and conditions.model_switched is None:
            switched = must_load({about.model.name}, [worker.last_model], busy=bool(conditions.in_flight))
            conditions = replace(conditions, model_switched=switched)
        definition = self.task_types[workload.task_type]
        output = output_length(workload, self.settings.default_max_new_tokens)
        values = definition.values(workload, output, conditions.model_switched)
        new_worker = about.worker is not None and not known
        amounts, paces = definition.amounts(values), worker.paces if worker else {}
        return Job(definition, workload, *output_of(workload), amounts, values, conditions, paces, new_worker)

    def dump(self) -> Iterator[bytes]:
        """The whole state as lines of JSON. Nothing may be learned until the last line is out."""
        yield serialization.encode(list(self.workers.values()))
        yield serialization.encode(self._turns)
        yield serialization.encode(list(self._seen))
        yield from self.policy.dump()

    @classmethod
    def restored(cls, settings: Settings, lines: Iterable[bytes]) -> Self:
        engine, remaining = cls(settings), iter(lines)
        engine.workers = {worker.name: worker for worker in serialization.decode(next(remaining), list[Worker])}
        engine._turns = serialization.decode(next(remaining), dict[str, int])
        engine._seen = OrderedDict.fromkeys(serialization.decode(next(remaining), list[str]))
        engine.policy.restore(remaining)
        return engine

    def _remember(self, worker: Worker) -> None:
        """Past `max_workers`, the longest-unseen name is forgotten. What its tasks taught the records stays."""
        self.workers[worker.name], self._seen[worker.name] = worker, None
        self._seen.move_to_end(worker.name)
        if len(self._seen) > self.settings.max_workers:
            del self.workers[self._seen.popitem(last=False)[0]]

    def _checked(self, question: Question) -> Definition:
        definition = self.task_types[question.workload.task_type]
        definition.check(question.workload)
        return definition

    def _as_allowed(self, timeout: Sample) -> Sample:
        """A timeout's output is how far it got, and is dropped, since its deadline was set for its budget.

        The exception is a task that was stopped at the very deadline for that output. Its caller knew the length.
        """
        output, budget = output_of(timeout.workload)
        if output is None or budget is None:
            return timeout
        asked = Question(timeout.model, timeout.workload, timeout.gpu, None, timeout.worker, timeout.conditions)
        seconds = self.policy.limit(asked.query(), self.job(asked).beforehand()).seconds
        if math.floor(seconds) <= timeout.duration_seconds <= math.ceil(seconds):
            return timeout
        return replace(timeout, workload=with_output(timeout.workload, None))

    def _scored_timeout(self, record: Record, sample: Sample, job: Job) -> float | None:
        """The deadline that the task was given, or else would have been given; `None` if it is not to be scored.

        Timeouts and finished tasks alike count only once the record is ready. A timeout well short of our deadline
        was the caller's own, and keeps that deadline. Any other was stopped at its deadline.
        """
        if record.samples < self.settings.warmup_samples:
            return None
        job, duration = job.beforehand(), sample.duration_seconds
        timeout = shortest = sample.outcome.timeout_seconds
        if not (timeout and shortest):
            job = job if sample.timed_out else job.planned(self.settings)
            seconds, usual = self.policy.own_limit(record, job)
            # Tasks that time out together were all given their deadline before the first made it back off.
            timeout, shortest = math.ceil(clamped(seconds, self.settings)), clamped(usual, self.settings)
        met_deadline = sample.outcome.ended_by_silence or (sample.timed_out and duration >= NEARLY * shortest)
        return duration if met_deadline else timeout

    def _known_record(self, sample: Sample) -> Record | None:
        task_type = sample.workload.task_type
        record: Record | None = self.catalog.by_key.get((task_type, sample.gpu, sample.model))
        if sample.timed_out:
            # A task that never finished reported no dtype, so it goes to the likeliest record that matches.
            matching = self.catalog.on_gpu(task_type, sample.model, sample.gpu)
            record = max(matching, key=lambda found: found.samples, default=record)
        return record
