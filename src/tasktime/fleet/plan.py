"""The plan: the queue played forward, to say when each task should start and finish.

Whichever worker is free first takes the best task that it can, as a claim does. Tasks that are yet to arrive, and
may go ahead, are not foreseen.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tasktime.domain.order import Capability, Order

Position = tuple[str, float]
"""A task's place in the order, and then its age."""
_AFTER_ALL: Position = ("~", 0)
_COARSENESS = 0.1
"""Far down a long queue, one turn of all the lanes may cover this share of the tasks ahead."""


class Lane(Struct, frozen=True):
    """Room for one task at a time on a worker. A worker that runs three at once has three."""

    worker: str
    capability: Capability
    free_at: float
    models: frozenset[str] | None
    """Those that it will have loaded, where that is known."""
    others: int = 0
    """The worker's other lanes."""


class Queued(NamedTuple):
    order: Order
    position: Position
    stands_for: float = 1.0
    """Far down a long queue, one task is drawn to stand for this many."""


class Times(NamedTuple):
    starts_at: float
    finishes_at: float


Duration = Callable[[Order, Lane], float]


class Plan:
    """`queue` is in the order in which it runs, and `duration` says how long a task takes in a lane."""

    def __init__(self, queue: Sequence[Queued], lanes: Sequence[Lane], duration: Duration) -> None:
        self._duration = duration
        self._times: dict[str, Times] = {}
        self._picks: dict[Capability, list[tuple[Position, Lane]]] = {lane.capability: [] for lane in lanes}
        """For like workers: each task that one of them took, and the lane as it was just before."""
        self._play(queue, lanes)

    def times(self, order: Order, position: Position) -> Times | None:
        """`None` where no worker can take the task. One that is not in the plan gets the first turn after its place."""
        if known := self._times.get(order.task_id):
            return known
        demand = order.demand()
        turns = [
            picks[bisect_left(picks, position, key=lambda pick: pick[0])][1]
            for capability, picks in self._picks.items()
            if capability.takes(demand)
        ]
        lane = min(turns, key=lambda lane: lane.free_at, default=None)
        return None if lane is None else Times(lane.free_at, lane.free_at + self._duration(order, lane))

    def _play(self, queue: Sequence[Queued], lanes: Sequence[Lane]) -> None:
        pieces = list(_pieces(queue, len(lanes)))
        left, demands = pieces.copy(), [task.order.demand() for task in queue]

        def best_first(capability: Capability) -> Iterator[int]:
            for index, demand in enumerate(demands):
                while left[index] and capability.takes(demand):
                    left[index] -= 1
                    yield index

        choices = {capability: best_first(capability) for capability in self._picks}
        free = sorted((lane.free_at, number, lane) for number, lane in enumerate(lanes))
        while free:
            _, number, lane = heapq.heappop(free)
            index = next(choices[lane.capability], None)
            self._picks[lane.capability].append((_AFTER_ALL if index is None else queue[index].position, lane))
            if index is None:
                continue
            order, _, stands_for = queue[index]
            ends = lane.free_at + self._duration(order, lane) * stands_for / pieces[index]
            if stands_for == 1:
                self._times[order.task_id] = Times(lane.free_at, ends)
            heapq.heappush(free, (ends, number, replace(lane, free_at=ends, models=order.models())))


def _pieces(queue: Sequence[Queued], lanes: int) -> Iterator[int]:
    """A task that stands for many is cut into pieces, or one lane would get the work of all.

    The more there is ahead of it, the less that matters, so it gets fewer and a long plan stays cheap.
    """
    ahead = 0.0
    for task in queue:
        ahead += task.stands_for
        share_of_lanes = min(task.stands_for / (_COARSENESS * ahead), 1)
        yield min(round(task.stands_for), math.ceil(lanes * share_of_lanes))
