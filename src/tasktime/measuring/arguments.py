"""`measure`: read a task's arguments by its task type's description."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model
from tasktime.domain.task_types import task_type_named
from tasktime.domain.task_types.base import TaskType, Workload
from tasktime.domain.task_types.llm import LlmWorkload
from tasktime.measuring import go_json
from tasktime.measuring.messages import measure_messages

TaskArgs = str | bytes | Mapping[str, Any]


@overload
def measure(task_type: Literal["llm"], task_args: TaskArgs) -> tuple[Model, LlmWorkload]: ...
@overload
def measure(task_type: str, task_args: TaskArgs) -> tuple[Model, Workload]: ...
def measure(task_type: str, task_args: TaskArgs) -> tuple[Model, Workload]:
    """The model and workload of a task, from its arguments as JSON text or a mapping.

    An LLM task may be in Crynux Relay's form or be an OpenAI-style chat body. Only numbers are kept, and no
    URL is fetched. Raises `InvalidInput` with the name of the field at fault.
    """
    kind = task_type_named(task_type)
    arguments = go_json.parse("task_args", task_args) if isinstance(task_args, str | bytes) else task_args
    if not isinstance(arguments, Mapping):
        raise InvalidInput("task_args", "must be a JSON object")
    go_json.check_depth("task_args", dict(arguments))
    fields = measure_messages(arguments) if kind.generates_text else {}
    for field, paths in kind.count_arguments.items():
        for path in paths:
            if (value := _member(arguments, path)) is not None:
                fields[field] = checks.count(path, value, minimum=0 if kind.generates_text else 1)
                break
    return _model(kind, arguments), kind.workload(**fields)


def _model(kind: TaskType, arguments: Mapping[str, Any]) -> Model:
    name: Any = arguments.get(kind.model_argument)
    variant: Any = None
    if kind.has_variant and isinstance(name, Mapping):
        name, variant = name.get("name"), name.get("variant")
    return Model(
        checks.name(kind.model_argument, name),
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
