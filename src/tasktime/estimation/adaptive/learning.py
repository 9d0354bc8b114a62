"""What a task that has ended teaches its record.

Every task shows what load there is, and whether it met its deadline. A finished one is usual, or it loaded the
model, or it is an outlier. The fit learns the first two, as if the median worker had run them.
"""

import math
from typing import NamedTuple

from tasktime.domain.conditions import LEAST_LOAD_SECONDS
from tasktime.domain.sample import Outcome, Sample
from tasktime.domain.workload import output_of
from tasktime.estimation.adaptive.features import Load
from tasktime.estimation.adaptive.fit import TINY_SECONDS, Fit, relative_noise
from tasktime.estimation.adaptive.forecast import Forecast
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


def learn(at_start: Forecast, sample: Sample, job: Job, judge: Judge) -> None:
    """`at_start` is the forecast for what was known then, and `job` has the conditions as they turned out."""
    record, settings = at_start.record, at_start.settings
    loaded = _loaded(at_start, sample)
    if record.samples and at_start.layout.memory and not (sample.timed_out or loaded):
        _look_for_cliff(at_start, sample)
    task = _taken_apart(at_start, sample, job, loaded)
    workers_fault = judge(task.features, task.seconds, max(task.met))

    # A task that a burst overtook is judged by the load that it met. It widens the room for bursts alone.
    seconds = at_start.at_first_load(task.amounts) if max(task.met) else 0.0
    overtaken = seconds and task.met.beside > record.crowding.highest(at_start.job.conditions, seconds).beside
    judged = job if overtaken else at_start.job
    forecast = at_start.again(judged, loaded=at_start.loaded if sample.timed_out else loaded)
    usual_deadline = forecast.usual_deadline()
    overrun = task.duration / clamped(usual_deadline, settings)
    if sample.timed_out and not overtaken and task.duration >= NEARLY * (sample.outcome.timeout_seconds or math.inf):
        overrun = max(overrun, 1.0)  # its deadline was ours, though we would now give a longer one
    stands_for = _learn_miss(forecast, sample, usual_deadline, overrun, workers_fault)
    if workers_fault and (record.samples or sample.timed_out):
        return

    if not sample.timed_out:
        _learn_duration(forecast, task, stands_for, usual_deadline)
    unexplained = sample.timed_out and overrun >= NEARLY
    if record.fit:
        record.delays.count(job, loaded or (unexplained and _may_load_unannounced(job)), settings)
    if record.fit and not unexplained:  # a hung task stays for long, and meets loads that no honest one would
        tasks = record.samples + record.timeouts
        record.crowding.learn(task.met, at_start.job.conditions, seconds, tasks, settings.target_miss_rate)


def _loaded(forecast: Forecast, sample: Sample) -> bool:
    if forecast.job.conditions.model_switched:
        return True
    if sample.outcome.load_seconds is not None:
        return sample.outcome.load_seconds >= LEAST_LOAD_SECONDS
    if sample.timed_out or not (forecast.record.samples and _may_load_unannounced(forecast.job)):
        return False
    work = sample.duration_seconds - (sample.outcome.wait_seconds or 0.0) - LEAST_LOAD_SECONDS
    return work > 0 and forecast.again(forecast.job, loaded=False).luck_of(work) > HARDEST_LUCK


def _may_load_unannounced(job: Job) -> bool:
    return situation_of(job) in ("rested", "new worker")


def _taken_apart(forecast: Forecast, sample: Sample, job: Job, loaded: bool) -> Parts:
    record, layout = forecast.record, forecast.layout
    duration, wait = learnable(sample.duration_seconds), sample.outcome.wait_seconds
    load_seconds = sample.outcome.load_seconds if loaded else None
    seconds = learnable(duration - (load_seconds or 0.0) - (wait or 0.0))
    amounts = work = layout.amounts(job, forecast.cached_share, loaded, record.cliff)
    if load_seconds is not None:
        work = layout.amounts(job, forecast.cached_share, False, record.cliff)

    met = while_working = record.crowding.stated(job.conditions)
    if wait is not None and job.conditions.in_flight:
        while_working = Load(0.0, met.beside)
    elif wait is not None:
        # It waited for tasks that the caller could not see. They count as so many of the usual ones.
        ahead = wait / (forecast.seconds(record.usual_amounts) if record.samples else seconds)
        while_working = Load.of(0, job.conditions.mean_in_flight or 0)
        met = Load.of(ahead, max(ahead, while_working.beside))
    return Parts(duration, sample.outcome, amounts, met, loaded, layout.features(work, while_working), seconds)


def _learn_miss(forecast: Forecast, sample: Sample, usual_deadline: float, overrun: float, workers_fault: bool) -> int:
    """Tell the back-offs and the trials how the task did, and return how many tasks it stands for."""
    record, settings, pace = forecast.record, forecast.settings, forecast.job.paces.get(forecast.record.number)
    if settings.timeout_multiplier and not forecast.prior:
        record.missed.clear()
        return 1
    if sample.timed_out and overrun < NEARLY:
        return 1
    if pace:
        pace.backoff.learn(overrun, sample.timed_out)
    if workers_fault or not (record.missed or sample.timed_out or overrun > 1):
        return 1
    timeouts, shared = record.missed.setdefault(forecast.kind(), Timeouts()), pace is not None
    if sample.timed_out:
        had_time = sample.duration_seconds >= NEARLY * clamped(forecast.trial_deadline(usual_deadline), settings)
        timeouts.lengths_told = output_of(sample.workload)[0] is not None
        timeouts.timed_out(overrun, had_trial_time=had_time, shared=shared)
        return 1
    overdue = overrun > 1
    if timeouts.awaits_verdict and not timeouts.lengths_told:
        as_asked = forecast.again(forecast.job.planned(settings), loaded=forecast.loaded).usual_deadline()
        overdue = sample.duration_seconds > clamped(as_asked, settings)
    return timeouts.finished(overrun, settings.target_miss_rate, overdue=overdue, shared=shared)


def _learn_duration(forecast: Forecast, task: Parts, stands_for: int, usual_deadline: float) -> None:
    record, settings, job = forecast.record, forecast.settings, forecast.job
    seconds, duration = task.seconds / forecast.slowdown, task.duration / forecast.slowdown
    if record.fit is None:
        _begin(forecast, task)
    expected = max(dot(record.weights, task.features), TINY_SECONDS)
    too_slow = seconds > OUTLIER_RATIO * max(forecast.times.hardest, expected)
    is_outlier = record.samples >= TASKS_JUDGED and (too_slow or seconds < expected / OUTLIER_RATIO)

    if record.samples and not (is_outlier and job.new_worker):
        features = forecast.layout.features(task.amounts, task.met)
        # The fit has since learned from the tasks that ran beside this one. It had not when this one was asked about.
        duration *= min(record.past.change(features, round(max(task.met))), 2) if max(task.met) else 1.0
        if is_outlier and too_slow:
            believable = min(duration, forecast.trial_deadline(usual_deadline))
            record.delays.add_unexplained(record.samples, believable, stands_for)
        else:
            record.luck.add(forecast.luck_of(duration), stands_for, settings)
        record.luck.learn_spread(math.log(duration / max(dot(record.weights, features), TINY_SECONDS)), task.met.weight)

    if not is_outlier:
        record.outliers.pop(task.loaded, None)
    elif _is_held_back(forecast, task, seconds / expected):
        return
    _refit(forecast, task, seconds)
    output, budget = output_of(job.workload)
    if output is not None:
        forecast.lengths.add(output, budget, stands_for, settings)


def _begin(forecast: Forecast, task: Parts) -> None:
    """Start from one task. It sets the speed, and the prior says how the time splits between the terms."""
    record, shape = forecast.record, (*forecast.weights, 0.0)[: len(task.amounts)]
    speed = task.seconds / max(dot(shape, task.features), TINY_SECONDS)
    record.weights = tuple([weight * speed for weight in shape])
    record.fit, record.usual_amounts = Fit.starting_from(record.weights, task.features), task.amounts


def _is_held_back(forecast: Forecast, task: Parts, times: float) -> bool:
    """An outlier is, until a run of them on one side shows that the fit is what is wrong. The fit then starts again.

    The run must be as long as the count of samples has binary digits: 4 after 10 samples, and 10 after 1,000.
    """
    record, step = forecast.record, task.met.weight * (NEW_WORKER_WEIGHT if forecast.job.new_worker else 1)
    run = record.outliers.get(task.loaded, 0.0)
    if task.loaded:  # a second odd load is the truth about loads, and says nothing about the other terms
        step = task.met.weight
    run = record.outliers[int(task.loaded)] = max(run, 0) + step if times > 1 else min(run, 0) - step
    if task.loaded:
        return abs(run) <= 1
    if abs(run) < record.samples.bit_length():
        return True
    exercised = {term for term, amount in enumerate(task.features) if amount}
    weights = tuple([weight * times if term in exercised else weight for term, weight in enumerate(record.weights)])
    record.weights = weights if sum(weights) < _LARGEST_WEIGHT else record.weights
    record.fit, record.outliers, record.delays.unexplained = Fit.starting_from(record.weights, task.features), {}, []
    return False


def _look_for_cliff(forecast: Forecast, sample: Sample) -> None:
    """When a cliff is found or moves, the fit starts again, since it has been bending to follow the jump."""
    record, layout, amounts = forecast.record, forecast.layout, forecast.job.amounts
    assert layout.memory
    if sample.conditions.in_flight or sample.conditions.mean_in_flight or sample.outcome.wait_seconds:
        return
    seconds = learnable(sample.duration_seconds) / forecast.slowdown
    record.costs.add(amounts[layout.memory], seconds / amounts[layout.definition.curved[0]])
    if abs(math.log(seconds / forecast.times.expected)) < math.log(1.25):
        return
    cliff, before = record.costs.cliff(), record.cliff
    if (cliff and cliff.above) != (before and before.above):
        record.cliff = cliff
        amounts = layout.amounts(forecast.job, 0.0, False, cliff)
        record.fit, record.outliers = Fit.starting_from(record.weights, amounts), {}
        record.delays.unexplained = []
        record.extent.include(amounts)


def _refit(forecast: Forecast, task: Parts, seconds: float) -> None:
    record, layout, fit, spread = forecast.record, forecast.layout, forecast.record.fit, forecast.record.luck.spread
    assert fit

    def learn_part(features: Vector, part: float) -> None:
        """A part that the server timed by itself teaches its own terms, and no other."""
        fit.open_terms(features, seconds + part, layout.doubt_shares)
        fit.learn_part(features, part, (seconds + dot(record.weights, features)) ** 2)

    expected = max(dot(record.weights, task.features), TINY_SECONDS)
    fit.open_terms(task.features, seconds, layout.doubt_shares)
    fit.learn(task.features, seconds, relative_noise(seconds, expected, spread), spread, task.met.weight)
    if task.loaded and task.outcome.load_seconds is not None:
        learn_part(layout.only_loading(), task.outcome.load_seconds)
        record.delays.add_load(task.outcome.load_seconds)
    elif task.loaded:
        record.delays.add_load(record.weights[layout.loading] + seconds - expected)
    if task.outcome.wait_seconds is not None and task.met.ahead:
        learn_part(layout.only_waiting(task.met.ahead), task.outcome.wait_seconds)

    weights = fit.weights()
    if sum(weights) < _LARGEST_WEIGHT:
        record.weights = weights
    else:  # sizes many orders of magnitude apart have exhausted the precision
        record.fit = Fit.starting_from(record.weights, task.features)
    record.coefficients, record.not_told_apart = (), None
    record.past.add(record.weights)
    record.extent.include(task.amounts)
    record.crowding.include(task.met)
    rate = max(1 / (record.samples + 1), LONG_MEMORY)
    pairs = zip(record.usual_amounts, task.amounts, strict=True)
    record.usual_amounts = tuple([usual + rate * (amount - usual) for usual, amount in pairs])
    record.usual_cached_share += rate * (forecast.cached_share - record.usual_cached_share)
