"""An estimate with its causes and its range."""

import math
from statistics import fmean
from typing import NamedTuple

from tasktime.domain.answers import Basis, Estimate
from tasktime.estimation.adaptive.forecasting import Forecaster
from tasktime.estimation.adaptive.noise import Noise
from tasktime.estimation.policy import Job, terms_of
from tasktime.estimation.records import dot
from tasktime.estimation.tuning import Tuning
from tasktime.task_types.definition import Vector


class Outputs(NamedTuple):
    """A job at a short, the median and a long output. All three are the job itself where its output is known."""

    short: Job
    typical: Job
    long: Job


class Parts(NamedTuple):
    """What one record says, in seconds. The five after the first add up to it."""

    seconds: float
    alone: float
    """On the median worker with a cold cache, as the coefficients describe it."""
    model_switch: float
    """A load that is likely, though nobody announced it."""
    cache: float
    in_flight: float
    worker: float
    typical: float
    low: float
    high: float


def learned_parts(known: Forecaster, job: Job, outputs: Outputs, slowdown: float) -> Parts:
    amounts = known.likely_amounts(job)
    alone, cached = known.seconds(job.amounts), known.seconds(amounts)
    cold = known.seconds(known.layout.amounts(job, 0.0, loaded=bool(amounts[known.layout.loading])))
    busy = known.expected(job, amounts)
    short, typical, long = [
        slowdown * (busy if each is job else known.expected(each, known.likely_amounts(each))) for each in outputs
    ]
    low, high = known.learned.noise.range(known.learned.crowding.stated(job.conditions).news)
    causes = alone, cold - alone, cached - cold, busy - cached, (slowdown - 1) * busy
    return Parts(slowdown * busy, *causes, typical, low * short, high * long)


def guessed_parts(weights: Vector, job: Job, outputs: Outputs, tuning: Tuning) -> Parts:
    """From weights that are borrowed or initial."""
    times = math.pow(1 + (job.conditions.in_flight or 0), tuning.crowding)
    alone = dot(weights, job.amounts)
    short, typical, long = [times * dot(weights, each.amounts) for each in outputs]
    low, high = Noise.unknown(tuning).range(1)
    return Parts(times * alone, alone, 0.0, 0.0, (times - 1) * alone, 0.0, typical, low * short, high * long)


def estimate_of(parts: list[Parts], job: Job, coefficients: Vector, basis: Basis, assumed: tuple[str, ...]) -> Estimate:
    """The plain mean of what the records say."""
    mean = parts[0] if len(parts) == 1 else Parts(*map(fmean, zip(*parts, strict=True)))
    terms = terms_of(job, coefficients, mean.alone)
    terms["model_switch"] += mean.model_switch
    if not (terms["model_switch"] or job.definition.terms[job.definition.loads[0]].public):
        del terms["model_switch"]  # images and video name it only where there is a load
    others = {"cache": mean.cache, "in_flight": mean.in_flight, "worker": mean.worker}
    return Estimate(
        seconds=mean.seconds,
        typical_seconds=mean.typical,
        terms=terms | {cause: seconds for cause, seconds in others.items() if seconds},
        basis=basis,
        low_seconds=mean.low,
        high_seconds=mean.high,
        assumed=assumed,
    )
