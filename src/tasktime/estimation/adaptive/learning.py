"""What a task that has ended teaches its record.

Every task shows what load there is, and whether it met its deadline. A finished one is usual, or it loaded the
model, or it is an outlier. The fit learns the first two, as if the median worker had run them.
"""

import math
from operator import sub
from typing import NamedTuple

from tasktime.domain.conditions import LEAST_LOAD_SECONDS
from tasktime.domain.sample import Outcome, Sample
from tasktime.estimation.adaptive.features import ALONE, Load
from tasktime.estimation.adaptive.fit import TINY_SECONDS, Fit, relative_noise
from tasktime.estimation.adaptive.forecast import Fitted, Forecast
from tasktime.estimation.adaptive.stream import Stream
from tasktime.estimation.adaptive.unknowns import HARDEST_LUCK, LONG_MEMORY, situation_of
from tasktime.estimation.policy import Job, Judge, clamped, learnable
from tasktime.estimation.records import dot
from tasktime.estimation.timeouts import NEARLY, Timeouts
from tasktime.estimation.workers import TASKS_JUDGED
from tasktime.task_types.definition import Vector

OUTLIER_RATIO = 5.0
"""A task this many times off is held back from the fit."""
NEW_WORKER_WEIGHT = 0.1
"""A name costs nothing to make up, so a worker's first task counts for this little in a run of outliers."""
MOST_HINDSIGHT = 2.0
"""The most by which a task is marked up for what the fit learned while it ran. The first burst teaches far more,
but was never forecast by the fit alone."""
CLIFF_ERROR = 1.25
"""While tasks end within this factor of their estimates, the fit needs no new cliff."""
_LARGEST_WEIGHT = 1e30


class Parts(NamedTuple):
    """A task, taken apart into work, waiting and loading the model."""

    duration: float
    outcome: Outcome
    amounts: Vector
    met: Load
    loaded: bool
    features: Vector
    seconds: float
    """These two leave out what the server timed by itself."""
    decoding_seconds: float | None


def learn(at_start: Forecast, sample: Sample, job: Job, judge: Judge) -> None:
    """`at_start` is the forecast for what was known then, and `job` has the conditions as they turned out."""
    record, settings, fitted = at_start.record, at_start.evidence.settings, at_start.fitted
    loaded = _loaded(at_start, sample)
    if fitted.layout.memory and record.samples and not (sample.timed_out or loaded):
        _look_for_cliff(at_start, sample)
    task = _taken_apart(fitted, sample, job, loaded)
    workers_fault = judge(task.features, task.seconds, max(task.met))

    # A task that a burst overtook is judged by the load that it met. It widens the room for bursts alone.
    seconds = 0.0 if task.met is ALONE else fitted.at_first_load(task.amounts)
    overtaken = seconds and task.met.beside > record.crowding.highest(at_start.job.conditions, seconds).beside
    forecast = at_start
    if overtaken or (loaded != fitted.loaded and not sample.timed_out):
        forecast = Forecast(at_start.evidence, job if overtaken else at_start.job, None if sample.timed_out else loaded)
    base_deadline = forecast.base_deadline()
    overrun = task.duration / clamped(base_deadline, settings)
    if sample.timed_out and not overtaken and task.duration >= NEARLY * (sample.outcome.timeout_seconds or math.inf):
        overrun = max(overrun, 1.0)  # its deadline was ours, though we would now give a longer one
    if not workers_fault and (record.silences or sample.outcome.first_token_seconds is not None):
        Stream(forecast).learn(sample, loaded)
    if sample.outcome.ended_by_silence:
        overrun = 0.0  # it says nothing of the whole task's deadline
    stands_for = _learn_miss(forecast, sample, base_deadline, overrun, workers_fault)
    if workers_fault and (record.samples or sample.timed_out):
        return

    if not (sample.timed_out or _learn_duration(forecast, task, stands_for, base_deadline)):
        return
    may_have_hung = sample.timed_out and (overrun >= NEARLY or sample.outcome.ended_by_silence)
    if record.fit:
        record.delays.count(job, loaded or (may_have_hung and _may_load_unannounced(job)), settings)
    if record.fit and not may_have_hung:  # a hung task stays for long, and meets loads that no honest one would
        tasks = record.samples + record.timeouts
        record.crowding.learn(task.met, at_start.job.conditions, seconds, tasks, settings.target_miss_rate)


def _loaded(forecast: Forecast, sample: Sample) -> bool:
    job, outcome = forecast.job, sample.outcome
    if job.conditions.model_switched:
        return True
    if outcome.load_seconds is not None:
        return outcome.load_seconds >= LEAST_LOAD_SECONDS
    if sample.timed_out or not (forecast.record.samples and _may_load_unannounced(job)):
        return False
    work = sample.duration_seconds - (outcome.wait_seconds or 0.0) - LEAST_LOAD_SECONDS
    return work > 0 and Forecast(forecast.evidence, job, loaded=False).luck_of(work) > HARDEST_LUCK


def _may_load_unannounced(job: Job) -> bool:
    return situation_of(job) in ("rested", "new worker")


def _taken_apart(fitted: Fitted, sample: Sample, job: Job, loaded: bool) -> Parts:
    record, layout = fitted.record, fitted.layout
    duration, wait = learnable(sample.duration_seconds), sample.outcome.wait_seconds
    load_seconds = sample.outcome.load_seconds if loaded else None
    seconds = learnable(duration - (load_seconds or 0.0) - (wait or 0.0))
    amounts = work = layout.amounts(job, None, fitted.cached_share, loaded, record.cliff)
    if load_seconds is not None:
        work = layout.amounts(job, None, fitted.cached_share, False, record.cliff)

    met = while_working = record.crowding.stated(job.conditions)
    if wait is not None and job.conditions.in_flight:
        while_working = Load(0.0, met.beside)
    elif wait is not None:
        # It waited for tasks that the caller could not see. They count as so many of the usual ones.
        ahead = wait / (fitted.seconds(record.usual_amounts) if record.samples else seconds)
        while_working = Load.of(0, job.conditions.mean_in_flight or 0)
        met = Load.of(ahead, max(ahead, while_working.beside))
    features = layout.features(work, while_working)
    return Parts(duration, sample.outcome, amounts, met, loaded, features, seconds, sample.decoding_seconds)


def _learn_miss(forecast: Forecast, sample: Sample, base_deadline: float, overrun: float, workers_fault: bool) -> int:
    """Tell the back-offs and the trials how the task did, and return how many tasks it stands for."""
    record, settings = forecast.record, forecast.evidence.settings
    if settings.timeout_multiplier and not forecast.evidence.prior:
        record.missed.clear()
        return 1
    if sample.timed_out and overrun < NEARLY:
        return 1
    if forecast.pace:
        forecast.pace.backoff.learn(overrun, sample.timed_out)
    if workers_fault or not (record.missed or sample.timed_out or overrun > 1):
        return 1
    timeouts, shared = record.missed.setdefault(forecast.kind(), Timeouts()), forecast.pace is not None
    if sample.timed_out:
        had_time = sample.duration_seconds >= NEARLY * clamped(forecast.trial_deadline(base_deadline), settings)
        timeouts.lengths_told = forecast.job.output is not None
        timeouts.timed_out(overrun, had_trial_time=had_time, shared=shared)
        return 1
    overdue = overrun > 1
    if timeouts.awaits_verdict and not timeouts.lengths_told:
        as_asked = Forecast(forecast.evidence, forecast.job.planned(settings)).base_deadline()
        overdue = sample.duration_seconds > clamped(as_asked, settings)
    return timeouts.finished(overrun, settings.target_miss_rate, overdue=overdue, shared=shared)


def _learn_duration(forecast: Forecast, task: Parts, stands_for: int, base_deadline: float) -> bool:
    """Returns whether the fit took the task."""
    record, evidence, job = forecast.record, forecast.evidence, forecast.job
    seconds, duration = task.seconds / forecast.slowdown, task.duration / forecast.slowdown
    if record.fit is None:
        _begin(forecast.fitted, task)
    expected = max(dot(record.weights, task.features), TINY_SECONDS)
    believable = forecast.trial_deadline(base_deadline) if task.duration > base_deadline else math.inf
    too_slow = seconds > OUTLIER_RATIO * max(*forecast.times, expected) or task.duration > believable
    is_outlier = record.samples >= TASKS_JUDGED and (too_slow or seconds < expected / OUTLIER_RATIO)

    if record.samples and not (is_outlier and (job.new_worker or task.loaded)):
        features = evidence.layout.features(task.amounts, task.met)
        if task.met is not ALONE:  # the fit has since learned from the tasks that ran beside this one
            duration *= min(record.past.change(features, round(max(task.met))), MOST_HINDSIGHT)
        if is_outlier and too_slow:
            record.delays.add_unexplained(record.samples, min(duration, believable), stands_for)
        else:
            record.luck.add(forecast.luck_of(duration), stands_for, evidence.levels)
        record.luck.learn_spread(math.log(duration / max(dot(record.weights, features), TINY_SECONDS)), task.met.weight)

    if not is_outlier:
        record.outliers.pop(task.loaded, None)
    elif _is_held_back(forecast, task, seconds / expected, too_slow):
        return False
    _refit(forecast.fitted, task, seconds, max(dot(record.weights, task.features), TINY_SECONDS))
    if job.output is not None:
        evidence.lengths.add(job.output, job.budget, stands_for, evidence.levels)
    return True


def _begin(fitted: Fitted, task: Parts) -> None:
    """Start from one task. It sets the speed, and the prior says how the time splits between the terms."""
    record, shape = fitted.record, (*fitted.weights, 0.0)[: len(task.amounts)]
    speed = task.seconds / max(dot(shape, task.features), TINY_SECONDS)
    record.weights = tuple([weight * speed for weight in shape])
    record.fit, record.usual_amounts = Fit.starting_from(record.weights, task.features), task.amounts


def _is_held_back(forecast: Forecast, task: Parts, times: float, too_slow: bool) -> bool:
    """An outlier is, until a run of them on one side shows that the fit is what is wrong. The fit then starts again.

    The run must be as long as the count of samples has binary digits: 4 after 10 samples, and 10 after 1,000.
    """
    record, run = forecast.record, forecast.record.outliers.get(task.loaded, 0.0)
    step = task.met.weight * (NEW_WORKER_WEIGHT if forecast.job.new_worker else 1)
    run = record.outliers[int(task.loaded)] = max(run, 0) + step if too_slow else min(run, 0) - step
    if task.loaded:  # a second odd load is the truth about loads, and says nothing about the other terms
        return abs(run) <= 1
    if abs(run) < record.samples.bit_length():
        return True
    exercised = {term for term, amount in enumerate(task.features) if amount}
    weights = tuple([weight * times if term in exercised else weight for term, weight in enumerate(record.weights)])
    record.weights = weights if sum(weights) < _LARGEST_WEIGHT else record.weights
    record.start_again(task.features)
    return False


def _look_for_cliff(forecast: Forecast, sample: Sample) -> None:
    """When a cliff is found or moves, the fit starts again, since it has been bending to follow the jump."""
    record, layout, amounts = forecast.record, forecast.evidence.layout, forecast.job.amounts
    assert layout.memory
    if sample.conditions.in_flight or sample.conditions.mean_in_flight or sample.outcome.wait_seconds:
        return
    seconds, expected = learnable(sample.duration_seconds) / forecast.slowdown, forecast.times[0]
    record.costs.add(amounts[layout.memory], seconds / amounts[layout.definition.curved[0]])
    if expected / CLIFF_ERROR < seconds < expected * CLIFF_ERROR:
        return
    cliff, before = record.costs.cliff(), record.cliff
    if (cliff and cliff.above) != (before and before.above):
        record.cliff = cliff
        record.start_again(scaled := forecast.fitted.amounts())
        record.extent.include(scaled)


def _refit(fitted: Fitted, task: Parts, seconds: float, expected: float) -> None:
    record, layout, fit, spread = fitted.record, fitted.layout, fitted.record.fit, fitted.record.luck.spread
    assert fit

    def learn_part(features: Vector, part: float) -> None:
        """A part that the server timed by itself teaches its own terms, and no other."""
        fit.open_terms(features, seconds + part, layout.doubt_shares)
        fit.learn_part(features, part, (seconds + dot(record.weights, features)) ** 2)

    fit.open_terms(task.features, seconds, layout.doubt_shares)
    fit.learn(task.features, seconds, relative_noise(seconds, expected, spread), spread, task.met.weight)
    if task.loaded and task.outcome.load_seconds is not None:
        learn_part(layout.only_loading(), task.outcome.load_seconds)
        record.delays.add_load(task.outcome.load_seconds)
    elif task.loaded:
        record.delays.add_load(record.weights[layout.loading] + seconds - expected)
    if task.decoding_seconds is not None and (fitted.job.output or 0) > 1:
        until_first = layout.amounts(fitted.job, 1, fitted.cached_share, task.loaded, None)
        decoding = layout.features(tuple(map(sub, task.amounts, until_first)), Load.of(0, task.met.beside))
        learn_part(decoding, task.decoding_seconds * seconds / task.seconds)
    if task.outcome.wait_seconds is not None and task.met.ahead:
        learn_part(layout.only_waiting(task.met.ahead), task.outcome.wait_seconds)

    weights = fit.weights()
    if sum(weights) < _LARGEST_WEIGHT:
        record.weights = weights
    else:  # sizes many orders of magnitude apart have exhausted the precision
        record.start_again(task.features)
    record.coefficients, record.not_told_apart = (), None
    record.past.add(record.weights)
    record.extent.include(task.amounts)
    record.crowding.include(task.met)
    rate = max(1 / (record.samples + 1), LONG_MEMORY)
    pairs = zip(record.usual_amounts, task.amounts, strict=True)
    record.usual_amounts = tuple([usual + rate * (amount - usual) for usual, amount in pairs])
    record.usual_cached_share += rate * (fitted.cached_share - record.usual_cached_share)
