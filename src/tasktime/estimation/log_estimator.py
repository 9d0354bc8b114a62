"""`LogEstimator`: an estimator that is fed from a stored log, and can be saved and restored."""

from collections.abc import Iterable, Iterator
from typing import Self

from tasktime.domain.answers import RecordSummary, WorkerSummary
from tasktime.domain.sample import Sample
from tasktime.domain.settings import Settings
from tasktime.estimation import snapshot
from tasktime.estimation.estimator import Estimator
from tasktime.estimation.scorecard import Outcome
from tasktime.estimation.workers import Worker


class LogEstimator(Estimator):
    """What the store, the service and the backtest need beyond the public verbs."""

    def learn(self, sample: Sample) -> bool:
        """Limits are not checked: what is in the log has been acknowledged, and every replica must take it."""
        with self._lock:
            return self._learn(sample)

    def check_room(self, samples: list[Sample]) -> None:
        """Refuse samples that would pass `max_records` or `max_workers`."""
        with self._lock:
            self._check_room(samples)

    @property
    def record_count(self) -> int:
        return len(self._policy.catalog)

    def record(self, number: int) -> RecordSummary:
        """Records are numbered from 0, oldest first."""
        return self._summarize(number)

    def record_names(self) -> list[str]:
        """What each record is for, in lower case and by number. Far quicker than `records`, for searching."""
        with self._lock:
            records = list(self._policy.catalog.by_number.values())
        return [
            f"{r.task_type} {r.gpu.name} {r.model.name} {r.model.variant} {r.model.dtype}".lower()
            for r in records
        ]

    def history(self, number: int) -> list[Outcome]:
        with self._lock:
            return list(self._policy.catalog.by_number[number].scorecard.history())

    def worker_names(self) -> list[str]:
        return list(self._workers)

    def worker(self, name: str) -> WorkerSummary:
        return self._summarize_worker(name)

    def dump(self) -> Iterator[bytes]:
        """The whole state as lines of JSON. Nothing may be learned until the last line is out."""
        yield self._policy.shared_state()
        yield snapshot.encode(list(self._workers.values()))
        yield from map(snapshot.encode, self._policy.catalog.by_key.values())

    @classmethod
    def restored(cls, settings: Settings, lines: Iterable[bytes]) -> Self:
        estimator, remaining = cls(settings), iter(lines)
        estimator._policy.restore(next(remaining))
        estimator._workers = {
            worker.name: worker for worker in snapshot.decode(next(remaining), list[Worker])
        }
        for line in remaining:
            estimator._policy.catalog.add(snapshot.decode(line, estimator._policy.record_type))
        catalog = estimator._policy.catalog
        catalog.by_number = dict(sorted(catalog.by_number.items()))
        return estimator
