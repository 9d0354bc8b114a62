"""Where a job would finish first, and where each of a list of jobs should go."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tasktime.domain.answers import Estimate, Placement
from tasktime.domain.candidate import Candidate
from tasktime.domain.conditions import Conditions, must_load
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model, checked_model
from tasktime.domain.question import Question
from tasktime.domain.workload import Workload
from tasktime.estimation.engine import Engine

DOUBT = 1.25
"""A guess is ranked as if it took this many times as long, so it must be clearly better than a measurement."""
MOST_CANDIDATES, MOST_JOBS, MOST_PAIRS = 1000, 10_000, 100_000


class _Option(NamedTuple):
    candidate: Candidate
    estimate: Estimate

    def placement(self) -> Placement:
        wait = self.candidate.free_in_seconds
        return Placement(
            worker=self.candidate.worker,
            starts_in_seconds=wait,
            finishes_in_seconds=wait + self.estimate.typical_seconds,
            basis=self.estimate.basis,
        )


def rank(engine: Engine, model: Model, workload: Workload, candidates: Sequence[Candidate]) -> list[Placement]:
    return [option.placement() for option in _ranked(engine, model, workload, _checked(candidates))]


def schedule(
    engine: Engine, jobs: Sequence[tuple[Model, Workload]], candidates: Sequence[Candidate]
) -> list[Placement]:
    """Each job in turn goes where it would finish first, given where those before it went."""
    workers, jobs = {candidate.worker: candidate for candidate in _checked(candidates)}, list(jobs)
    if not all(isinstance(job, tuple | list) and len(job) == 2 for job in jobs):
        raise InvalidInput("jobs", "must be a list of pairs, each a Model and a Workload")
    if len(jobs) > MOST_JOBS or len(jobs) * len(workers) > MOST_PAIRS:
        raise InvalidInput("jobs", f"must be at most {MOST_JOBS:,}, and at most {MOST_PAIRS:,} times the candidates")
    if jobs and not workers:
        raise InvalidInput("candidates", "must name at least one worker")
    placements, last_models = [], dict[str, str]()
    for model, workload in jobs:
        for name, last in last_models.items():
            switched = must_load({checked_model(model).name}, [last])
            after = Conditions(in_flight=workers[name].conditions.in_flight, model_switched=switched)
            workers[name] = replace(workers[name], conditions=after)
        placement = _ranked(engine, model, workload, list(workers.values()))[0].placement()
        workers[placement.worker] = replace(workers[placement.worker], free_in_seconds=placement.finishes_in_seconds)
        last_models[placement.worker] = model.name
        placements.append(placement)
    return placements


def _ranked(engine: Engine, model: Model, workload: Workload, candidates: list[Candidate]) -> list[_Option]:
    options = [
        _Option(each, engine.estimate(Question(model, workload, each.gpu, None, each.worker, each.conditions)))
        for each in candidates
    ]
    measured = [option for option in options if not option.estimate.basis.cold_start]
    quickest = min((_alone(option.estimate) for option in measured), default=None)

    def order(option: _Option) -> tuple[float, int]:
        candidate, estimate = option
        seconds = estimate.typical_seconds
        if estimate.basis.cold_start and quickest is not None:
            if not (candidate.conditions.in_flight or candidate.free_in_seconds) and seconds > quickest:
                # A guess that is too gloomy would never be put to the test. So an idle worker is taken to be as
                # quick as the best, and less so with each of its own samples.
                known = min(estimate.basis.samples / engine.settings.warmup_samples, 1)
                seconds = math.pow(seconds, known) * math.pow(quickest, 1 - known)
            seconds *= DOUBT
        worker = engine.workers.get(candidate.worker)
        return candidate.free_in_seconds + seconds, worker.samples if worker else 0

    return sorted(options, key=order)


def _alone(estimate: Estimate) -> float:
    """The typical time without the share that is due to other requests."""
    return estimate.typical_seconds * (1 - estimate.terms.get("in_flight", 0) / (estimate.seconds or 1))


def _checked(candidates: Sequence[Candidate]) -> list[Candidate]:
    found = list(candidates)
    if len(found) > MOST_CANDIDATES or not all(isinstance(candidate, Candidate) for candidate in found):
        raise InvalidInput("candidates", f"must be a list of at most {MOST_CANDIDATES:,} Candidates")
    if len({candidate.worker for candidate in found}) < len(found):
        raise InvalidInput("candidates", "must each have a worker's name of their own")
    return found
