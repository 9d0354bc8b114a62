"""`measure`: read a task's arguments by its task type's description."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model
from tasktime.domain.workload import LlmWorkload, Workload
from tasktime.task_types.definition import Definition
from tasktime.task_types.measuring import go_json
from tasktime.task_types.measuring.messages import measure_messages
from tasktime.task_types.registry import TaskTypes

TaskArgs = str | bytes | Mapping[str, Any]

_PATHS = {
    "max_new_tokens": ("generation_config.max_new_tokens", "max_completion_tokens", "max_tokens", "max_output_tokens"),
    "num_images": ("task_config.num_images", "task_config.num_images_per_prompt"),
    "image_width": ("task_config.image_width", "task_config.width"),
    "image_height": ("task_config.image_height", "task_config.height"),
    "num_frames": ("task_config.num_frames",),
    "steps": ("task_config.steps", "task_config.num_inference_steps"),
}


@overload
def measure(task_type: Literal["llm"], task_args: TaskArgs) -> tuple[Model, LlmWorkload]: ...
@overload
def measure(task_type: str, task_args: TaskArgs) -> tuple[Model, Workload]: ...
def measure(task_type: str, task_args: TaskArgs) -> tuple[Model, Workload]:
    """The model and workload of a task, from its arguments as JSON text or a mapping.

    An LLM task may be in Crynux Relay's form or be an OpenAI-style chat body. Only numbers are kept, and no
    URL is fetched. Raises `InvalidInput` with the name of the field at fault.
    """
    return measure_as(TaskTypes({})[task_type], task_args)


def measure_as(definition: Definition, task_args: TaskArgs) -> tuple[Model, Workload]:
    arguments = go_json.parse("task_args", task_args) if isinstance(task_args, str | bytes) else task_args
    if not isinstance(arguments, Mapping):
        raise InvalidInput("task_args", "must be a JSON object")
    go_json.check_depth("task_args", dict(arguments))
    is_chat = definition.name == "llm"
    sizes = measure_messages(arguments) if is_chat else {}
    for size in definition.sizes:
        for path in _PATHS.get(size, ()):
            if (value := _member(arguments, path)) is not None:
                sizes[size] = checks.count(path, value, minimum=0 if is_chat else 1)
                break
    return _model(arguments, "model" if is_chat else "base_model"), Workload.of(definition.name, **sizes)


def _model(arguments: Mapping[str, Any], key: str) -> Model:
    name: Any = arguments.get(key)
    variant: Any = None
    if key == "base_model" and isinstance(name, Mapping):
        name, variant = name.get("name"), name.get("variant")
    return Model(
        checks.name(key, name),
        variant=variant,
        dtype=_member(arguments, "dtype"),
        quantize_bits=_member(arguments, "quantize_bits"),
        quantization_config=_member(arguments, "quantization_config"),
    )


def _member(arguments: Mapping[str, Any], path: str) -> Any:
    section, _, key = path.rpartition(".")
    holder = arguments.get(section) if section else arguments
    if holder is None:
        return None
    if not isinstance(holder, Mapping):
        raise InvalidInput(section, "must be a JSON object")
    return holder.get(key)
