"""The flat field names that HTTP bodies, table columns and flags share, and how they become values."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from tasktime.domain import checks
from tasktime.domain.arguments import check_job, check_model, checked_gpu
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model, as_executed
from tasktime.domain.sample import Sample
from tasktime.domain.task_types import TASK_TYPES, task_type_named
from tasktime.domain.task_types.base import Workload
from tasktime.measuring.arguments import measure

Fields = Mapping[str, Any]
"""Input as it arrives. An absent field and `None` mean the same."""
Kind = Literal["text", "count", "seconds", "flag", "time", "json", "fee", "names"]
STATUSES = ("success", "failed", "timeout")


@dataclass(frozen=True)
class Field:
    kind: Kind
    help: str
    choices: tuple[str, ...] = ()


_SIZE_HELP = {
    "text_input_bytes": "the input's size, in place of input_tokens",
    "completion_tokens": "the real output length",
    "max_new_tokens": "the output budget",
    "model_switched": "whether the model must be loaded first",
    "image_count": "images in the input",
    "image_pixels": "pixels of all input images together",
    "num_images": "images to make",
}


def _workload_fields() -> dict[str, Field]:
    users: dict[str, list[str]] = {}
    kinds: dict[str, Kind] = {}
    for task_type in TASK_TYPES.values():
        for name in task_type.workload.__struct_fields__:
            users.setdefault(name, []).append(task_type.name)
            kinds[name] = "flag" if "bool" in str(task_type.workload.__annotations__[name]) else "count"
    return {
        name: Field(kinds[name], f"{' and '.join(users[name])}: {_SIZE_HELP.get(name, name.replace('_', ' '))}")
        for name in users
    }


WORKLOAD_FIELDS = _workload_fields()
MODEL_FIELDS = {
    "task_type": Field("text", "The kind of task", tuple(TASK_TYPES)),
    "model": Field("text", "The model's name"),
    "variant": Field("text", "The model's variant, such as fp16; ignored for LLMs"),
    "dtype": Field("text", "The requested dtype; auto matches every dtype"),
    "quantize_bits": Field("count", "Bits per weight; 0 if not quantized"),
    "quantization_config": Field("json", "Any JSON value that identifies the quantization"),
}
GPU_FIELDS = {
    "gpu_name": Field("text", "The exact GPU, such as 'RTX 4090'"),
    "gpu_vram": Field("count", "That GPU's VRAM in GB"),
}
JOB_FIELDS = {
    **MODEL_FIELDS,
    **GPU_FIELDS,
    "min_vram": Field("count", "Any GPU with at least this many GB"),
    **WORKLOAD_FIELDS,
    "task_args": Field("json", "The task's arguments, in place of the model and workload fields"),
}
WORKER = Field("text", "The worker's name")
FEE = Field("fee", "A whole number up to 2^256, as a decimal string")
EXECUTION_DTYPE = Field("text", "The dtype that the worker used")
SAMPLE_FIELDS = {
    **JOB_FIELDS,
    "execution_dtype": EXECUTION_DTYPE,
    "worker": WORKER,
    "status": Field("text", "How the task ended; success if absent", STATUSES),
    "duration_seconds": Field("seconds", "From start to finish, or to the timeout; no queue time"),
    "finished_at": Field("time", "ISO 8601 or Unix seconds; the time of receipt if absent"),
    "sample_id": Field("text", "A sample with an id that was seen before is not counted again"),
    "source": Field("text", "A label by which samples can be forgotten"),
}

_FOREIGN_FIELDS = {
    name: [field for field in WORKLOAD_FIELDS if field not in kind.workload.__struct_fields__]
    for name, kind in TASK_TYPES.items()
}
_MODEL_PARTS = {"model": "name", **{part: part for part in Model.__struct_fields__[1:]}}


def read_job(fields: Fields) -> tuple[Model, Workload]:
    """The model and workload. Fields given beside `task_args` override what is measured from it."""
    kind = task_type_named(fields.get("task_type"))
    for name in _FOREIGN_FIELDS[kind.name]:
        if fields.get(name):
            raise InvalidInput(name, f"does not apply to task_type {kind.name}")
    sizes = {name: value for name in kind.workload.__struct_fields__ if (value := fields.get(name)) is not None}
    if fields.get("task_args") is None:
        return read_model(fields), kind.workload(**sizes)
    model, workload = measure(kind.name, fields["task_args"])
    measured = workload_fields(workload)
    if "input_tokens" in sizes:
        measured.pop("text_input_bytes", None)
    given = {field: fields[field] for field in _MODEL_PARTS if fields.get(field) is not None}
    return read_model(model_fields(model) | given), kind.workload(**measured | sizes)


def likely_task_type(fields: Fields) -> str:
    """For input that does not say: the type that has the most of its workload fields."""
    return max(TASK_TYPES, key=lambda name: sum(f in fields for f in TASK_TYPES[name].workload.__struct_fields__))


def read_model(fields: Fields) -> Model:
    parts = [fields.get(field) for field in _MODEL_PARTS]
    try:
        return cached_model(*parts)
    except TypeError:  # a list or an object cannot be a cache key
        return Model(*parts)  # type: ignore[arg-type]


def read_gpu(fields: Fields) -> Gpu | None:
    name, vram = fields.get("gpu_name"), fields.get("gpu_vram")
    if name is None and vram is None:
        return None
    if name is None or vram is None:
        missing = "gpu_name" if name is None else "gpu_vram"
        raise InvalidInput(missing, "gpu_name and gpu_vram must be provided together")
    return cached_gpu(name, vram) if type(name) is str and type(vram) is int else Gpu(name, vram)


def require_gpu(fields: Fields) -> Gpu:
    if gpu := read_gpu(fields):
        return gpu
    raise InvalidInput("gpu_name", "required")


def read_sample(fields: Fields) -> Sample | None:
    """The sample, or `None` for a failed task, which teaches nothing."""
    status = fields.get("status")
    if status == "failed":
        return None
    if status is not None and status not in STATUSES:
        raise InvalidInput("status", f"must be one of {', '.join(STATUSES)}")
    duration = checks.number("duration_seconds", fields.get("duration_seconds"))
    model, workload = read_job(fields)
    min_vram, (length, budget) = fields.get("min_vram"), workload._output()
    if status == "timeout" and (budget is not None or not length):
        workload = workload._completed(None)  # its deadline was set for the budget, not for how far it got
    return Sample(
        model=as_executed(model, fields.get("execution_dtype")),
        workload=workload,
        gpu=require_gpu(fields),
        duration_seconds=duration,
        timed_out=status == "timeout",
        worker=fields.get("worker"),
        min_vram=0 if min_vram is None else min_vram,
        finished_at=read_time("finished_at", fields.get("finished_at")),
        sample_id=fields.get("sample_id"),
        source=fields.get("source"),
    )


def read_time(field: str, value: object) -> float | None:
    """Unix seconds, to the microsecond. A time with no zone is UTC."""
    if value is None:
        return None
    if not isinstance(value, str):
        return round(checks.number(field, value, allow_zero=True), 6)
    try:
        moment = datetime.fromisoformat(value)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise InvalidInput(field, "must be Unix seconds or a time such as 2026-01-31T09:30:00Z") from None


def write_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def model_fields(model: Model) -> dict[str, Any]:
    check_model(model)
    return {field: getattr(model, part) for field, part in _MODEL_PARTS.items()}


def workload_fields(workload: Workload) -> dict[str, Any]:
    return {name: value for name in workload.__struct_fields__ if (value := getattr(workload, name)) is not None}


def gpu_fields(gpu: Gpu | None) -> dict[str, Any]:
    return {} if gpu is None else {"gpu_name": checked_gpu(gpu).name, "gpu_vram": gpu.vram}


def job_fields(model: Model, workload: Workload, gpu: Gpu | None) -> dict[str, Any]:
    check_job(model, workload)
    return {
        "task_type": workload.task_type,
        **model_fields(model),
        **workload_fields(workload),
        **gpu_fields(gpu),
    }


def sample_fields(sample: Sample) -> dict[str, Any]:
    """What `read_sample` reads back to the same sample."""
    return {
        **job_fields(sample.model, sample.workload, sample.gpu),
        "min_vram": sample.min_vram,
        "worker": sample.worker,
        "status": "timeout" if sample.timed_out else "success",
        "duration_seconds": sample.duration_seconds,
        "finished_at": None if sample.finished_at is None else write_time(sample.finished_at),
        "sample_id": sample.sample_id,
        "source": sample.source,
    }


# A log names the same few GPUs and models millions of times.
cached_gpu = lru_cache(maxsize=1024)(Gpu)
cached_model = lru_cache(maxsize=1024, typed=True)(Model)
