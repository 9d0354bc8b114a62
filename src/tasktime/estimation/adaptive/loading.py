"""Model loads: when to expect one, and how long it may take."""

from typing import Literal

from msgspec import Struct

from tasktime.estimation.policy import Job
from tasktime.estimation.tuning import Tuning

Situation = Literal["switching", "rested", "new worker", "untold", "warm"]


def situation_of(job: Job, tuning: Tuning) -> Situation:
    conditions = job.conditions
    if conditions.model_switched:
        return "switching"
    if (conditions.idle_seconds or 0) >= tuning.rest_seconds:
        return "rested"
    if conditions.model_switched is None:
        return "new worker" if job.new_worker else "untold"
    return "warm"


def is_suspect(job: Job, tuning: Tuning) -> bool:
    """Whether a task that is far too slow is taken to have loaded its model, though nobody said so."""
    return situation_of(job, tuning) in ("rested", "new worker")


class Tally(Struct, array_like=True, gc=False):
    tasks: int = 0
    share: float = 0.0
    """The recent share of them that loaded the model."""


class Loading(Struct, array_like=True, gc=False):
    tallies: dict[Situation, Tally] = {}
    slowest: float = 0.0
    """The longest recent load. Loads vary far more than the rest of a task."""

    def chance(self, job: Job, enough: int, tuning: Tuning) -> float:
        """Of a load. Until there are `enough` tasks in the job's situation, it errs on the side of one."""
        situation = situation_of(job, tuning)
        tally = self.tallies.get(situation) or Tally()
        if situation == "switching" or (situation == "rested" and tally.tasks < enough):
            return 1.0
        if situation == "untold" and tally.tasks < enough and "switching" in self.tallies:
            return self.tallies["switching"].tasks / sum(each.tasks for each in self.tallies.values())
        return tally.share

    def is_likely(self, job: Job, tuning: Tuning) -> bool:
        """Whether the load was announced, or most tasks in the job's situation were seen to have one."""
        if job.conditions.model_switched or not self.slowest:
            return bool(job.conditions.model_switched)
        return (self.tallies.get(situation_of(job, tuning)) or Tally()).share > 1 / 2

    def count(self, job: Job, loaded: bool, miss_rate: float, tuning: Tuning) -> None:
        tally = self.tallies.setdefault(situation_of(job, tuning), Tally())
        tally.tasks += 1
        tally.share += (loaded - tally.share) * max(1 / tally.tasks, miss_rate)

    def took(self, seconds: float, tuning: Tuning) -> None:
        self.slowest = max(self.slowest * (1 - tuning.short_memory), seconds)
