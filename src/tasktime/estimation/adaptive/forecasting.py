"""How long a job is expected to take on one record, and the longest that it should take."""

import math

from msgspec import Struct

from tasktime.estimation.adaptive.crowding import ALONE, Load
from tasktime.estimation.adaptive.extent import WELL_ABOVE, WELL_BELOW
from tasktime.estimation.adaptive.features import Layout
from tasktime.estimation.adaptive.fit import TINY_SECONDS
from tasktime.estimation.adaptive.past import LONGER_PAST_TASKS
from tasktime.estimation.adaptive.record import AdaptiveRecord, Learned
from tasktime.estimation.policy import Job
from tasktime.estimation.records import dot
from tasktime.estimation.tuning import Tuning
from tasktime.settings import Settings
from tasktime.task_types.definition import Vector


class Forecaster(Struct, frozen=True, gc=False):
    """Reads a record that has learned something, and changes nothing. Times are those of the median worker."""

    record: AdaptiveRecord
    learned: Learned
    layout: Layout
    settings: Settings
    tuning: Tuning

    def seconds(self, amounts: Vector, load: Load = ALONE) -> float:
        """What the fit says."""
        return dot(self.record.weights, self.layout.features(amounts, load)) or TINY_SECONDS

    def cached_share(self, job: Job) -> float:
        stated = job.cached_share
        return self.learned.usual_cached_share if stated is None else stated

    def likely_amounts(self, job: Job) -> Vector:
        """With the usual case for whatever is not stated."""
        return self.layout.amounts(job, self.cached_share(job), self.learned.loading.is_likely(job, self.tuning))

    def expected(self, job: Job, amounts: Vector) -> float:
        if self.is_quiet(job):
            return self.seconds(amounts)
        crowding = self.learned.crowding
        load, times = crowding.within_seen(crowding.likely(job.conditions, self.at_first_load(job, amounts)))
        return self.seconds(amounts, load) * math.pow(times, self.tuning.crowding)

    def may_load(self, job: Job) -> bool:
        """Whether a model load is likelier than the miss rate."""
        return (
            self.learned.loading.chance(job, self.settings.warmup_samples, self.tuning) > self.settings.target_miss_rate
        )

    def bound(self, job: Job, loaded: bool) -> float:
        """The longest that the job should take if it meets no noise: with a cold cache unless told otherwise, at the
        highest likely load, and with room for whatever lies outside the range seen."""
        amounts, load, times = self.layout.amounts(job, job.cached_share or 0.0, loaded), ALONE, 1.0
        if not self.is_quiet(job):
            crowding = self.learned.crowding
            highest = crowding.highest(job.conditions, self.at_first_load(job, amounts), self.tuning)
            load, times = crowding.within_seen(highest)
        seconds = self.seconds(amounts, load) if self.learned.extent.holds(amounts) else self._beyond(amounts, load)
        return times * seconds + (self._room_to_load() if loaded else 0.0)

    def cushioned(self, job: Job, bound: float) -> float:
        learned, in_flight = self.learned, job.conditions.in_flight
        under_load = (learned.crowding.usual if in_flight is None else in_flight) >= 1
        cushion = learned.noise.cushion(self.settings.target_miss_rate, under_load, self.tuning)
        return bound + cushion * (bound + self.tuning.jitter * self.seconds(learned.usual_amounts))

    def is_quiet(self, job: Job) -> bool:
        """Whether neither the record nor the question knows of any load."""
        return not (self.learned.crowding.peak or job.conditions.in_flight or job.conditions.mean_in_flight)

    def at_first_load(self, job: Job, amounts: Vector) -> float:
        """How long the job would take if the load stayed as it is."""
        crowding = self.learned.crowding
        return self.seconds(amounts, crowding.within_seen(crowding.stated(job.conditions))[0])

    def is_extrapolating(self, job: Job) -> bool:
        in_flight, learned = job.conditions.in_flight, self.learned
        least, most = learned.crowding.least or ALONE, learned.crowding.most
        if in_flight is not None and not WELL_BELOW * (1 + least.beside) <= 1 + in_flight <= WELL_ABOVE * (
            1 + most.ahead
        ):
            return True
        amounts = self.layout.amounts(job, self.cached_share(job), bool(job.conditions.model_switched))
        return learned.extent.is_well_outside(amounts[: self.layout.linear])

    def speed_change(self) -> float:
        """The usual task's time now over its time by older weights. A change of jobs or of load is no part of it."""
        usual = self.learned.crowding.usual
        features = self.layout.features(self.learned.usual_amounts, Load(usual, usual))
        return self.learned.past.change(features, min(LONGER_PAST_TASKS, self.record.samples * 2 / 3))

    def _beyond(self, amounts: Vector, load: Load) -> float:
        """Jobs that look alike cannot show which term takes the time. So a smaller job is allowed as long as the
        smallest seen, a larger one as if the term that grew most took all the time, and a term never seen its
        initial coefficient. Each grows with the job, so more work never gets a shorter deadline."""
        extent, layout = self.learned.extent, self.layout
        growth = math.pow(extent.times_beyond(amounts[: layout.linear]), self.tuning.growth)
        raised = extent.raised(amounts)
        seconds = max(self.seconds(raised, load), growth * self.seconds(extent.lowered(raised), load))
        for index, term in enumerate(layout.definition.linear):
            if amounts[index] and not extent.most[index] and index != layout.loading:
                seconds += self.settings.max_timeout_seconds if term.initial is None else term.initial * amounts[index]
        return seconds

    def _room_to_load(self) -> float:
        """What a model load may take beyond its coefficient."""
        index = self.layout.loading
        usual, slowest = self.record.weights[index], self.learned.loading.slowest
        if not self.record.has_seen(index):
            slowest = self.layout.definition.terms[index].initial or 0.0
        return self.tuning.load_room * max(slowest, usual) - usual
