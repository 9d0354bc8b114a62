"""The `adaptive` policy: which records answer a question, and how their forecasts become answers."""

import math
from collections.abc import Iterator
from statistics import fmean

from tasktime.domain.answers import Basis, Estimate
from tasktime.domain.distribution import Distribution
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Query
from tasktime.domain.sample import Sample
from tasktime.estimation import serialization
from tasktime.estimation.adaptive import learning
from tasktime.estimation.adaptive.features import Layout, Load
from tasktime.estimation.adaptive.forecast import Evidence, Forecast
from tasktime.estimation.adaptive.prior import Prior, prior_for
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.adaptive.speed_change import Moment, speed_change
from tasktime.estimation.adaptive.stream import Stream, usual_limits
from tasktime.estimation.adaptive.unknowns import Lengths, Levels
from tasktime.estimation.policy import Job, Judge, Lesson, Limit, Trend, basis_of, initial_weights, terms_of
from tasktime.estimation.records import Catalog, mean
from tasktime.estimation.serialization import packed
from tasktime.estimation.timeouts import FIRST_TRIAL_AFTER, TRIAL_SLOWDOWN
from tasktime.hardware.guess import Hardware
from tasktime.settings import Settings
from tasktime.task_types.definition import Definition, Vector
from tasktime.task_types.registry import TaskTypes

LOW, HIGH = 0.1, 0.9

_NO_LENGTHS = Lengths()
_ANY_GPU = Gpu("any", 1)


class AdaptivePolicy:
    def __init__(self, settings: Settings, task_types: TaskTypes, hardware: Hardware) -> None:
        self.catalog = Catalog[AdaptiveRecord]()
        self._settings, self._levels, self._hardware = settings, Levels.of(settings), hardware
        self._layouts = {definition.name: Layout(definition) for definition in task_types}
        self._lengths: dict[str, Lengths] = {}
        """By the model's name, since the length of an output does not depend on the GPU."""

    def limit(self, query: Query, job: Job) -> Limit:
        """Where several records match, as for a dtype of `auto`, the longest deadline stands."""
        forecasts = self.forecasts(query, job)
        seconds, longest = max([(forecast.deadline(), place) for place, forecast in enumerate(forecasts)])
        forecast = forecasts[longest]
        return Limit(seconds, forecast.typical_seconds, self._basis(forecasts), Stream(forecast).limits(seconds))

    def own_limit(self, record: AdaptiveRecord, job: Job) -> tuple[float, float]:
        forecast = self._forecast(record, job)
        return forecast.lengthened(base := forecast.base_deadline()), base

    def estimate(self, query: Query, job: Job) -> Estimate:
        """Where several records match, their plain mean."""
        forecasts, definition = self.forecasts(query, job), job.definition
        alone, model_load, *causes, seconds = map(fmean, zip(*map(_causes, forecasts), strict=True))
        prior = None if forecasts[0].record.samples else forecasts[0].evidence.prior
        terms = terms_of(job, prior.coefficients(definition) if prior else self.coefficients(query), alone)
        terms["model_switch"] += model_load
        if not (terms["model_switch"] or definition.terms[definition.loads[0]].public):
            del terms["model_switch"]  # images and video name it only where there is a load
        others = {cause: added for cause, added in zip(("cache", "in_flight", "worker"), causes, strict=True) if added}
        typical = fmean([forecast.typical_seconds for forecast in forecasts])
        distribution = self._distribution(forecasts, typical)
        first_tokens = [first for each in forecasts if (first := Stream(each).first_token_seconds())]
        assumed = [
            term.cause
            for index, term in enumerate(definition.linear)
            if all(forecast.record.is_assumed(index, definition) for forecast in forecasts)
        ]
        if "in_flight" in others and not any(each.record.crowding.shows_cost(job.conditions) for each in forecasts):
            assumed.append("in_flight")
        if "cache" in others and not any(each.record.has_seen(len(definition.terms)) for each in forecasts):
            assumed.append("cache")  # its amount comes after those of the terms
        return Estimate(
            seconds=seconds,
            typical_seconds=typical,
            terms=terms | others,
            basis=self._basis(forecasts),
            low_seconds=distribution.quantile(LOW),
            high_seconds=distribution.quantile(HIGH),
            assumed=tuple(assumed),
            distribution=distribution,
            first_token_seconds=fmean(first_tokens) if first_tokens else None,
            fits=self._fits(query, has_run=prior is None),
        )

    def coefficients(self, query: Query) -> Vector:
        """These are published, and their readers make deadlines of them. So they are never a guess from hardware."""
        definition = self._layouts[query.task_type].definition
        if records := self._matching(query):
            return mean([record.linear(definition) for record in records])
        return prior_for(query, definition, self.catalog, self._settings, None).coefficients(definition)

    def trend(self, record: AdaptiveRecord) -> Trend:
        if record.samples < self._settings.warmup_samples:
            return Trend()
        now, timed = self._moment(record), [each for each in record.silences.values() if each.first.bands]
        first_tokens = [math.exp(each.first.overall) + record.crowding.usual * each.queued_per_task for each in timed]
        return Trend(
            speed_change(record.moments[0] if record.moments else now, now),
            self._warning(record),
            fmean(first_tokens) if timed else None,
            *usual_limits(record, self._levels, self._settings),
        )

    def open(self, definition: Definition, gpu: Gpu, model: Model) -> AdaptiveRecord:
        initial = initial_weights(definition)
        linear = initial[: len(definition.linear)]
        return AdaptiveRecord(len(self.catalog), definition.name, gpu, model, initial, linear)

    def learn(self, record: AdaptiveRecord, sample: Sample, job: Job, judge: Judge) -> Lesson:
        if not sample.timed_out:
            # A task that timed out is filed under the dtype that it asked for, which workers may never use.
            for unproven in self.catalog.unproven_beside(record):
                if unproven is not record:
                    unproven.missed.clear()
        if record.model.name not in self._lengths:
            self._lengths[record.model.name] = Lengths()
        is_ready = record.samples >= self._settings.warmup_samples
        if is_ready and (not record.moments or record.moments[-1].is_outdated(record.samples)):
            record.moments = (*record.moments[-1:], self._moment(record))
        at_start = self._forecast(record, job.beforehand())
        learning.learn(at_start, sample, job, judge)
        return Lesson(True, at_start.typical_seconds)

    def dump(self) -> Iterator[bytes]:
        yield serialization.encode(self._lengths)
        yield from map(serialization.encode, self.catalog.by_key.values())

    def restore(self, lines: Iterator[bytes]) -> None:
        self._lengths = serialization.decode(next(lines), dict[str, Lengths])
        self.catalog.restore(serialization.decode(line, AdaptiveRecord) for line in lines)

    def forecasts(self, query: Query, job: Job) -> list[Forecast]:
        """With no record that has samples, one that has none answers from the prior."""
        if records := self._matching(query):
            return [self._forecast(record, job) for record in records]
        unproven = query.gpu and self.catalog.by_key.get((query.task_type, query.gpu, query.model))
        record = unproven or self.open(job.definition, query.gpu or _ANY_GPU, query.model)
        return [self._forecast(record, job, self._prior(query))]

    def _forecast(self, record: AdaptiveRecord, job: Job, prior: Prior | None = None) -> Forecast:
        if prior is None and record.samples < self._settings.warmup_samples:
            prior = self._prior(Query(record.task_type, record.model, record.gpu, 0))
        lengths = self._lengths.get(record.model.name, _NO_LENGTHS)
        return Forecast(
            Evidence(record, lengths, prior, self._layouts[record.task_type], self._levels, self._settings), job
        )

    def _prior(self, query: Query) -> Prior:
        return prior_for(query, self._layouts[query.task_type].definition, self.catalog, self._settings, self._hardware)

    def _fits(self, query: Query, *, has_run: bool) -> bool | None:
        """A GPU that has run the model has room enough somewhere, or else the model is smaller than its name says."""
        guess = query.gpu and self._hardware.guess(query.task_type, query.model, query.gpu)
        return guess.fits if guess and (guess.fits or not has_run) else None

    def _matching(self, query: Query) -> list[AdaptiveRecord]:
        if query.gpu:
            return self.catalog.on_gpu(query.task_type, query.model, query.gpu)
        return self.catalog.in_vram_range(query.task_type, query.model, query.min_vram, math.inf)

    def _distribution(self, forecasts: list[Forecast], typical: float) -> Distribution:
        """It passes through the deadline, also where that has been lengthened. Its range holds the typical time."""
        levels, points = self._levels, list(mean([forecast.quantiles() for forecast in forecasts]))
        if not self._settings.timeout_multiplier:
            deadline, level = max([forecast.deadline() for forecast in forecasts]), levels.deadline
            below, above = points[:level], points[level + 1 :]
            points = [*[min(each, deadline) for each in below], deadline, *[max(each, deadline) for each in above]]
        for level, share in enumerate(levels.shares):
            if not LOW < share < HIGH:
                points[level] = min(points[level], typical) if share <= LOW else max(points[level], typical)
        return Distribution(levels.shares, tuple(points))

    def _basis(self, forecasts: list[Forecast]) -> Basis:
        if (prior := forecasts[0].evidence.prior) and not forecasts[0].record.samples:
            return prior.basis
        outside = any(forecast.fitted.is_extrapolating() for forecast in forecasts)
        records = [forecast.record for forecast in forecasts]
        return basis_of(records, self._settings.warmup_samples, extrapolated=outside)

    def _moment(self, record: AdaptiveRecord) -> Moment:
        load = record.crowding.usual
        usual = self._layouts[record.task_type].features(record.usual_amounts, Load(load, load))
        return Moment(record.samples, packed(record.weights), packed(usual), record.luck.spread, load >= 1)

    def _warning(self, record: AdaptiveRecord) -> str | None:
        card, target = record.scorecard, self._settings.target_miss_rate
        if card.miss_rate < 2 * target or card.recent_misses < FIRST_TRIAL_AFTER:
            return None
        missed = f"{card.miss_rate:.2%} of recent tasks missed their deadline, and the target is {target:.2%}"
        if self._settings.timeout_multiplier:
            return f"{missed}: timeout_multiplier fixes the margin"
        if any(timeouts.found_hangs for timeouts in record.missed.values()):
            return (
                f"{missed}: an overdue task did not end in {TRIAL_SLOWDOWN:g} times its usual time, or in "
                "max_timeout_seconds, so such tasks are taken to have hung. If they are honest, report their durations"
            )
        return f"{missed}: the load or the speed changed, or it is not yet known whether they were slow or hung"


def _causes(forecast: Forecast) -> tuple[float, ...]:
    """The time alone on the median worker with a cold cache, as the coefficients describe it. Then what a likely
    model load, the cache, the load and the worker add to that, and the sum."""
    job, fitted, cliff = forecast.job, forecast.fitted, forecast.record.cliff
    alone = fitted.seconds(fitted.layout.amounts(job, None, 0.0, bool(job.conditions.model_switched), cliff))
    cold = fitted.seconds(fitted.layout.amounts(job, None, 0.0, fitted.loaded, cliff))
    cached, (busy, _) = fitted.seconds(fitted.amounts()), forecast.as_stated()
    return alone, cold - alone, cached - cold, busy - cached, (forecast.slowdown - 1) * busy, forecast.slowdown * busy
