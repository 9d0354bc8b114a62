"""`LogEstimator`: an estimator that is fed from a stored log, and can be saved and restored."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Self

from tasktime.domain.answers import Deadline, Estimate, RecordSummary, WorkerSummary
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.sample import Sample
from tasktime.domain.settings import Settings
from tasktime.domain.task_types.base import Workload
from tasktime.estimation import snapshot
from tasktime.estimation.estimator import Estimator
from tasktime.estimation.records import Record, family
from tasktime.estimation.scorecard import Outcome
from tasktime.estimation.workers import Worker

RecordOrder = Literal["name", "samples", "error", "miss_rate"]
RECORD_ORDERS: dict[RecordOrder, Callable[[Record], Any]] = {
    "name": lambda record: (record.task_type, record.model.name, record.gpu.name),
    "samples": lambda record: -record.samples,
    "error": lambda record: -record.scorecard.error,
    "miss_rate": lambda record: -record.scorecard.miss_rate,
}


class Outlook(NamedTuple):
    gpu: Gpu
    estimate: Estimate
    deadline: Deadline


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

    def search(self, text: str = "", order: RecordOrder = "name") -> list[int]:
        """The numbers of the records whose names hold every word of the text."""
        records, words = list(self._policy.catalog.by_number.values()), text.lower().split()
        if words:
            named = ((r, f"{r.task_type} {r.gpu} {r.model}".lower()) for r in records)
            records = [record for record, name in named if all(word in name for word in words)]
        return [record.number for record in sorted(records, key=RECORD_ORDERS[order])]

    def knows(self, task_type: str, model: Model) -> bool:
        return family(task_type, model) in self._policy.catalog.by_family

    def find(self, task_type: str, gpu: Gpu, model: Model) -> int | None:
        record = self._policy.catalog.by_key.get((task_type, gpu, model))
        return record.number if record else None

    def model_names(self, task_type: str) -> list[str]:
        return sorted({name for kind, name, *_ in list(self._policy.catalog.by_family) if kind == task_type})

    def on_each_gpu(self, model: Model, workload: Workload, *, gpu: Gpu | None, min_vram: int | None) -> list[Outlook]:
        """The job on that GPU, or else on every known one that is large enough, fastest first."""
        known = [g for kind, g in list(self._policy.catalog.by_gpu) if kind == workload.task_type]
        outlooks = [
            Outlook(
                each,
                self.estimate(model, workload, gpu=each, min_vram=min_vram),
                self.deadline(model, workload, gpu=each, min_vram=min_vram),
            )
            for each in ([gpu] if gpu else [g for g in known if g.vram >= (min_vram or 0)])
        ]
        return sorted(outlooks, key=lambda outlook: outlook.estimate.seconds)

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
        estimator._workers = {worker.name: worker for worker in snapshot.decode(next(remaining), list[Worker])}
        for line in remaining:
            estimator._policy.catalog.add(snapshot.decode(line, estimator._policy.record_type))
        catalog = estimator._policy.catalog
        catalog.by_number = dict(sorted(catalog.by_number.items()))
        return estimator
