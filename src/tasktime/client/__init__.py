"""Typed clients for the service."""

from tasktime.client.client import AsyncClient, Client
from tasktime.client.stopwatch import TimedRun
from tasktime.client.task_verbs import QueueSummary, Task
from tasktime.domain.errors import Conflict, NotFound, Unavailable

__all__ = ["AsyncClient", "Client", "Conflict", "NotFound", "QueueSummary", "Task", "TimedRun", "Unavailable"]
