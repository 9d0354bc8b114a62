"""The flat field names that HTTP bodies, table columns and flags share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tasktime.task_types.registry import TaskTypes

Fields = Mapping[str, Any]
"""Input as it arrives. An absent field and `None` mean the same."""
FieldType = Literal["text", "count", "seconds", "flag", "time", "json", "fee", "names"]
STATUSES = ("success", "failed", "timeout")


@dataclass(frozen=True)
class Field:
    type: FieldType
    help: str
    choices: tuple[str, ...] = ()


MODEL_FIELDS = {
    "task_type": Field("text", "The task type's name, such as llm, sd or video"),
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
WORKLOAD_FIELDS = {
    "text_input_bytes": Field("count", "llm: the input's size, in place of input_tokens"),
    "input_tokens": Field("count", "The whole input, in tokens"),
    "completion_tokens": Field("count", "llm: the real output length"),
    "max_new_tokens": Field("count", "llm: the output budget"),
    "image_count": Field("count", "llm: images in the input"),
    "image_pixels": Field("count", "llm: pixels of all input images together"),
    "num_images": Field("count", "sd: images to make"),
    "image_width": Field("count", "sd and video: width in pixels"),
    "image_height": Field("count", "sd and video: height in pixels"),
    "steps": Field("count", "sd and video: denoising steps"),
    "num_frames": Field("count", "video: frames to make"),
}
"""The fields of the workload classes."""
CONDITION_FIELDS = {"model_switched": Field("flag", "Whether the model must be loaded first")}
JOB_FIELDS = {
    **MODEL_FIELDS,
    **GPU_FIELDS,
    "min_vram": Field("count", "Any GPU with at least this many GB"),
    **WORKLOAD_FIELDS,
    **CONDITION_FIELDS,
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


def for_task_types(fields: Mapping[str, Field], task_types: TaskTypes) -> Mapping[str, Field]:
    """The fields of a body, with what these task types add to a job's."""
    if "task_type" not in fields:
        return fields
    return {**fields, "task_type": Field("text", "The task type", tuple(each.name for each in task_types))}
