"""A record's earlier weights."""

import struct

from msgspec import Struct

from tasktime.estimation.records import dot
from tasktime.task_types.definition import Vector

OLDEST_TASKS = 1024
LONGER_PAST_TASKS = 200


class Past(Struct, array_like=True, gc=False):
    """The weights after each of the last few tasks, and ever fewer of those before: two for each doubling of age."""

    weights: dict[int, bytes] = {}
    """By the number of tasks that had been learned, oldest first. Packed, they take a third of the memory."""

    def add(self, weights: Vector) -> None:
        """An entry whose number divides by 2ᵏ, and by no higher power, lasts for 4 × 2ᵏ tasks."""
        tasks = next(reversed(self.weights), 0) + 1
        self.weights[tasks] = struct.pack(f"<{len(weights)}d", *weights)
        self.weights.pop(tasks - 4 * min(tasks & -tasks, OLDEST_TASKS // 4), None)

    def change(self, features: Vector, tasks_ago: float) -> float:
        """How many times as long the latest weights make a task as those of about that many tasks ago."""
        latest = next(reversed(self.weights))
        then = max((tasks for tasks in self.weights if latest - tasks >= tasks_ago), default=min(self.weights))
        before, now = dot(self._after(then), features), dot(self._after(latest), features)
        return min(max(now / before, 1e-9), 1e9) if before > 0 else 1.0

    def _after(self, tasks: int) -> Vector:
        packed = self.weights[tasks]
        return struct.unpack(f"<{len(packed) // 8}d", packed)
