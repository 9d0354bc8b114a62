"""The `adaptive` policy: which records answer a question, and in what order a task is learned."""

import math

from tasktime.domain.answers import Basis, Estimate
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Query
from tasktime.domain.sample import Sample
from tasktime.domain.workload import output_of
from tasktime.estimation import serialization
from tasktime.estimation.adaptive.borrowing import Loan, borrow
from tasktime.estimation.adaptive.deadlines import Deadlines
from tasktime.estimation.adaptive.estimating import Outputs, estimate_of, guessed_parts, learned_parts
from tasktime.estimation.adaptive.features import Layout
from tasktime.estimation.adaptive.forecasting import Forecaster
from tasktime.estimation.adaptive.learning import begin, learn_conditions, learn_duration
from tasktime.estimation.adaptive.lengths import Lengths
from tasktime.estimation.adaptive.loading import is_suspect
from tasktime.estimation.adaptive.noise import OUTSIDE
from tasktime.estimation.adaptive.reading import Reading, read
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.policy import Allowance, Forecast, Job, Limit, averaged, basis_of, untrained
from tasktime.estimation.records import Catalog, dot
from tasktime.estimation.tuning import Tuning
from tasktime.settings import Settings
from tasktime.task_types.definition import Definition
from tasktime.task_types.registry import TaskTypes


class AdaptivePolicy:
    record_type = AdaptiveRecord

    def __init__(self, settings: Settings, task_types: TaskTypes, tuning: Tuning) -> None:
        self.catalog = Catalog[AdaptiveRecord]()
        self._settings, self._tuning = settings, tuning
        self._deadlines = Deadlines(self.catalog, settings, tuning)
        self._layouts = {definition.name: Layout(definition, tuning) for definition in task_types}
        self._initial = {definition.name: untrained(definition) for definition in task_types}
        self._lengths: dict[str, Lengths] = {}

    def open(self, definition: Definition, gpu: Gpu, model: Model) -> AdaptiveRecord:
        initial = self._initial[definition.name]
        return AdaptiveRecord(len(self.catalog), definition.name, gpu, model, initial.weights, initial.coefficients)

    def read(self, record: AdaptiveRecord, sample: Sample, job: Job) -> Reading:
        known = self._known(record) if record.learned else None
        return read(sample, job, self._layouts[record.task_type], known, self._tuning)

    def learn(self, record: AdaptiveRecord, sample: Sample, job: Job, reading: Reading, stray: bool) -> bool:
        if sample.timed_out:
            self._learn_timeout(record, job, reading, stray)
        else:
            self._learn_finish(record, job, reading, stray)
        return True

    def forecast(self, query: Query) -> Forecast:
        definition = self._layouts[query.task_type].definition
        if records := self._matching(query):
            return averaged(records, definition, basis_of(records, self._settings.warmup_samples))
        if loan := borrow(self.catalog, query):
            return Forecast(loan.weights, tuple([c * loan.ratio for c in loan.donor.linear(definition)]), loan.basis)
        return self._initial[query.task_type]

    def estimate(self, query: Query, job: Job) -> Estimate:
        forecast, records, outputs = self.forecast(query), self._matching(query), self._outputs(query.model, job)
        parts = [learned_parts(self._known(r), job, outputs, self._deadlines.slowdown(r, job)) for r in records]
        parts = parts or [guessed_parts(forecast.weights, job, outputs, self._tuning)]
        terms = enumerate(job.definition.linear)
        assumed = [term.cause for index, term in terms if all(r.is_assumed(index, job.definition) for r in records)]
        basis = self._basis(records, job) if records else forecast.basis
        return estimate_of(parts, job, forecast.coefficients, basis, tuple(assumed))

    def allowance(self, query: Query, job: Job) -> Allowance:
        longest = self._longest(query.model, job)
        job = longest or job
        if records := self._matching(query):
            basis, predicted = self._basis(records, job), max([self.expected(record, job) for record in records])
            seconds = max([self._deadlines.limit(self._known(record), job).seconds for record in records])
        else:
            start = self._start(query)
            basis, predicted = start.basis, dot(start.weights, job.amounts)
            seconds = self._deadlines.first(query, job, start.weights)
            if unproven := query.gpu and self.catalog.by_key.get((query.task_type, query.gpu, query.model)):
                seconds *= self._deadlines.backoff(unproven, job, bool(job.conditions.model_switched))
        return Allowance(predicted, seconds if longest else max(seconds, self._settings.max_timeout_seconds), basis)

    def expected(self, record: AdaptiveRecord, job: Job) -> float:
        known = self._known(record)
        return known.expected(job, known.likely_amounts(job)) * self._deadlines.slowdown(record, job)

    def limit(self, record: AdaptiveRecord, job: Job) -> Limit:
        if longest := self._longest(record.model, job):
            return self._deadlines.limit(self._known(record), longest)
        return Limit(self._settings.max_timeout_seconds, self._settings.max_timeout_seconds)

    def speed_change(self, record: AdaptiveRecord) -> float | None:
        return self._known(record).speed_change() if record.samples >= self._settings.warmup_samples else None

    def shared_state(self) -> bytes:
        return serialization.encode(self._lengths)

    def restore(self, shared_state: bytes) -> None:
        self._lengths = serialization.decode(shared_state, dict[str, Lengths])

    def _learn_finish(self, record: AdaptiveRecord, job: Job, reading: Reading, stray: bool) -> None:
        # A task that timed out is filed under the dtype that it asked for, which workers may never use.
        for unproven in self.catalog.unproven_beside(record):
            self._deadlines.learn(unproven, job, reading.loaded, overrun=0, timed_out=False, stray=False)
        if record.learned is None:
            begin(record, reading, self._start(_query_for(record)).weights, self._tuning)
            known, bound = self._known(record), math.inf
        else:
            known = self._known(record)
            loads = reading.loaded or known.may_load(job)
            bound, overrun = self._overrun(known, job, reading, loads)
            self._deadlines.learn(record, job, loads, overrun, timed_out=False, stray=stray)
            if stray:
                return
        learn_conditions(known, job, reading, reading.loaded)
        output, budget = output_of(job.workload)
        if learn_duration(known, job, reading, self._deadlines.slowdown(record, job), bound) and output is not None:
            lengths = self._lengths.get(record.model.name) or self._lengths.setdefault(record.model.name, Lengths())
            lengths.add(output, budget, self._settings.default_max_new_tokens, self._tuning)

    def _learn_timeout(self, record: AdaptiveRecord, job: Job, reading: Reading, stray: bool) -> None:
        longest = self._longest(record.model, job)
        if longest is None:
            return
        known = self._known(record) if record.learned else None
        if known:
            loads = known.may_load(job)
            overrun = self._overrun(known, longest, reading, loads)[1]
        else:
            query, loads = _query_for(record), bool(job.conditions.model_switched)
            overrun = reading.duration / self._deadlines.first(query, longest, self._start(query).weights)
        ours = overrun >= self._tuning.nearly  # a shorter limit says nothing about ours
        if ours:
            self._deadlines.learn(record, job, loads, overrun, timed_out=True, stray=stray)
        if known and not stray:
            learn_conditions(known, job, reading, reading.loaded or (ours and is_suspect(job, self._tuning)))

    def _overrun(self, known: Forecaster, job: Job, reading: Reading, loads: bool) -> tuple[float, float]:
        """The task's bound, and its time over its deadline without the back-off.

        A task that a burst overtook is judged by the load that it met. That miss widens the room for bursts alone.
        """
        at_start = job.beforehand()
        if at_start is not job:
            seconds = known.at_first_load(at_start, reading.amounts)
            allowed = known.learned.crowding.highest(at_start.conditions, seconds, self._tuning)
            job = job if reading.met.beside > allowed.beside else at_start
        bound = known.bound(job, loads)
        return bound, reading.duration / self._deadlines.without_backoff(known, job, bound)

    def _known(self, record: AdaptiveRecord) -> Forecaster:
        assert record.learned
        return Forecaster(record, record.learned, self._layouts[record.task_type], self._settings, self._tuning)

    def _start(self, query: Query) -> Loan | Forecast:
        return borrow(self.catalog, query) or self._initial[query.task_type]

    def _outputs(self, model: Model, job: Job) -> Outputs:
        (output, budget), lengths = output_of(job.workload), self._lengths.get(model.name)
        if output is not None or budget == 0 or not lengths or len(lengths.recent) < self._settings.warmup_samples:
            return Outputs(job, job, job)
        most = math.inf if budget is None else budget
        return Outputs(*[job.at(length) if length < most else job for length in lengths.quantiles(OUTSIDE)])

    def _longest(self, model: Model, job: Job) -> Job | None:
        """The job at the longest output to allow for, unless nothing says how long that is."""
        if output_of(job.workload) != (None, None):
            return job
        settings, lengths = self._settings, self._lengths.get(model.name)
        if lengths is None or lengths.unforced < settings.warmup_samples:
            return None
        return job.at(max(lengths.longest_likely(settings.target_miss_rate), settings.default_max_new_tokens))

    def _matching(self, query: Query) -> list[AdaptiveRecord]:
        if query.gpu:
            return self.catalog.on_gpu(query.task_type, query.model, query.gpu)
        return self.catalog.in_vram_range(query.task_type, query.model, query.min_vram, math.inf)

    def _basis(self, records: list[AdaptiveRecord], job: Job) -> Basis:
        outside = any(self._known(record).is_extrapolating(job) for record in records)
        return basis_of(records, self._settings.warmup_samples, extrapolated=outside)


def _query_for(record: AdaptiveRecord) -> Query:
    return Query(record.task_type, record.model, record.gpu, 0)
