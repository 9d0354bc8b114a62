"""First weights for a GPU and model that have no samples together.

One record lends all its weights, since the terms of different fits do not mix well. In order of preference:

1. the same model on another GPU, times the two GPUs' speed ratio over the models that they share;
2. the same model, in another dtype on this GPU or as it is on another;
3. another model on this GPU;
4. any record of the task type.

Only the newest few records of each kind are read, so the cost does not grow with the fleet. Speeds are
compared on a job that a record has run, never on the job asked about, which keeps estimates monotone.
"""

from itertools import islice
from statistics import median

from msgspec import Struct

from tasktime.domain.answers import Basis
from tasktime.domain.question import Query
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.records import Catalog, dot, family, of_dtype
from tasktime.task_types.definition import Vector

SEARCHED = 6
SHARED_MODELS = 3


class Loan(Struct, frozen=True, gc=False):
    donor: AdaptiveRecord
    ratio: float
    weights: Vector
    """The donor's, times `ratio`."""
    basis: Basis


def borrow(catalog: Catalog[AdaptiveRecord], query: Query) -> Loan | None:
    gpus = catalog.by_family.get(family(query.task_type, query.model), {})
    relatives = [found[-1] for found in islice(reversed(gpus.values()), SEARCHED)]
    same_dtype = of_dtype(relatives, query.model.dtype)
    neighbours = catalog.by_gpu.get((query.task_type, query.gpu), []) if query.gpu else []
    for donor in same_dtype if neighbours else ():
        if ratios := _speed_ratios(catalog, neighbours, donor):
            return _loan(donor, median(ratios), ", scaled by how the two GPUs compare")
    if query.gpu in gpus:
        return _loan(gpus[query.gpu][-1], 1.0, ", in another dtype")
    if relatives:
        return _loan((same_dtype or relatives)[0], 1.0, ", unscaled")
    if neighbours:
        return _loan(neighbours[-1], 1.0, ", another model")
    if strangers := catalog.by_type.get(query.task_type):
        return _loan(strangers[-1], 1.0, ", so it is only a guess")
    return None


def _speed_ratios(
    catalog: Catalog[AdaptiveRecord], neighbours: list[AdaptiveRecord], donor: AdaptiveRecord
) -> list[float]:
    """How many times longer the neighbours' GPU takes than the donor's, for models that both have run."""
    ratios = []
    for here in islice(reversed(neighbours), SEARCHED):
        there = catalog.by_key.get((here.task_type, donor.gpu, here.model))
        if there and there.learned and here.learned:
            seconds_here, seconds_there = (dot(r.weights, here.learned.usual_amounts) for r in (here, there))
            if seconds_here > 0 and seconds_there > 0:
                ratios.append(min(max(seconds_here / seconds_there, 1e-3), 1e3))
            if len(ratios) == SHARED_MODELS:
                break
    return ratios


def _loan(donor: AdaptiveRecord, ratio: float, remark: str) -> Loan:
    description = f"borrowed from {donor.model} on {donor.gpu.name}{remark}"
    basis = Basis(samples=0, cold_start=True, fallback_used=True, extrapolated=False, description=description)
    return Loan(donor, ratio, tuple([weight * ratio for weight in donor.weights]), basis)
