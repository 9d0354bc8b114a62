"""The margin: how much longer than its estimate a job is given.

- The *cushion* is a multiple of the record's recent error, chosen for the target miss rate.
- The *widening* pays for misses beyond the allowance, and shrinks with each task that is on time. This is what
  holds the miss rate whatever the shape of the noise, as in adaptive conformal inference.
  It needs no duration, so timeouts feed it.
- The *caution* does the same for the whole fleet, since one record sees too few misses to judge a rate of 0.1%.
- The *stretch* triples the deadline after each timeout, and ends as soon as such tasks fit again. Tasks
  with a load or with no output budget have their own, so that quick ones in between cannot keep them dying.

A timeout does not say whether the task was slow or hung. Widening finds out: tasks that still time out at the
widest are hangs, and the widening then falls back to what finished tasks needed.
"""

import math
from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct

FIRST_SPREAD = 0.3
SPREAD_RATE = 0.02
SPREAD_FLOOR = 0.0075
RESIDUAL_CLIP = 10.0
"""In spreads."""

SPREADS_AT_ONE_PERCENT = 4.0
TAIL_EXPONENT = 0.35
"""Real residuals have a power-law tail: a tenth of the misses takes 2.2 times the cushion."""
JITTER = 0.2
"""Short jobs meet the same delays as the usual job, so this share of its cushion goes to every job."""
FEW_SAMPLES_DOUBT = 0.1

ALLOWANCE_SPENT = 0.8
"""The share of the target that steady misses may use. The rest covers the misses that start a widening."""
WIDENING_STEP, WIDEST = 1.5, 12.0
CAUTION_STEP, MOST_CAUTION = 1.2, 3.0
OWN_TROUBLE = 3
"""From this debt on, a record's misses are its own and say nothing about the fleet."""
HANGS_TO_CONCLUDE = 3
TIMEOUTS_EXCUSED = 100
STRETCH_STEP, LONGEST_STRETCH = 3.0, 5000.0
_NEARLY = 0.9

Trait = Literal["any", "unbounded", "load"]


class Caution(Struct, array_like=True, gc=False):
    """What all records share: the target, and how many spreads of cushion it takes."""

    miss_rate: float
    spreads: float
    factor: float = 1.0

    @classmethod
    def at(cls, miss_rate: float) -> Self:
        return cls(miss_rate, SPREADS_AT_ONE_PERCENT * math.pow(0.01 / miss_rate, TAIL_EXPONENT))

    def missed(self) -> None:
        self.factor = min(self.factor * CAUTION_STEP, MOST_CAUTION)

    def refund(self, misses: float) -> None:
        self.factor = max(self.factor / math.pow(CAUTION_STEP, misses), 1.0)

    def met(self) -> None:
        if self.factor > 1:
            self.factor = max(self.factor / math.pow(CAUTION_STEP, ALLOWANCE_SPENT * self.miss_rate), 1.0)


class Margin(Struct, array_like=True, gc=False):
    spread: float = FIRST_SPREAD
    """The usual absolute log residual."""
    residuals: int = 0
    debt: float = 0.0
    """Misses beyond the allowance. The first is free, so that one odd task changes little."""
    needed: float = 1.0
    """The most widening that a finished task has needed since there was no debt."""
    hangs: int = 0
    excused: float = 0.0
    """Timeouts still to be put down to hangs before widening is tried again."""
    timeouts_in_a_row: int = 0
    stretches: dict[Trait, float] = {}

    def apply(self, bound: float, usual_seconds: float, caution: Caution) -> float:
        """The deadline without its stretch."""
        share = caution.spreads * caution.factor * (self.spread + FEW_SAMPLES_DOUBT / (self.residuals + 1))
        return (bound + share * (bound + JITTER * usual_seconds)) * self._widening()

    def stretch(self, traits: Iterable[Trait]) -> float:
        return max([self.stretches.get(trait, 1.0) for trait in traits])

    def learn_residual(self, residual: float) -> None:
        error = min(abs(residual), RESIDUAL_CLIP * self.spread) + SPREAD_FLOOR
        self.residuals += 1
        self.spread += (error - self.spread) * max(2 / (self.residuals + 1), SPREAD_RATE)

    def finished(self, overrun: float, traits: Iterable[Trait], caution: Caution | None) -> None:
        """`overrun` is the duration over the unstretched deadline. A record that is not ready has no `caution`."""
        self.timeouts_in_a_row = 0
        for trait in traits:
            if (stretch := self.stretches.pop(trait, None)) and overrun > 1:
                self.stretches[trait] = min(stretch, STRETCH_STEP * overrun)
        needed = overrun * self._widening()
        if caution is None or needed > WIDEST:  # no widening would have saved it
            return
        self.needed = max(self.needed, needed) if self.debt else 1.0
        if overrun > 1:
            self._charge(caution)
            return
        caution.met()
        if self.excused > 0:
            self.excused -= caution.miss_rate
        elif self.debt:
            self.debt = max(self.debt - ALLOWANCE_SPENT * caution.miss_rate, 0.0)

    def timed_out(self, overrun: float, trait: Trait, caution: Caution | None) -> None:
        if overrun < _NEARLY:
            return  # stopped by a shorter limit than ours, which says nothing about ours
        self.timeouts_in_a_row += 1
        # Tasks that were given the same deadline and time out together stretch it once. The first stretch is of
        # our own deadline; later ones are of the time really allowed, which min_timeout_seconds may have set.
        if overrun >= _NEARLY * self.stretches.get(trait, 1):
            allowed = overrun if trait in self.stretches or caution is None else 1
            self.stretches[trait] = min(STRETCH_STEP * allowed, LONGEST_STRETCH)
        if caution is None or self.timeouts_in_a_row > 2:  # a longer run is a change of speed, not noise
            return
        if self.excused > 0:
            self.excused -= 1
        elif overrun * self._widening() < _NEARLY * WIDEST:
            self._charge(caution, 2 if self.debt > OWN_TROUBLE - 1 else 1)  # get to the widest, and the answer, soon
        else:
            self.hangs += 1
            if self.hangs >= HANGS_TO_CONCLUDE:
                caution.refund(min(self.debt, OWN_TROUBLE))
                self.debt = min(self.debt, 1 + math.log(self.needed, WIDENING_STEP))
                self.hangs, self.excused = 0, TIMEOUTS_EXCUSED

    def pardon(self) -> None:
        """Take back one miss that turned out to be a single worker's fault."""
        self.debt = max(self.debt - 1, 0.0)
        self.timeouts_in_a_row, self.stretches = 0, {}

    def _charge(self, caution: Caution, misses: int = 1) -> None:
        if self.debt < OWN_TROUBLE:
            caution.missed()
        if self._widening() < WIDEST:
            self.debt += misses

    def _widening(self) -> float:
        return min(math.pow(WIDENING_STEP, self.debt - 1), WIDEST) if self.debt > 1 else 1.0
