"""The digest that stands in for the id of an imported row that has none.

Stores hold these ids, and a row that release 1.0 imported must stay a duplicate. So the recipe is frozen: it hashes
what that release read of a row, and the cells that it left unread, however much more is read today.
"""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from tasktime.domain.sample import NOTHING_MORE, Sample
from tasktime.domain.workload import FIELDS, LlmWorkload
from tasktime.measuring import go_json
from tasktime.sources.defaults import Defaults
from tasktime.sources.rows import Row

_FIELDS = frozenset(
    """
    task_type model variant dtype quantize_bits quantization_config gpu_name gpu_vram min_vram text_input_bytes
    input_tokens completion_tokens max_new_tokens model_switched image_count image_pixels num_images image_width
    image_height steps num_frames task_args execution_dtype worker status duration_seconds started_at finished_at
    sample_id source error reasoning_tokens log_position
    """.split()
)
_DIFFUSION_ARGUMENTS = ("base_model", "dtype", "quantize_bits", "quantization_config", "task_config")


def was_read(field: str) -> bool:
    """Whether release 1.0 read a column for this field. Any other column's cells are part of a row's identity."""
    return field in _FIELDS


def digest(row: Row, sample: Sample, defaults: Defaults) -> str | None:
    """`None` for a row that is known by an id of its own."""
    then = row.as_released or row
    if then.fields.get("sample_id") is not None and sample.sample_id:
        return None
    if (arguments := _narrowed_arguments(row, sample)) or row.as_released:
        fields = {name: value for name, value in then.fields.items() if was_read(name)} | arguments
        if "finished_at" in fields:
            fields.pop("started_at", None)  # it would stand in for an end that was not read
        if isinstance(as_released := defaults.sample(replace(then, fields=fields, outcome=NOTHING_MORE)), Sample):
            return _digest(as_released, then.identity)
    return None if sample.sample_id else _digest(sample, row.identity)


def _digest(sample: Sample, identity: object) -> str:
    # A size that was added later is left out, or adding it would change every id.
    shared_sizes = tuple((size, value) for size, value in sample.workload.extra_sizes if value and was_read(size))
    workload = replace(sample.workload, extra_sizes=() if sample.workload.task_type in FIELDS else shared_sizes)
    if isinstance(workload, LlmWorkload):
        output = None if sample.timed_out and workload.max_new_tokens is not None else workload.completion_tokens
        workload = replace(workload, completion_tokens=output, model_switched=sample.conditions.model_switched)
    what = workload.task_type, astuple(sample.model), sample.gpu.name, sample.gpu.vram, workload
    how = sample.duration_seconds, sample.timed_out, sample.worker, sample.min_vram, sample.finished_at
    content = msgspec.json.encode((*what, *how)) + ascii(identity).encode()
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def _narrowed_arguments(row: Row, sample: Sample) -> dict[str, Any]:
    """Of an image or video task's arguments, release 1.0 read only Relay's."""
    arguments = row.fields.get("task_args")
    if arguments is None or sample.workload.task_type not in ("sd", "video"):
        return {}
    arguments = go_json.parse("task_args", arguments) if isinstance(arguments, str) else arguments
    return {"task_args": {key: arguments[key] for key in _DIFFUSION_ARGUMENTS if key in arguments}}
