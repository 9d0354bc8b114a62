"""Request latencies, and the courtesy that background work owes to requests."""

import time
from bisect import bisect_left
from collections import defaultdict

BUCKET_SECONDS = (0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)

_TURN_SECONDS = 0.0002
_REST_SECONDS = 0.002
_BUSY_SECONDS = 0.005


class Latencies:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKET_SECONDS) + 1)
        self.seconds = 0.0


class Pacing:
    def __init__(self) -> None:
        self.latencies = defaultdict[tuple[str, int], Latencies](Latencies)
        """By route and status. Only the event loop writes here."""
        self._last_request = 0.0
        self._turn_began = 0.0

    def record(self, route: str, status: int, began: float) -> None:
        self._last_request = now = time.perf_counter()
        latencies = self.latencies[route, status]
        latencies.counts[bisect_left(BUCKET_SECONDS, now - began)] += 1
        latencies.seconds += now - began

    def give_way(self) -> None:
        """Call this often in long work. Threads share one interpreter lock, so while requests are coming in, such
        work takes short turns and rests between them."""
        now = time.perf_counter()
        if now - self._turn_began > _TURN_SECONDS and now - self._last_request < _BUSY_SECONDS:
            time.sleep(_REST_SECONDS)
            self._turn_began = time.perf_counter()
