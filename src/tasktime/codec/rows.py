"""The row codec: a sample as the log and the import spool keep it."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from tasktime.codec.flat import cached_gpu, cached_model
from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.sample import NOTHING_MORE, Outcome, Sample
from tasktime.domain.workload import Workload

_FLAT_CONDITIONS = "in_flight cached_tokens model_switched mean_in_flight in_flight_growth idle_seconds".split()
_FLAT_OUTCOME = "load_seconds wait_seconds estimated_seconds timeout_seconds".split()
"""What schemas 0001 and 0002 kept among the sizes. These lists are closed: any other name there is a size."""


class Details(Struct, omit_defaults=True, gc=False):
    """What has no column. The sizes stand apart, so that a user's name for one never meets a field of ours."""

    sizes: dict[str, int | float]
    conditions: Conditions = UNKNOWN
    outcome: Outcome = NOTHING_MORE
    started_at: float | None = None


_decode_details = msgspec.json.Decoder(Details).decode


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
    """`Details` as JSON."""
    min_vram: int
    worker: str | None
    timed_out: bool
    duration_seconds: float


def to_row(sample: Sample) -> SampleRow:
    details = Details(sample.workload.sizes, sample.conditions, sample.outcome, sample.started_at)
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
    details = read_details(row.workload)
    return Sample(
        model=cached_model(row.model, row.variant, row.dtype, row.quantize_bits, row.quantization_config),
        workload=Workload.of(row.task_type, **details.sizes),
        gpu=cached_gpu(row.gpu_name, row.gpu_vram),
        duration_seconds=row.duration_seconds,
        timed_out=row.timed_out,
        conditions=details.conditions,
        worker=row.worker,
        min_vram=row.min_vram,
        finished_at=row.finished_at,
        sample_id=row.sample_id,
        source=row.source,
        started_at=details.started_at,
        outcome=details.outcome,
    )


def read_details(text: str) -> Details:
    """Rows from before schema 0003 are one flat object, in which `sizes` could only be a size, and so a number."""
    if text.startswith('{"sizes":{'):
        return _decode_details(text)
    flat = msgspec.json.decode(text, type=dict)
    conditions = Conditions(**{name: flat.pop(name) for name in _FLAT_CONDITIONS if name in flat})
    outcome = Outcome(**{name: flat.pop(name) for name in _FLAT_OUTCOME if name in flat})
    started_at = flat.pop("started_at", None)
    return Details(flat, conditions, outcome, started_at)
