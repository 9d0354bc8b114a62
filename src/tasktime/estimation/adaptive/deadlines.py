"""How a deadline is put together, and what a task that met it or missed it teaches.

deadline = (bound + cushion) × widening × the worker's slowdown × back-off
"""

from tasktime.domain.question import Query
from tasktime.domain.workload import output_of
from tasktime.estimation.adaptive.fit import TINY_SECONDS
from tasktime.estimation.adaptive.forecasting import Forecaster
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.backoff import Backoff
from tasktime.estimation.policy import RELAY_MULTIPLIER, Job, Limit
from tasktime.estimation.records import Catalog, dot
from tasktime.estimation.tuning import Tuning
from tasktime.settings import Settings
from tasktime.task_types.definition import Vector


class Deadlines:
    """An `overrun` is a task's time over its deadline without the back-off."""

    def __init__(self, catalog: Catalog[AdaptiveRecord], settings: Settings, tuning: Tuning) -> None:
        self._catalog, self._settings, self._tuning = catalog, settings, tuning

    def limit(self, known: Forecaster, job: Job) -> Limit:
        loads = known.may_load(job)
        seconds = self.without_backoff(known, job, known.bound(job, loads))
        return Limit(seconds * self.backoff(known.record, job, loads), seconds)

    def without_backoff(self, known: Forecaster, job: Job, bound: float) -> float:
        record = known.record
        if self._settings.timeout_multiplier:
            seconds = bound * self._settings.timeout_multiplier
        else:
            seconds = known.cushioned(job, bound) * known.learned.widening.factor(self._tuning)
        if record.samples < self._settings.warmup_samples:
            seconds = max(seconds, self._cold(Query(record.task_type, record.model, record.gpu, 0), job, ()))
        # A fast worker keeps its peers' deadline, since a few cache hits look just like speed.
        return seconds * max(self.slowdown(record, job), 1.0)

    def first(self, query: Query, job: Job, borrowed: Vector) -> float:
        """With nothing learned, tasks are taken to wait for one another."""
        others = max(job.conditions.in_flight or 0, job.conditions.mean_in_flight or 0)
        return self._cold(query, job, borrowed) * (1 + others)

    def slowdown(self, record: AdaptiveRecord, job: Job) -> float:
        """How many times as long as the median worker the job's worker takes."""
        pace = job.paces.get(record.number)
        return min(pace.slowdown, self._settings.max_worker_slowdown) if pace else 1.0

    def backoff(self, record: AdaptiveRecord, job: Job, loads: bool) -> float:
        """The longest of the worker's and the record's."""
        factor = self._workers_backoff(record, job)
        for kind in _kinds(job, loads) if record.backoffs else ():
            factor = max(factor, record.backoffs.get(kind, Backoff()).factor)
        return factor

    def learn(
        self, record: AdaptiveRecord, job: Job, loads: bool, overrun: float, timed_out: bool, stray: bool
    ) -> None:
        ready = record.learned is not None and record.samples >= self._settings.warmup_samples
        if ready and self._settings.timeout_multiplier:
            record.backoffs.clear()
            return
        if record.learned and ready and not stray:
            if not timed_out:
                own = overrun / self._workers_backoff(record, job)
                record.learned.widening.finished(own, self._settings.target_miss_rate, self._tuning)
            elif self.backoff(record, job, loads) == 1:  # a run of timeouts is a change of speed, not noise
                record.learned.widening.timed_out(overrun, self._tuning)
        if pace := job.paces.get(record.number):
            pace.backoff.learn(overrun, timed_out, self._tuning)
        if not stray:
            self._back_off(record, job, _kinds(job, loads), overrun, timed_out)

    def _back_off(self, record: AdaptiveRecord, job: Job, kinds: list[str], overrun: float, timed_out: bool) -> None:
        missed_before, record.last_missed = record.last_missed, timed_out or overrun > 1
        if not timed_out and output_of(job.workload)[1] is None:  # its length is about to be learned
            record.backoffs.pop("no budget", None)
        if not record.last_missed:
            for kind in kinds:
                record.backoffs.pop(kind, None)
            return
        # Where workers share the record, one miss may be one worker's fault. It takes two in a row.
        for kind in kinds if missed_before or record.number not in job.paces else kinds[1:]:
            record.backoffs.setdefault(kind, Backoff()).learn(overrun, timed_out, self._tuning)

    def _workers_backoff(self, record: AdaptiveRecord, job: Job) -> float:
        """With its slowdown, it stays within `max_worker_slowdown`."""
        pace = job.paces.get(record.number)
        if pace is None or pace.backoff.factor == 1:
            return 1.0
        return min(pace.backoff.factor, self._settings.max_worker_slowdown / max(self.slowdown(record, job), 1.0))

    def _cold(self, query: Query, job: Job, borrowed: Vector) -> float:
        """Relay's rule: a multiple of the longest that the initial coefficients, or the model's ready records of this
        VRAM, would take. Borrowed weights are one more rival."""
        assert query.gpu
        alike = self._catalog.by_vram.get((query.task_type, query.model.name, query.gpu.vram), ())
        rivals = [record.weights for record in alike if record.samples >= self._settings.warmup_samples]
        initial = tuple([term.initial or 0.0 for term in job.definition.linear])
        longest = max([dot(weights, job.amounts) for weights in (initial, borrowed, *rivals)])
        return max(longest, TINY_SECONDS) * (self._settings.timeout_multiplier or RELAY_MULTIPLIER)


def _kinds(job: Job, loads: bool) -> list[str]:
    """The record's back-offs that apply to a task, the one for any task first.

    A task with no budget or with a model load has its own, so that quick tasks in between cannot keep it dying.
    """
    kinds = ["any"]
    if output_of(job.workload) == (None, None):
        kinds.append("no budget")
    if loads:
        kinds.append("load")
    return kinds
