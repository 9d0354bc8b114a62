"""`measure`: read a task's arguments by its task type's description."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model
from tasktime.domain.workload import FIELDS, LlmWorkload, Workload
from tasktime.measuring import go_json
from tasktime.measuring.diffusion import measure_diffusion
from tasktime.measuring.messages import measure_messages
from tasktime.settings import Settings, task_types_of
from tasktime.task_types.definition import Definition

TaskArgs = str | bytes | Mapping[str, Any]

_BUDGETS = ("generation_config.max_new_tokens", "max_completion_tokens", "max_tokens", "max_output_tokens")


@overload
def measure(
    task_type: Literal["llm"], task_args: TaskArgs, *, settings: Settings | None = None
) -> tuple[Model, LlmWorkload]: ...
@overload
def measure(task_type: str, task_args: TaskArgs, *, settings: Settings | None = None) -> tuple[Model, Workload]: ...
def measure(task_type: str, task_args: TaskArgs, *, settings: Settings | None = None) -> tuple[Model, Workload]:
    """The model and workload of a task, from its arguments as JSON text or a mapping.

    An LLM task may be in Crynux Relay's form or be an OpenAI-style chat body, and an image or video task in
    Relay's, diffusers' or OpenAI's. Every other size is read under its own name, and `settings` has the task types
    that you have defined. Only numbers are kept, and no URL is fetched. Raises `InvalidInput` with the name of the
    field at fault.
    """
    return measure_as(task_types_of(settings or Settings())[task_type], task_args)


def measure_as(definition: Definition, task_args: TaskArgs) -> tuple[Model, Workload]:
    arguments = go_json.parse("task_args", task_args) if isinstance(task_args, str | bytes) else task_args
    if not isinstance(arguments, Mapping):
        raise InvalidInput("task_args", "must be a JSON object")
    go_json.check_depth("task_args", dict(arguments))
    sizes: dict[str, Any] = {}
    if definition.name == "llm":
        sizes = measure_messages(arguments)
        if path := next((path for path in _BUDGETS if _member(arguments, path) is not None), None):
            sizes["max_new_tokens"] = go_json.integer(path, _member(arguments, path))
    elif definition.name in FIELDS:
        sizes = measure_diffusion(definition.name, arguments)
    for size in definition.extra_sizes:
        sizes[size] = arguments[size] if size in arguments else _member(arguments, f"task_config.{size}")
    return _model(definition.name, arguments), Workload.of(definition.name, **sizes)


def _model(task_type: str, arguments: Mapping[str, Any]) -> Model:
    keys = ["model"] if task_type == "llm" else ["base_model", "model"]
    key = next((key for key in keys if key in arguments), keys[0] if task_type in FIELDS else "model")
    name: Any = arguments.get(key)
    variant: Any = None
    if key == "base_model" and isinstance(name, Mapping):
        name, variant = name.get("name"), name.get("variant")
    bits = arguments.get("quantize_bits")
    return Model(
        checks.name(key, name),
        variant=variant,
        dtype=_member(arguments, "dtype"),
        quantize_bits=0 if bits is None else go_json.integer("quantize_bits", bits),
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
