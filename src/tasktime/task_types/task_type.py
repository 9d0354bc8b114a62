"""`TaskType`: a user's task type, or an addition to a built-in one, as data."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from tasktime.domain.errors import InvalidInput, did_you_mean
from tasktime.task_types.builtin import BUILT_IN
from tasktime.task_types.definition import Definition, blank

MOST_TYPES, MOST_SIZES, MOST_TERMS = 64, 8, 12
"""Of the types in the settings, and of the sizes and terms that each states."""

FIELD_NAMES = frozenset(
    """
    task_type task_args model variant dtype execution_dtype quantize_bits quantization_config gpu_name gpu_vram min_vram
    completion_tokens max_new_tokens context_tokens reasoning_tokens extra_sizes
    in_flight cached_tokens model_switched mean_in_flight in_flight_growth idle_seconds
    worker status error duration_seconds started_at finished_at load_seconds wait_seconds
    estimated_seconds timeout_seconds sample_id source log_position
    task_id fee group_id required_models reference max_attempts candidates jobs free_in_seconds
    """.split()
)
"""The flat fields that a size cannot be named as. The list is closed: any other name may be in a user's store."""

_TERM_NAMES = frozenset({"constant", "model_switch", "curvature", "cache", "in_flight", "worker"})
_TYPE_NAME = re.compile("[a-z][a-z0-9_-]{0,39}")
_NAME = re.compile("[a-z][a-z0-9_]{0,39}")
_NAME_RULE = "1 to 40 lowercase letters, digits or underscores, and start with a letter"


class TaskType(Struct, frozen=True):
    """A kind of task: the sizes that describe a job, and the terms that its time is a sum of.

    >>> upscale = TaskType("upscale", sizes=["megapixels", "scale"], terms={"work": "megapixels * scale^2"})

    A term is a product of positive powers of sizes. It is text, and is never run as code. A size that no term
    uses gets a term of its own, and every type has a constant and a term for loading the model. Under a
    built-in type's name, the sizes and terms are added to that type's.
    """

    name: str
    sizes: Sequence[str] = ()
    terms: Mapping[str, str] = {}

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _TYPE_NAME.fullmatch(self.name)):
            raise InvalidInput("task_types", f"the name {self.name!r:.50} must be {_NAME_RULE}; hyphens are fine too")
        force_setattr(self, "sizes", _checked_sizes(f"task_types.{self.name}.sizes", self.sizes))
        force_setattr(self, "terms", _checked_terms(f"task_types.{self.name}.terms", self.terms))
        definition_of(self)


def definition_of(task_type: TaskType) -> Definition:
    base = next((each for each in BUILT_IN if each.name == task_type.name), None) or blank(task_type.name)
    return base.extended(task_type.sizes, task_type.terms)


def read_task_types(given: object) -> tuple[TaskType, ...]:
    """From a list of them, or from tables by name as TOML and the store have them. `false` defines nothing."""
    if isinstance(given, Mapping):
        given = [_from_table(name, table) for name, table in given.items() if table is not False]
    if not isinstance(given, list | tuple) or not all(isinstance(each, TaskType) for each in given):
        raise InvalidInput("task_types", 'must be a list such as [TaskType("asr", sizes=["audio_seconds"])]')
    if len(given) > MOST_TYPES:
        raise InvalidInput("task_types", f"must hold at most {MOST_TYPES} task types")
    names = [each.name for each in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"task_types.{repeated[0]}", "is defined twice; put its sizes and terms together")
    return tuple(given)


def as_tables(task_types: Sequence[TaskType]) -> dict[str, Any]:
    return {each.name: {"sizes": list(each.sizes), "terms": dict(each.terms)} for each in task_types}


def _from_table(name: str, table: object) -> TaskType:
    if not isinstance(table, Mapping):
        raise InvalidInput(f"task_types.{name}", 'must be a table with sizes, such as sizes = ["audio_seconds"]')
    if unknown := min(table.keys() - {"sizes", "terms"}, default=None):
        hint = did_you_mean(unknown, ("sizes", "terms")) or "; a task type has sizes and terms"
        raise InvalidInput(f"task_types.{name}.{unknown}", f"unknown key{hint}")
    return TaskType(name, **table)


def _checked_sizes(field: str, sizes: object) -> tuple[str, ...]:
    if not isinstance(sizes, list | tuple) or len(sizes) > MOST_SIZES:
        raise InvalidInput(field, f'must be a list of at most {MOST_SIZES} names, such as ["audio_seconds"]')
    taken = {name.replace("_", ""): name for name in FIELD_NAMES}  # a table's titles are matched without word breaks
    for size in sizes:
        if not (isinstance(size, str) and _NAME.fullmatch(size)):
            raise InvalidInput(field, f"the name {size!r:.50} must be {_NAME_RULE}")
        if other := taken.get(size.replace("_", "")):
            raise InvalidInput(field, f"{size} clashes with the field {other}; give the size another name")
        taken[size.replace("_", "")] = size
    return tuple(sizes)


def _checked_terms(field: str, terms: object) -> dict[str, str]:
    terms = {} if terms is None else terms
    if not isinstance(terms, Mapping) or len(terms) > MOST_TERMS:
        raise InvalidInput(field, f'must name at most {MOST_TERMS} terms, such as {{work = "megapixels * scale^2"}}')
    for name in terms:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidInput(field, f"the name {name!r:.50} must be {_NAME_RULE}")
        if name in _TERM_NAMES:
            raise InvalidInput(f"{field}.{name}", "estimates already use this name; give the term another")
    return dict(terms)
