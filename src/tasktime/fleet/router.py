"""Where a job would finish first. `rank`, the proxy and the LiteLLM callback all ask here.

1. The *belief* about a candidate is when the job would finish there: its wait, then the record's estimate for the
   load, cache and model that it would meet, at the worker's latest pace. Attempts that may fail are counted in, and so
   is the delay that it would cause to the other requests there.
2. Candidates go in the order of their beliefs. Those in whose memory the model cannot fit go last.
3. A worker that gets no work can never show that a belief is too gloomy. So an idle one also has a *hope*, which is
   the best that it might do. When the belief has gone stale and the hope beats every belief, it goes first, on *trial*.

Nothing here changes anything. docs/choose-a-worker.md gives examples.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from tasktime.domain.answers import Placement
from tasktime.domain.candidate import Candidate
from tasktime.domain.conditions import Conditions, must_load
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model, checked_model
from tasktime.domain.question import Question
from tasktime.domain.workload import Workload
from tasktime.estimation.engine import Engine

DOUBT = 1.25
"""A guess is ranked as if it took this many times as long, so it must be clearly better than a measurement."""
MUTUAL = 0.5
"""A job slows the others as much as they slow it, and on average they have half of their work left."""
MOST_CANDIDATES, MOST_JOBS, MOST_PAIRS = 1000, 10_000, 100_000


class Option:
    """What is believed and hoped of one candidate, in seconds from now."""

    def __init__(self, engine: Engine, model: Model, workload: Workload, candidate: Candidate) -> None:
        question = Question(model, workload, candidate.gpu, None, candidate.worker, candidate.conditions)
        self.candidate, self.estimate = candidate, engine.estimate(question)
        self.outlook = engine.outlook(candidate.worker, model)
        self.is_idle = not (candidate.conditions.in_flight or candidate.free_in_seconds)
        self.is_guess, self.cannot_fit = self.estimate.basis.cold_start, self.estimate.fits is False
        self._warmth = min(self.estimate.basis.samples / engine.settings.warmup_samples, 1)

        self._recorded = self._without("worker", self.estimate.typical_seconds)
        """On the median worker of its record."""
        self.seconds = self._recorded * self.outlook.pace
        """Of one attempt that finishes."""

    @property
    def alone_seconds(self) -> float:
        return self._without("in_flight", self.seconds)

    @property
    def is_new(self) -> bool:
        """It is idle, and has never finished a task."""
        return self.is_idle and self.is_guess and not (self.outlook.samples or self.cannot_fit)

    def belief(self, doubt: float) -> float:
        seconds = self.seconds * (doubt if self.is_guess else 1) + self._harm_seconds()
        return self._with_failures(seconds, self.outlook.spell.failure_chance(self.outlook.turn))

    def hope(self, quickest: float | None) -> float:
        """It may be as quick as it has ever been, as its peers are, or about as the `quickest` known worker is."""
        seconds = min(self.outlook.best_pace, self.outlook.pace, 1) * self._recorded
        if quickest is not None:
            quickest += self.estimate.terms.get("model_switch", 0)  # no hope spares it a model load
            if not self.is_guess:
                seconds = min(seconds, DOUBT * quickest)
            elif self.outlook.spell.is_long_ago(self.outlook.turn):  # its few tasks may all have been cold starts
                seconds = quickest / DOUBT
            else:  # each of its own samples takes away a part of that hope
                seconds = DOUBT * math.pow(self.seconds, self._warmth) * math.pow(quickest, 1 - self._warmth)
        return self._with_failures(seconds, self.outlook.spell.usual_failure_chance(self.outlook.turn))

    def is_due_a_trial(self, rivals: int) -> bool:
        spell = self.outlook.spell
        return (self.is_guess and not spell.failures) or spell.is_stale(self.outlook.turn, rivals)

    def placement(self) -> Placement:
        wait = self.candidate.free_in_seconds
        return Placement(
            worker=self.candidate.worker,
            starts_in_seconds=wait,
            finishes_in_seconds=wait + self.estimate.typical_seconds,
            basis=self.estimate.basis,
        )

    def _harm_seconds(self) -> float:
        """The delay to the other requests on the worker."""
        terms, conditions = self.estimate.terms, self.candidate.conditions
        others, slowing = conditions.in_flight or 0, MUTUAL * (self.seconds - self.alone_seconds)
        if conditions.model_switched:  # they stand for the traffic that loses its model meanwhile
            return others * self.alone_seconds + slowing
        if "input" in self.estimate.assumed or not terms.get("input"):
            return slowing
        # While a server reads a prompt, every answer under way on it waits. What is cached is charged nothing, so a
        # conversation leaves its cache only to finish sooner.
        unread = max(1 + terms.get("cache", 0) / terms["input"], 0)
        return unread * (others * terms["input"] + slowing)

    def _with_failures(self, seconds: float, hang_chance: float) -> float:
        """Each attempt that fails costs a whole one, and a hang costs its timeout besides. So to fail at once is
        never quick."""
        attempts = 1 / (1 - max(hang_chance, self.candidate.failure_chance))
        hangs = hang_chance / (1 - hang_chance)
        return self.candidate.free_in_seconds + attempts * seconds + hangs * self.outlook.lost_seconds

    def _without(self, cause: str, seconds: float) -> float:
        return seconds * (1 - self.estimate.terms.get(cause, 0) / (self.estimate.seconds or 1))


def ranked(engine: Engine, model: Model, workload: Workload, candidates: Sequence[Candidate]) -> list[Option]:
    options = [Option(engine, model, workload, candidate) for candidate in _with_known_caches(candidates)]
    quickest = min([option.alone_seconds for option in options if not option.is_guess], default=None)
    doubt = 1 if quickest is None else DOUBT
    options.sort(key=lambda option: (option.cannot_fit, option.belief(doubt), option.outlook.samples))
    idle = [each for each in options[1:] if each.is_idle and not each.cannot_fit]
    hopeful = [each for each in idle if each.hope(quickest) < options[0].belief(doubt)]
    if due := [option for option in hopeful if option.is_due_a_trial(len(hopeful))]:
        options.insert(0, options.pop(options.index(min(due, key=lambda option: option.hope(quickest)))))
    return options


def rank(engine: Engine, model: Model, workload: Workload, candidates: Sequence[Candidate]) -> list[Placement]:
    return [option.placement() for option in ranked(engine, model, workload, _checked(candidates))]


def schedule(
    engine: Engine, jobs: Sequence[tuple[Model, Workload]], candidates: Sequence[Candidate]
) -> list[Placement]:
    """Each job in turn goes where it would finish first, given where those before it went."""
    workers, jobs = {candidate.worker: candidate for candidate in _checked(candidates)}, list(jobs)
    if not all(isinstance(job, tuple | list) and len(job) == 2 for job in jobs):
        raise InvalidInput("jobs", "must be a list of pairs, each a Model and a Workload")
    if len(jobs) > MOST_JOBS or len(jobs) * len(workers) > MOST_PAIRS:
        raise InvalidInput("jobs", f"must be at most {MOST_JOBS:,}, and jobs times candidates at most {MOST_PAIRS:,}")
    if jobs and not workers:
        raise InvalidInput("candidates", "must name at least one worker")
    placements, last_models = [], dict[str, str]()
    for model, workload in jobs:
        for name, last in last_models.items():
            switched = must_load({checked_model(model).name}, [last])
            after = Conditions(in_flight=workers[name].conditions.in_flight, model_switched=switched)
            workers[name] = replace(workers[name], conditions=after)
        placement = ranked(engine, model, workload, list(workers.values()))[0].placement()
        workers[placement.worker] = replace(workers[placement.worker], free_in_seconds=placement.finishes_in_seconds)
        last_models[placement.worker] = model.name
        placements.append(placement)
    return placements


def _with_known_caches(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """A caller who knows where the prompt is cached knows that it is cached nowhere else."""
    if not any(candidate.conditions.cached_tokens for candidate in candidates):
        return candidates
    return [
        replace(each, conditions=replace(each.conditions, cached_tokens=each.conditions.cached_tokens or 0))
        for each in candidates
    ]


def _checked(candidates: Sequence[Candidate]) -> list[Candidate]:
    found = list(candidates)
    if len(found) > MOST_CANDIDATES or not all(isinstance(candidate, Candidate) for candidate in found):
        raise InvalidInput("candidates", f"must be a list of at most {MOST_CANDIDATES:,} Candidates")
    if len({candidate.worker for candidate in found}) < len(found):
        raise InvalidInput("candidates", "must each have a worker's name of their own")
    return found
