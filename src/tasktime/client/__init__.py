"""Typed clients for the service."""

from tasktime.client.answers import QueueSummary, Task
from tasktime.client.client import AsyncClient, Client
from tasktime.client.stopwatch import TimedRun
from tasktime.domain.errors import Conflict, NotFound, Unavailable

__all__ = ["AsyncClient", "Client", "Conflict", "NotFound", "QueueSummary", "Task", "TimedRun", "Unavailable"]
