"""What a task teaches the fit. A finished task is usual, or it loaded the model, or it is an outlier."""

import math

from tasktime.estimation.adaptive.extent import Extent
from tasktime.estimation.adaptive.fit import TINY_SECONDS, Fit, relative_noise
from tasktime.estimation.adaptive.forecasting import Forecaster
from tasktime.estimation.adaptive.noise import Noise
from tasktime.estimation.adaptive.reading import Reading
from tasktime.estimation.adaptive.record import AdaptiveRecord, Learned
from tasktime.estimation.policy import Job
from tasktime.estimation.records import dot
from tasktime.estimation.tuning import Tuning
from tasktime.task_types.definition import Vector

LARGEST_WEIGHT = 1e30


def begin(record: AdaptiveRecord, reading: Reading, shape: Vector, tuning: Tuning) -> None:
    """Start from one task. It sets the speed, and `shape` says how the time splits between the terms."""
    shape = (*shape, 0.0)[: len(reading.amounts)]
    speed = reading.seconds / max(dot(shape, reading.features), TINY_SECONDS)
    record.weights = tuple([weight * speed for weight in shape])
    fit, extent = Fit.starting_from(record.weights, reading.features, tuning), Extent.of(reading.amounts)
    record.learned = Learned(fit, extent, Noise.unknown(tuning), reading.amounts, reading.cached_share)


def learn_conditions(known: Forecaster, job: Job, reading: Reading, loaded: bool) -> None:
    """How often there is load, and a model load."""
    record, learned, miss_rate = known.record, known.learned, known.settings.target_miss_rate
    learned.loading.count(job, loaded, miss_rate, known.tuning)
    if reading.load or learned.crowding.peak:
        at_start, tasks = job.beforehand(), record.samples + record.timeouts
        seconds = known.at_first_load(at_start, reading.amounts)
        learned.crowding.learn(reading.met, at_start.conditions, seconds, tasks, miss_rate, known.tuning)


def learn_duration(known: Forecaster, job: Job, reading: Reading, slowdown: float, bound: float) -> bool:
    """Learn a finished task as if the median worker had run it, and say whether the fit took it.

    `slowdown` is its worker's, and `bound` the longest that it should have taken.
    """
    expected = max(dot(known.record.weights, reading.features), TINY_SECONDS)
    seconds, ratio = reading.seconds / slowdown, known.tuning.outlier_ratio
    if known.record.samples:
        _learn_noise(known, job, reading, slowdown)
    if known.record.samples < known.tuning.tasks_judged or expected / ratio <= seconds <= max(bound, expected) * ratio:
        known.learned.outliers.pop(reading.loaded, None)
    elif _is_held_back(known, reading, seconds / expected):
        return False
    _refit(known, reading, seconds)
    return True


def _learn_noise(known: Forecaster, job: Job, reading: Reading, slowdown: float) -> None:
    seconds, learned = reading.duration / slowdown, known.learned
    features = known.layout.features(reading.amounts, reading.met)
    fitted = forecast = max(dot(known.record.weights, features), TINY_SECONDS)
    if reading.load:
        forecast = known.expected(job.beforehand(), reading.amounts)
        # The fit has since learned from the tasks that ran beside this one. It had not when this one was asked about.
        seconds *= learned.past.change(features, round(reading.load))
    learned.noise.learn(math.log(seconds / fitted), math.log(seconds / forecast), reading.met.news, known.tuning)


def _is_held_back(known: Forecaster, reading: Reading, times: float) -> bool:
    """An outlier is, until a run of them on one side shows that the fit is what is wrong. The fit then starts again.

    The run must be as long as the count of samples has binary digits: 4 after 10 samples, and 10 after 1,000.
    """
    record, learned, news = known.record, known.learned, reading.met.news
    run = learned.outliers.get(reading.loaded, 0.0)
    run = learned.outliers[int(reading.loaded)] = max(run, 0) + news if times > 1 else min(run, 0) - news
    if reading.loaded:  # a second odd load is the truth about loads, and says nothing about the other terms
        return abs(run) <= 1
    if abs(run) < record.samples.bit_length():
        return True
    exercised = {term for term, amount in enumerate(reading.features) if amount}
    weights = tuple([weight * times if term in exercised else weight for term, weight in enumerate(record.weights)])
    record.weights = weights if sum(weights) < LARGEST_WEIGHT else record.weights
    learned.fit, learned.outliers = Fit.starting_from(record.weights, reading.features, known.tuning), {}
    return False


def _refit(known: Forecaster, reading: Reading, seconds: float) -> None:
    record, learned, layout, tuning = known.record, known.learned, known.layout, known.tuning
    fit, spread = learned.fit, learned.noise.spread
    expected = max(dot(record.weights, reading.features), TINY_SECONDS)
    fit.open_terms(reading.features, seconds, layout.first_doubts)
    noise = relative_noise(seconds, expected, spread, tuning)
    fit.learn(reading.features, seconds, noise, spread, reading.met.news, tuning)
    if reading.load_seconds is not None:
        _learn_part(known, layout.only_loading(), reading.load_seconds, seconds)
        learned.loading.took(reading.load_seconds, tuning)
    elif reading.loaded:
        learned.loading.took(record.weights[layout.loading] + seconds - expected, tuning)
    if reading.wait_seconds is not None and reading.met.ahead:
        _learn_part(known, layout.only_waiting(reading.met.ahead), reading.wait_seconds, seconds)

    weights = fit.weights()
    if sum(weights) < LARGEST_WEIGHT:
        record.weights = weights
    else:  # sizes many orders of magnitude apart have exhausted the precision
        learned.fit = Fit.starting_from(record.weights, reading.features, tuning)
    record.coefficients, record.not_told_apart = (), None
    learned.past.add(record.weights)
    learned.extent.include(reading.amounts)
    learned.crowding.include(reading.met)
    rate = max(1 / (record.samples + 1), tuning.long_memory)
    pairs = zip(learned.usual_amounts, reading.amounts, strict=True)
    learned.usual_amounts = tuple([usual + rate * (amount - usual) for usual, amount in pairs])
    learned.usual_cached_share += rate * (reading.cached_share - learned.usual_cached_share)


def _learn_part(known: Forecaster, features: Vector, part: float, beside: float) -> None:
    """A part that the server reported teaches its own terms, and no other."""
    fit, whole = known.learned.fit, beside + dot(known.record.weights, features)
    fit.open_terms(features, beside + part, known.layout.first_doubts)
    fit.learn_part(features, part, whole**2, known.tuning)
