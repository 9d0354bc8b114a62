"""Request latencies, and the courtesy that background work owes to requests."""

import os
import time
from functools import cache

from prometheus_client import Histogram, disable_created_metrics

_BUCKET_SECONDS = (0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)
_TURN_SECONDS = 0.0002
_REST_SECONDS = 0.002
_BUSY_SECONDS = 0.005


class Pacing:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.latencies = Histogram(
            "tasktime_request_duration_seconds",
            "Time to answer, per server process.",
            ["route", "status", "process"],
            buckets=_BUCKET_SECONDS,
            registry=None,
        )
        # Finding a series by its labels costs more than counting in it, and this is on every request's path.
        self._series = cache(lambda route, status: self.latencies.labels(route, status, os.getpid()))
        self._last_request = 0.0
        self._turn_began = 0.0

    def record(self, route: str, status: int, began: float) -> None:
        self._last_request = now = time.perf_counter()
        self._series(route, status).observe(now - began)

    def give_way(self) -> None:
        """Call this often in long work. Threads share one interpreter lock, so while requests are coming in, such
        work takes short turns and rests between them."""
        now = time.perf_counter()
        if now - self._turn_began > _TURN_SECONDS and now - self._last_request < _BUSY_SECONDS:
            time.sleep(_REST_SECONDS)
            self._turn_began = time.perf_counter()
