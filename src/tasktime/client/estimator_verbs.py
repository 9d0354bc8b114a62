"""The estimator's verbs, over HTTP."""

import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from tasktime.client.transport import Transport
from tasktime.codec.answers import QuoteData, Receipt, RecordData
from tasktime.codec.flat import gpu_fields, job_fields, model_fields
from tasktime.domain import checks
from tasktime.domain.answers import Deadline, Estimate, Quote, RecordSummary, WorkerSummary
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.workload import Workload

_PAGE = 1000


class EstimatorVerbs:
    """Each method takes and returns what the `Estimator` method of the same name does."""

    _transport: Transport

    def observe(
        self,
        model: Model,
        workload: Workload,
        *,
        gpu: Gpu,
        duration_seconds: float,
        worker: str | None = None,
        min_vram: int | None = None,
        execution_dtype: str | None = None,
        sample_id: str | None = None,
    ) -> bool:
        """Returns false if your `sample_id` was already known."""
        body = job_fields(Question(model, workload, gpu, min_vram, worker)) | {
            "duration_seconds": checks.number("duration_seconds", duration_seconds),
            "execution_dtype": execution_dtype,
            "sample_id": sample_id or uuid.uuid4().hex,
        }
        receipt: Receipt = self._transport.call("POST", "/v2/samples", Receipt, body=body)
        return bool(receipt.accepted) or sample_id is None  # a made-up id repeats only in a retry

    def observe_timeout(
        self, model: Model, workload: Workload, *, gpu: Gpu, after_seconds: float, worker: str | None = None
    ) -> None:
        seconds = checks.number("after_seconds", after_seconds)
        outcome = {"status": "timeout", "duration_seconds": seconds, "sample_id": uuid.uuid4().hex}
        self._transport.call(
            "POST", "/v2/samples", Receipt, body=job_fields(Question(model, workload, gpu, None, worker)) | outcome
        )

    def estimate(
        self,
        model: Model,
        workload: Workload,
        *,
        gpu: Gpu | None = None,
        min_vram: int | None = None,
        worker: str | None = None,
    ) -> Estimate:
        body = job_fields(Question(model, workload, gpu, min_vram, worker))
        estimate: Estimate = self._transport.call("POST", "/v2/estimates", Estimate, body=body)
        return estimate

    def quote(
        self,
        model: Model,
        workload: Workload,
        *,
        fee: int | str,
        gpu: Gpu | None = None,
        min_vram: int | None = None,
    ) -> Quote:
        body = job_fields(Question(model, workload, gpu, min_vram)) | {"fee": str(checks.fee(fee))}
        data: QuoteData = self._transport.call("POST", "/v2/quotes", QuoteData, body=body)
        return data.quote()

    def deadline(
        self,
        model: Model,
        workload: Workload,
        *,
        gpu: Gpu,
        worker: str | None = None,
        min_vram: int | None = None,
    ) -> Deadline:
        body = job_fields(Question(model, workload, gpu, min_vram, worker))
        deadline: Deadline = self._transport.call("POST", "/v2/deadlines", Deadline, body=body)
        return deadline

    def coefficients(
        self, task_type: str, model: Model, *, gpu: Gpu | None = None, min_vram: int | None = None
    ) -> dict[str, float]:
        path = f"/v2/models/{quote(checks.name('task_type', task_type), safe='')}/execution-time"
        query = model_fields(model) | (gpu_fields(gpu) or {"min_vram": min_vram})
        coefficients: dict[str, float] = self._transport.call("GET", path, dict[str, float], query=query)
        return coefficients

    def records(self) -> list[RecordSummary]:
        return [record.summary() for record in self._every_page("/v2/records", RecordData, {})]

    def workers(self) -> list[WorkerSummary]:
        return self._every_page("/v2/workers", WorkerSummary, {})

    def _every_page(self, path: str, item: Any, query: Mapping[str, Any]) -> list[Any]:
        found: list[Any] = []
        while True:
            page = self._transport.call("GET", path, list[item], query={**query, "offset": len(found), "limit": _PAGE})
            found += page
            if len(page) < _PAGE:
                return found
