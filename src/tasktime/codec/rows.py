"""The row codec: a sample as the log and the import spool keep it."""

from typing import NamedTuple

import msgspec

from tasktime.codec.flat import cached_gpu, cached_model, read_conditions
from tasktime.codec.vocabulary import CONDITION_FIELDS
from tasktime.domain.sample import SECONDS_FIELDS, Outcome, Sample
from tasktime.domain.workload import Workload

_TIMING = frozenset({"started_at", *SECONDS_FIELDS})
_NO_SIZES = _TIMING | CONDITION_FIELDS.keys()


class SampleRow(NamedTuple):
    """Each field is the log's column of that name."""

    sample_id: str | None
    source: str | None
    finished_at: float | None
    task_type: str
    gpu_name: str
    gpu_vram: int
    model: str
    variant: str
    dtype: str
    quantize_bits: int
    quantization_config: str | None
    workload: str
    """A JSON object of the sizes, and of every other flat field that has no column."""
    min_vram: int
    worker: str | None
    timed_out: bool
    duration_seconds: float


def to_row(sample: Sample) -> SampleRow:
    details = sample.workload.sizes | msgspec.to_builtins(sample.conditions)
    details |= msgspec.to_builtins(sample.outcome) | (
        {} if sample.started_at is None else {"started_at": sample.started_at}
    )
    return SampleRow(
        sample_id=sample.sample_id,
        source=sample.source,
        finished_at=sample.finished_at,
        task_type=sample.workload.task_type,
        gpu_name=sample.gpu.name,
        gpu_vram=sample.gpu.vram,
        model=sample.model.name,
        variant=sample.model.variant,
        dtype=sample.model.dtype,
        quantize_bits=sample.model.quantize_bits,
        quantization_config=sample.model.quantization_config,
        workload=msgspec.json.encode(details).decode(),
        min_vram=sample.min_vram,
        worker=sample.worker,
        timed_out=sample.timed_out,
        duration_seconds=sample.duration_seconds,
    )


def from_row(row: SampleRow) -> Sample:
    details = msgspec.json.decode(row.workload, type=dict)
    sizes = {name: value for name, value in details.items() if name not in _NO_SIZES}
    return Sample(
        model=cached_model(row.model, row.variant, row.dtype, row.quantize_bits, row.quantization_config),
        workload=Workload.of(row.task_type, **sizes),
        gpu=cached_gpu(row.gpu_name, row.gpu_vram),
        duration_seconds=row.duration_seconds,
        timed_out=row.timed_out,
        conditions=read_conditions(details),
        worker=row.worker,
        min_vram=row.min_vram,
        finished_at=row.finished_at,
        sample_id=row.sample_id,
        source=row.source,
        started_at=details.get("started_at"),
        outcome=Outcome(**{name: details[name] for name in details.keys() & SECONDS_FIELDS}),
    )
