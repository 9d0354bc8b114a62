"""A typed client for the service."""

from tasktime.client.answers import QueueSummary, Task
from tasktime.client.client import Client
from tasktime.client.timed import TimedRun
from tasktime.domain.errors import Conflict, NotFound, Unavailable

__all__ = ["Client", "Conflict", "NotFound", "QueueSummary", "Task", "TimedRun", "Unavailable"]
