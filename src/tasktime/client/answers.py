"""The service's answers about tasks, with fees and priorities as whole numbers."""

from tasktime.codec.answers import QueueFields, TaskFields


class Task(TaskFields[int], frozen=True, kw_only=True):
    """A task in the queue. Times are Unix seconds."""


class QueueSummary(QueueFields[int], frozen=True):
    """The queue's length, and its priorities in gwei (units of 10⁹)."""
