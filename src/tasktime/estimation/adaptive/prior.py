"""The prior: what is believed of a GPU and model before they have samples together.

One record lends all its weights, since the terms of different fits do not mix well. In order of preference:

1. the same model on another GPU, times the two GPUs' speed ratio over the models that they share;
2. the same model, in another dtype on this GPU or as it is on another;
3. another model on this GPU;
4. any record of the task type;
5. failing all those, the initial coefficients.

Only the newest few records of each kind are read, so the cost does not grow with the fleet. Speeds are
compared on a job that a record has run, never on the job asked about, which keeps estimates monotone.
"""

from itertools import islice
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from tasktime.domain.answers import Basis
from tasktime.domain.question import Query
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.policy import RELAY_MULTIPLIER, UNTRAINED, Job, initial_weights
from tasktime.estimation.records import Catalog, dot, family, of_dtype
from tasktime.settings import Settings
from tasktime.task_types.definition import Definition, Vector

SEARCHED = 6
"""Of each kind of record."""
SHARED_MODELS = 3
"""The median over this many models says how two GPUs compare."""


class Prior(Struct, frozen=True, gc=False):
    weights: Vector
    basis: Basis
    lender: AdaptiveRecord | None
    ratio: float
    """Of `weights` to the lender's."""
    rivals: list[Vector]
    """The weights that Relay's rule for a cold start considers."""
    multiplier: float

    def coefficients(self, definition: Definition) -> Vector:
        if self.lender is None:
            return self.weights[: len(definition.linear)]
        return tuple([coefficient * self.ratio for coefficient in self.lender.linear(definition)])

    def least_deadline(self, job: Job) -> float:
        """Until a record is ready, it gives no less than Relay's rule: a multiple of the longest that the initial
        coefficients, or the model's ready records of the same VRAM, would take."""
        return self.multiplier * max([dot(weights, job.amounts) for weights in self.rivals])


def prior_for(query: Query, definition: Definition, catalog: Catalog[AdaptiveRecord], settings: Settings) -> Prior:
    initial, multiplier = initial_weights(definition), settings.timeout_multiplier or RELAY_MULTIPLIER
    alike = catalog.by_vram.get((query.task_type, query.model.name, query.gpu.vram), ()) if query.gpu else ()
    rivals = [initial, *[record.weights for record in alike if record.samples >= settings.warmup_samples]]
    if (borrowed := _borrow(catalog, query)) is None:
        return Prior(initial, UNTRAINED, None, 1.0, rivals, multiplier)
    lender, ratio, remark = borrowed
    description = f"borrowed from {lender.model} on {lender.gpu.name}{remark}"
    basis = Basis(samples=0, cold_start=True, fallback_used=True, extrapolated=False, description=description)
    weights = tuple([weight * ratio for weight in lender.weights])
    return Prior(weights, basis, lender, ratio, rivals, multiplier)


class _Borrowed(NamedTuple):
    lender: AdaptiveRecord
    ratio: float
    remark: str


def _borrow(catalog: Catalog[AdaptiveRecord], query: Query) -> _Borrowed | None:
    gpus = catalog.by_family.get(family(query.task_type, query.model), {})
    relatives = [found[-1] for found in islice(reversed(gpus.values()), SEARCHED)]
    same_dtype = of_dtype(relatives, query.model.dtype)
    neighbours = catalog.by_gpu.get((query.task_type, query.gpu), []) if query.gpu else []
    for lender in same_dtype if neighbours else ():
        if ratios := _speed_ratios(catalog, neighbours, lender):
            return _Borrowed(lender, median(ratios), ", scaled by how the two GPUs compare")
    if query.gpu in gpus:
        return _Borrowed(gpus[query.gpu][-1], 1.0, ", in another dtype")
    if relatives:
        return _Borrowed((same_dtype or relatives)[0], 1.0, ", unscaled")
    if neighbours:
        return _Borrowed(neighbours[-1], 1.0, ", another model")
    if strangers := catalog.by_type.get(query.task_type):
        return _Borrowed(strangers[-1], 1.0, ", so it is only a guess")
    return None


def _speed_ratios(
    catalog: Catalog[AdaptiveRecord], neighbours: list[AdaptiveRecord], lender: AdaptiveRecord
) -> list[float]:
    """How many times longer the neighbours' GPU takes than the lender's, for models that both have run."""
    ratios = []
    for here in islice(reversed(neighbours), SEARCHED):
        there = catalog.by_key.get((here.task_type, lender.gpu, here.model))
        if there and there.samples:
            seconds_here, seconds_there = (dot(r.weights, here.usual_amounts) for r in (here, there))
            if seconds_here > 0 and seconds_there > 0:
                ratios.append(min(max(seconds_here / seconds_there, 1e-3), 1e3))
            if len(ratios) == SHARED_MODELS:
                break
    return ratios
