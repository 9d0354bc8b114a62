"""A worker as pages and commands show it: what its samples say, and what the queue knows of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tasktime.domain.answers import WorkerSummary
from tasktime.domain.identity import Gpu
from tasktime.estimation.engine import Engine
from tasktime.estimation.workers import WORKER_RATIO
from tasktime.presentation.search import Search

if TYPE_CHECKING:  # commands import this module, and must start without loading the database's library
    from tasktime.storage.worker_rows import WorkerState

NOT_JUDGED = "not judged"
_TONES = {"slow": "bad", "fast": "bad", NOT_JUDGED: "faint", "normal": "good"}
"""In the order in which they need attention."""


class WorkerView(NamedTuple):
    summary: WorkerSummary
    verdict: str
    gpus: list[Gpu]
    models: list[str]
    """Those of its latest tasks, the newest first."""
    seen_at: float | None
    recent_load: float | None
    """The mean number of other tasks beside its latest ones."""
    in_queue: "WorkerState | None"
    proxied: Mapping[str, int] = {}
    """This proxy's attempts on it, by how they ended."""

    @classmethod
    def of(cls, engine: Engine, name: str, in_queue: "WorkerState | None", now: float) -> Self:
        if name in engine.workers:
            summary, reports = engine.worker(name), engine.workers[name].recent[::-1]
        else:
            summary, reports = _without_samples(name), []
        records = [engine.catalog.by_number[report.record] for report in reports]
        gpus, models = [record.gpu for record in records], [record.model.name for record in records]
        moments = [report.at for report in reports if report.at]
        if in_queue:
            gpus = [in_queue.capability.gpu] if in_queue.capability else gpus
            models = [*sorted(in_queue.models or ()), *models]
            moments.append(min(in_queue.seen_at, now))
        return cls(
            summary=summary,
            verdict=summary.verdict if summary.judged else NOT_JUDGED,
            gpus=list(dict.fromkeys(gpus)),
            models=list(dict.fromkeys(models)),
            seen_at=max(moments, default=None),
            recent_load=sum(report.load for report in reports) / len(reports) if reports else None,
            in_queue=in_queue,
        )

    @property
    def tone(self) -> str:
        return _TONES[self.verdict]

    @property
    def is_far_off(self) -> bool:
        """Its ratio needs explaining, whatever its verdict."""
        return not 1 / WORKER_RATIO <= (self.summary.relative_duration or 1) <= WORKER_RATIO

    @property
    def running(self) -> int:
        return self.in_queue.activity.in_flight if self.in_queue else 0

    @property
    def troubles(self) -> dict[str, int]:
        """How many of its tasks ended badly in each way, where any did."""
        state, proxied = self.in_queue, Counter(self.proxied)
        expired = Counter(state.expired if state else {})
        counts = {
            # Most timeouts of the queue and the proxy are samples too.
            "timed out": max(self.summary.timeouts, expired["execution_timeout"] + proxied["timed_out"]),
            "failed": (state.failed if state else 0) + proxied["failed"],
            "got no answer": proxied["unreachable"],
            "lost": expired["lease_expired"],
            "invalidated": state.invalidated if state else 0,
            "without a result": expired["upload_timeout"],
        }
        return {way: count for way, count in counts.items() if count}


_ORDERS: dict[str, Callable[[WorkerView], Any]] = {
    "verdict": lambda worker: list(_TONES).index(worker.verdict),
    "name": lambda worker: worker.summary.name.casefold(),
    "ratio": lambda worker: -(worker.summary.relative_duration or 0),
    "load": lambda worker: (-worker.running, -(worker.recent_load or 0)),
    "troubles": lambda worker: -sum(worker.troubles.values()),
    "samples": lambda worker: -worker.summary.samples,
    "seen": lambda worker: worker.seen_at or 0,
}


def find(workers: Iterable[WorkerView], text: str = "", order: str = "verdict") -> list[WorkerView]:
    search, key = Search(text), _ORDERS.get(order, _ORDERS["verdict"])
    found = [each for each in workers if search.finds(each.summary.name, each.verdict, *each.gpus, *each.models)]
    return sorted(found, key=lambda worker: (key(worker), worker.summary.name))


def _without_samples(name: str) -> WorkerSummary:
    evidence = "none of its tasks has been timed yet"
    return WorkerSummary(
        name=name, verdict="normal", samples=0, timeouts=0, relative_duration=None, evidence=evidence, judged=False
    )
