"""A task that has ended, taken apart into work, waiting and loading the model."""

from tasktime.domain.sample import Sample
from tasktime.estimation.adaptive.crowding import Crowding, Load
from tasktime.estimation.adaptive.features import Layout
from tasktime.estimation.adaptive.forecasting import Forecaster
from tasktime.estimation.adaptive.loading import is_suspect
from tasktime.estimation.policy import Job, Observation, learnable
from tasktime.estimation.tuning import Tuning
from tasktime.task_types.definition import Vector


class Reading(Observation, frozen=True, gc=False):
    """`features` and `seconds` leave out the parts that the server reported by themselves."""

    duration: float
    timed_out: bool
    amounts: Vector
    cached_share: float
    met: Load
    loaded: bool
    load_seconds: float | None
    wait_seconds: float | None


def read(sample: Sample, job: Job, layout: Layout, known: Forecaster | None, tuning: Tuning) -> Reading:
    duration, wait = learnable(sample.duration_seconds), sample.outcome.wait_seconds
    loaded = _loaded(sample, job, known, tuning)
    load_seconds = sample.outcome.load_seconds if loaded else None
    seconds = learnable(duration - (load_seconds or 0.0) - (wait or 0.0))
    cached_share = known.cached_share(job) if known else job.cached_share or 0.0
    amounts = work = layout.amounts(job, cached_share, loaded)
    if load_seconds is not None:
        work = layout.amounts(job, cached_share, loaded=False)

    met = while_working = (known.learned.crowding if known else Crowding()).stated(job.conditions)
    if wait is not None and job.conditions.in_flight:
        while_working = Load(0.0, met.beside)
    elif wait is not None:
        # It waited for tasks that the caller could not see. They count as so many of the usual ones.
        ahead = wait / (known.seconds(known.learned.usual_amounts) if known else seconds)
        while_working = Load.of(0, job.conditions.mean_in_flight or 0)
        met = Load.of(ahead, max(ahead, while_working.beside))
    features = layout.features(work, while_working)
    return Reading(
        features, seconds, max(met), duration, sample.timed_out, amounts, cached_share, met, loaded, load_seconds, wait
    )


def _loaded(sample: Sample, job: Job, known: Forecaster | None, tuning: Tuning) -> bool:
    if job.conditions.model_switched:
        return True
    if sample.outcome.load_seconds is not None:
        return sample.outcome.load_seconds >= tuning.least_load_seconds
    if known is None or sample.timed_out or not is_suspect(job, tuning):
        return False
    explained = known.cushioned(job, known.bound(job, loaded=False)) + (sample.outcome.wait_seconds or 0.0)
    return sample.duration_seconds >= explained + tuning.least_load_seconds
