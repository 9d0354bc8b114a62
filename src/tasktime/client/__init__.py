"""A typed client for the service."""

from tasktime.client.client import Client
from tasktime.client.timed import TimedRun
from tasktime.domain.errors import Conflict, NotFound, Unavailable
from tasktime.wire import QueueSummary, Task

__all__ = ["Client", "Conflict", "NotFound", "QueueSummary", "Task", "TimedRun", "Unavailable"]
