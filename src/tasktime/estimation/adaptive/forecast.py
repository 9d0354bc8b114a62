"""One distribution of a job's duration, given what is known at its start, and the deadline that is read from it.

1. For one length of output, the fit gives two times. The *expected* one takes the usual case for whatever is not
   stated. The *hardest* one takes a cold cache, the highest likely load, and room for sizes never seen.
2. Luck moves a task away from the expected time, by so many spreads. Bad luck also moves it towards the hardest.
3. The output's length and luck are taken to be independent, so they are seldom both at their worst. A quantile
   shares its rarity between them in four ways, and is the longest of the four results. This is the inverse
   first-order reliability method (IFORM), with which engineers combine wind and waves.
4. A delay, such as a model load, lengthens the quantiles that are rarer than it is.

The deadline is the duration that has the miss rate beyond it. Where the record's own tasks cannot vouch for that,
as after timeouts, it is lengthened. docs/method.md works through an example.
"""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

from tasktime.domain.workload import LlmWorkload, output_of
from tasktime.estimation.adaptive.features import ALONE, Layout, Load
from tasktime.estimation.adaptive.fit import TINY_SECONDS
from tasktime.estimation.adaptive.prior import Prior
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.adaptive.unknowns import (
    DELAY_ROOM,
    HARDEST_LUCK,
    Lengths,
    levels_of,
    situation_of,
)
from tasktime.estimation.policy import Job, clamped
from tasktime.estimation.records import dot
from tasktime.estimation.serialization import Array
from tasktime.estimation.timeouts import BACKOFF_STEP, TRIAL_SLOWDOWN
from tasktime.settings import Settings
from tasktime.task_types.definition import Vector

JITTER = 0.25
"""Short jobs meet the same hitches as the usual job, so a spread is taken of a job's time and this share of that."""
SHARED_LUCK = 1.25
"""Tasks that overlap share their luck, so those just before a task show too little of what may yet come to it."""
GROWTH = 1.2
"""A job k times the largest seen may take k to this power times as long."""
CROWDING = 0.7
"""At k times the highest load seen, a job is expected to take k to this power times as long. At worst it takes k."""


class Times(NamedTuple):
    """A job at one length of output, on the median worker."""

    expected: float
    hardest: float


class Forecast:
    """What one record says of one job. It changes nothing.

    `prior` is there while the record is not ready. With `loaded`, whether the model is loaded first is known.
    """

    def __init__(
        self,
        record: AdaptiveRecord,
        job: Job,
        layout: Layout,
        lengths: Lengths,
        prior: Prior | None,
        settings: Settings,
        loaded: bool | None = None,
    ) -> None:
        self.record, self.job, self.layout, self.lengths, self.settings = record, job, layout, lengths, settings
        self.prior, self._rate, self._levels = prior, settings.target_miss_rate, levels_of(settings.target_miss_rate)
        self.weights = prior.weights if prior and not record.samples else record.weights
        self.loaded = record.delays.is_load_likely(job) if loaded is None else loaded
        self.cached_share = record.usual_cached_share if job.cached_share is None else job.cached_share
        self._pace = job.paces.get(record.number)
        self.slowdown = min(self._pace.slowdown, settings.max_worker_slowdown) if self._pace else 1.0
        self._is_quiet = not (record.crowding.peak or job.conditions.in_flight or job.conditions.mean_in_flight)
        self._jitter_seconds = JITTER * dot(self.weights, record.usual_amounts)
        shared = not self._is_quiet and max(record.crowding.stated(job.conditions)) >= 1
        self._luck_scale = SHARED_LUCK if shared and record.luck.learned is not None else 1.0
        self._delays = self._possible_delays()

        output, self._budget = output_of(job.workload)
        self._is_open = output is None and self._budget != 0
        self._outputs, self._are_shown = lengths.for_budget(self._budget) if self._is_open else (None, False)
        self.typical = job
        """The job at its usual length of output."""
        if self._outputs is not None:
            self._most = math.inf if self._budget is None else self._budget
            self._usual_length = min(self._outputs.item(self._levels.median, 0), self._most)
            self._lines: dict[bool, tuple[float, Times]] = {}
            self.typical = job.at(self._usual_length)
        self.times = self._times_of(self.typical)
        self._stated = self.times if self.typical is job else None
        self.typical_seconds = self.times.expected * self.slowdown

    def again(self, job: Job, *, loaded: bool) -> "Forecast":
        """For the same task, with more known of it."""
        if job is self.job and loaded == self.loaded:
            return self
        return Forecast(self.record, job, self.layout, self.lengths, self.prior, self.settings, loaded)

    # The deadline

    def deadline(self) -> float:
        """Before `min_timeout_seconds` and `max_timeout_seconds`."""
        return self.lengthened(self.usual_deadline())

    def usual_deadline(self) -> float:
        """The deadline while there are no timeouts to explain."""
        settings, job, level = self.settings, self.job, self._levels.deadline
        covers_budget = self._budget is not None and (settings.cover_full_budget or not self._are_shown)
        outputs = None if covers_budget else self._outputs
        if settings.timeout_multiplier:
            _, hardest = self.as_stated if outputs is None else self._times_at(outputs.item(level, 0))
            delay = max([seconds for chance, seconds in self._delays if chance > self._rate], default=0.0)
            seconds = (hardest + delay) * settings.timeout_multiplier
        else:
            seconds = self._quantile(level, outputs)
        if self.prior:
            seconds = max(seconds, self.prior.least_deadline(job))
        # A fast worker keeps its peers' deadline, since a few cache hits look just like speed.
        seconds *= max(self.slowdown, 1.0)
        if self._is_open and self._budget is None and not self._are_shown:  # nothing says how long it may take
            return max(seconds, settings.max_timeout_seconds)
        return seconds

    def lengthened(self, usual_deadline: float) -> float:
        """With the back-off of the record or of the worker, or with the time that a trial gives."""
        timeouts, factor = self.record.missed and self.record.missed.get(self.kind()), 1.0
        if self._pace:  # with its slowdown, a worker's stays within `max_worker_slowdown`
            factor = min(self._pace.backoff.factor, self.settings.max_worker_slowdown / max(self.slowdown, 1.0))
        if timeouts:
            factor = max(factor, timeouts.backoff.factor)
        seconds = usual_deadline if factor == 1 else factor * clamped(usual_deadline, self.settings)
        return max(seconds, self.trial_deadline(usual_deadline)) if timeouts and timeouts.trial_tasks_left else seconds

    def trial_deadline(self, usual_deadline: float) -> float:
        slow = TRIAL_SLOWDOWN * self.typical_seconds + self._load_seconds()
        return max(slow, BACKOFF_STEP * clamped(usual_deadline, self.settings))

    def kind(self) -> str:
        """Tasks of one kind share their timeouts. So those of new workers lengthen nobody else's deadlines, and
        small tasks on warm workers cannot keep the large and the cold ones dying."""
        situation = situation_of(self.job)
        if self.job.new_worker:
            return "new worker"
        if situation in ("switching", "rested"):
            return "load"
        known_beforehand = self.job.at(0) if isinstance(self.job.workload, LlmWorkload) else self.job
        return "larger" if self.record.extent.times_beyond(self.amounts(known_beforehand)) > 1 else "usual"

    # The distribution

    def quantiles(self) -> Vector:
        """The duration on the job's worker at each of the levels."""
        levels = range(len(self._levels.shares))
        return tuple(accumulate([self._quantile(level, self._outputs) * self.slowdown for level in levels], max))

    def _quantile(self, level: int, outputs: Array | None) -> float:
        shares, seconds = self._levels.shares, self._undelayed(level, outputs)
        for chance, delay in self._delays:
            if (among_delayed := 1 - (1 - shares[level]) / chance) > 0:
                seconds = max(seconds, delay + self._undelayed(bisect_left(shares, among_delayed), outputs))
        return seconds

    def _undelayed(self, level: int, outputs: Array | None) -> float:
        """With no `outputs`, the job has the length that it states, and luck is the only unknown."""
        lucks = [luck * self._luck_scale for luck in self.record.luck.at(level, self._rate)]
        if outputs is None:
            return self._with_luck(*self.as_stated, lucks[0])
        pairs = zip(outputs[level].tolist(), reversed(lucks), strict=True)
        found = [self._with_luck(*self._times_at(length), luck) for length, luck in pairs]
        return max(found) if level >= self._levels.median else min(found)

    def _with_luck(self, expected: float, hardest: float, luck: float) -> float:
        if luck <= 0:
            return expected * math.exp(luck)
        return expected + luck * self._one_spread(expected) + min(luck / HARDEST_LUCK, 1) * (hardest - expected)

    def luck_of(self, seconds: float) -> float:
        """The inverse of `_with_luck`, for the job at its usual length."""
        expected, hardest = self.times
        if seconds <= expected:
            return math.log(seconds / expected)
        spread = self._one_spread(expected)
        return max((seconds - expected) / (spread + (hardest - expected) / HARDEST_LUCK), (seconds - hardest) / spread)

    def _one_spread(self, expected: float) -> float:
        return self.record.luck.spread * (expected + self._jitter_seconds)

    def _possible_delays(self) -> list[tuple[float, float]]:
        """The chance of each, and the seconds to allow for it."""
        record, settings = self.record, self.settings
        delays = record.delays.unexplained_delays(record.samples, settings)
        if not self.loaded and (chance := record.delays.load_chance(self.job, settings)):
            delays.append((chance, DELAY_ROOM * self._load_seconds()))
        return delays

    def _load_seconds(self) -> float:
        """The longest recent model load, or the initial coefficient if there has been none."""
        term = self.layout.loading
        if self.record.has_seen(term):
            return max(self.record.delays.slowest_load, self.weights[term])
        return self.job.definition.terms[term].initial or 0.0

    # The fit's times

    def _times_of(self, job: Job) -> Times:
        amounts = cold = self.amounts(job)
        if self.cached_share and job.cached_share is None:
            cold = self.layout.amounts(job, 0.0, self.loaded, self.record.cliff)
        if self._is_quiet:
            expected, highest, times = self.seconds(amounts), ALONE, 1.0
        else:
            crowding, seconds = self.record.crowding, self.at_first_load(amounts)
            likely, times = crowding.within_seen(crowding.likely(job.conditions, seconds))
            expected = self.seconds(amounts, likely) * math.pow(times, CROWDING)
            highest, times = crowding.within_seen(crowding.highest(job.conditions, seconds))
        hardest = times * (self.seconds if self.record.extent.holds(cold) else self._beyond_seen)(cold, highest)
        if cold is not amounts:
            hardest += (DELAY_ROOM - 1) * max(self.seconds(cold) - self.seconds(amounts), 0)
        if self.loaded:
            hardest += DELAY_ROOM * self._load_seconds() - self.weights[self.layout.loading]
        return Times(expected, max(expected, hardest))

    def amounts(self, job: Job) -> Vector:
        """With the usual case for whatever is not stated."""
        return self.layout.amounts(job, self.cached_share, self.loaded, self.record.cliff)

    def seconds(self, amounts: Vector, load: Load = ALONE) -> float:
        """What the fit says."""
        return dot(self.weights, self.layout.features(amounts, load)) or TINY_SECONDS

    def at_first_load(self, amounts: Vector) -> float:
        """How long the job would take if the load stayed as it is."""
        crowding = self.record.crowding
        return self.seconds(amounts, crowding.within_seen(crowding.stated(self.job.conditions))[0])

    def is_extrapolating(self) -> bool:
        job, record = self.job, self.record
        amounts = self.layout.amounts(job, self.cached_share, bool(job.conditions.model_switched), record.cliff)
        outside = record.extent.is_well_outside(amounts[: self.layout.linear])
        return outside or record.crowding.is_well_outside(job.conditions.in_flight)

    def _beyond_seen(self, amounts: Vector, load: Load) -> float:
        """Jobs that look alike cannot show which term takes the time. So a smaller job may take as long as the
        smallest seen, a larger one as if the term that grew most took all the time, and a term never seen its
        initial coefficient. Each grows with the job, so more work never gets a shorter deadline."""
        extent, layout = self.record.extent, self.layout
        growth = math.pow(extent.times_beyond(amounts[: layout.linear]), GROWTH)
        raised = tuple(map(max, amounts, extent.least))
        seconds = max(self.seconds(raised, load), growth * self.seconds(tuple(map(min, raised, extent.most)), load))
        for index, term in enumerate(layout.definition.linear):
            if amounts[index] and not extent.most[index] and index != layout.loading:
                seconds += self.settings.max_timeout_seconds if term.initial is None else term.initial * amounts[index]
        return seconds

    def _times_at(self, length: float) -> tuple[float, float]:
        """The time is nearly a straight line in the length. One line runs from the usual length down to the
        shortest, and one up to that of the deadline."""
        length, usual = min(length, self._most), self._usual_length
        if length == usual:
            return self.times
        assert self._outputs is not None
        if (line := self._lines.get(length > usual)) is None:
            far = min(self._outputs.item(self._levels.deadline if length > usual else 0, 0), self._most)
            far = length if far == usual else far
            line = self._lines[length > usual] = far, self._times_of(self.job.at(far))
        (far, (expected, hardest)), near = line, self.times
        share = (length - usual) / (far - usual)
        return near.expected + share * (expected - near.expected), near.hardest + share * (hardest - near.hardest)

    @property
    def as_stated(self) -> Times:
        """At the job's real length of output, else its budget, else the default."""
        if self._stated is None:
            self._stated = self._times_of(self.job)
        return self._stated
