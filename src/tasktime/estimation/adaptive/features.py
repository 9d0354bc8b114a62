"""What the fit sees of a task, and which sizes a record has seen.

A job's *amounts* are those of its terms, less what is cached, and last the number of cached tokens, which cost a
little to read. Its *features* are its amounts and then what load adds: the tasks ahead and their square, for
waiting, and each amount of work times the tasks beside it, for sharing the GPU. A task that ran alone has none of
these, so a record that never meets load never pays for them.
"""

import math
from operator import le
from typing import NamedTuple

from msgspec import Struct

from tasktime.estimation.policy import Job
from tasktime.task_types.definition import Definition, Vector

WELL_ABOVE, WELL_BELOW = 1.25, 0.5
"""Where an answer starts to say that it is extrapolated. No number depends on these."""
CLIFF_RATIO = 1.5
"""Attention can make a unit of work cost k times more in a job k times as large. A cliff is this much steeper."""

_MOST_LOAD = 1e6
_PROMPT_SIZES = {"text_input_bytes", "input_tokens"}


class Load(NamedTuple):
    """The other tasks on a task's worker."""

    ahead: float
    """Those in flight at its start, which it may have to wait for."""
    beside: float
    """The mean number in flight while it runs, which share the GPU with it."""

    @staticmethod
    def of(ahead: float, beside: float) -> "Load":
        """Within a range and a precision that keep the fit's arithmetic finite."""
        if not (ahead or beside):
            return ALONE
        return Load(round(min(float(ahead), _MOST_LOAD), 2), round(min(float(beside), _MOST_LOAD), 2))

    @property
    def weight(self) -> float:
        """How much a task at this load counts towards forgetting the past: 1 if it ran alone.

        Tasks that overlap meet the same luck, so a burst of 100 says about as much as 10 tasks in a row.
        """
        load = max(self)
        return 1 / math.sqrt(1 + load) if load >= 1 else 1.0


ALONE = Load(0.0, 0.0)


class Layout:
    """Where each of one task type's terms stands among the features."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.linear = len(definition.linear)
        self.curvature = range(self.linear, len(definition.terms))
        (self.loading,) = definition.loads
        self._work = [term for term in range(self.linear) if term != self.loading]
        curved = [definition.curvature_share] * len(self.curvature)
        self.doubt_shares = (*[1.0] * self.linear, *curved, *[1.0] * (3 + len(self._work)))
        self._prompt_powers = [
            (index, sum(power for _, power in term.factors))
            for index, term in enumerate(definition.terms)
            if term.factors and all(size in _PROMPT_SIZES for size, _ in term.factors)
        ]
        causes = [term.cause for term in definition.terms]
        self.memory = causes.index(definition.memory_term) if definition.memory_term else None

    def amounts(
        self, job: Job, output: float | None, cached_share: float, loaded: bool, cliff: "Cliff | None"
    ) -> Vector:
        """At that length of output, or else at the job's own.

        A term that depends on the prompt alone costs what it does for the whole, less for the cached part.
        """
        amounts = list(job.amounts) if output is None else self.definition.amounts_at(output, job.values, job.amounts)
        amounts.append(cached_share and cached_share * job.prompt_tokens)
        amounts[self.loading] = float(loaded)
        if cached_share:
            for term, power in self._prompt_powers:
                amounts[term] *= 1 - cached_share**power
        if cliff and self.memory and amounts[self.memory] > cliff.above:
            for term in (self.definition.curved[0], *self.curvature):
                amounts[term] *= cliff.times
        return tuple(amounts)

    def features(self, amounts: Vector, load: Load) -> Vector:
        if load == ALONE:
            return amounts
        return (*amounts, load.ahead, load.ahead**2, *[amounts[term] * load.beside for term in self._work])

    def only_waiting(self, ahead: float) -> Vector:
        return self.features((0.0,) * (self.curvature.stop + 1), Load(ahead, 0.0))

    def only_loading(self) -> Vector:
        return (0.0,) * self.loading + (1.0,)


class Extent(Struct, array_like=True, gc=False):
    """The least and the most that a record's tasks have had of each amount. It is empty until the first."""

    least: Vector = ()
    most: Vector = ()

    def holds(self, amounts: Vector) -> bool:
        return all(map(le, self.least, amounts)) and all(map(le, amounts, self.most))

    def include(self, amounts: Vector) -> None:
        if not (self.most and self.holds(amounts)):
            self.least = tuple(map(min, self.least or amounts, amounts))
            self.most = tuple(map(max, self.most or amounts, amounts))

    def raised(self, amounts: Vector) -> Vector:
        return tuple([least if amount < least else amount for amount, least in zip(amounts, self.least, strict=True)])

    def lowered(self, amounts: Vector) -> Vector:
        return tuple([most if amount > most else amount for amount, most in zip(amounts, self.most, strict=True)])

    def times_beyond(self, amounts: Vector) -> float:
        """How many times the most that was seen the job has of any term, or 1."""
        pairs = zip(amounts, self.most, strict=False)
        return max([amount / most for amount, most in pairs if amount > most > 0], default=1.0)

    def is_well_outside(self, amounts: Vector) -> bool:
        for amount, least, most in zip(amounts, self.least, self.most, strict=False):
            if amount > most * WELL_ABOVE or amount < least * WELL_BELOW:
                return True
        return False


class Cliff(Struct, frozen=True, array_like=True, gc=False):
    """Jobs that hold more than `above` in memory no longer fit in VRAM, and their work costs `times` as much."""

    above: float
    times: float


class Costs(Struct, array_like=True, gc=False):
    """The seconds that a unit of work has taken at each size. No smooth fit can follow a jump in these."""

    latest: dict[int, list[tuple[float, float]]] = {}
    """The size and the cost of the last two tasks in each quarter of a doubling of size."""

    def add(self, size: float, cost: float) -> None:
        band = round(4 * math.log2(size))
        self.latest[band] = [*self.latest.get(band, [])[-1:], (size, cost)]

    def cliff(self) -> Cliff | None:
        """The first jump that even the cheapest of the larger tasks bears out, against the dearest just below."""
        bands = [tasks for _, tasks in sorted(self.latest.items())]
        for above, below in enumerate(bands[:-1], 1):
            larger, size = [task for band in bands[above:] for task in band], max(below)[0]
            cheapest, costs = min(cost for _, cost in larger), [cost for _, cost in below]
            if len(larger) > 1 and cheapest / max(costs) > CLIFF_RATIO * max(min(larger)[0] / size, 2):
                return Cliff(size, cheapest / min(costs))
        return None
