"""The registry of task types. To add one, write its file and list it here."""

from tasktime.domain.errors import InvalidInput
from tasktime.domain.task_types import llm, sd, video
from tasktime.domain.task_types.base import TaskType

TASK_TYPES = {kind.name: kind for kind in (llm.LLM, sd.SD, video.VIDEO)}


def task_type_named(name: object) -> TaskType:
    if not isinstance(name, str) or name not in TASK_TYPES:
        choices = ", ".join(TASK_TYPES)
        raise InvalidInput("task_type", f"{'required:' if name is None else 'must be'} one of {choices}")
    return TASK_TYPES[name]
