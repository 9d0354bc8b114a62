"""A workload: the sizes that decide how long a task takes.

Stores hold these classes' sizes with the defaults left out, so a default can never change.
"""

import math
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import asdict, force_setattr, replace

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput

BYTES_PER_TOKEN = 4


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """The sizes of one task. `Workload.of` makes one of any task type."""

    task_type: ClassVar[str]

    extra_sizes: tuple[tuple[str, float], ...] = ()
    """The sizes that the class has no field for, in order of name."""

    @staticmethod
    def of(task_type: str, /, **sizes: float | None) -> "Workload":
        """A workload of that task type. Whoever is asked about it checks the names against the type's definition.

        >>> Workload.of("sd", num_images=1, steps=30) == SdWorkload(num_images=1, steps=30)
        True
        """
        fields = FIELDS.get(checks.name("task_type", task_type), ())
        given = {name: value for name, value in sizes.items() if value is not None}
        extra = tuple([(name, checks.size(name, given.pop(name))) for name in sorted(given.keys() - fields)])
        if task_type in _CLASSES:
            return _CLASSES[task_type](extra_sizes=extra, **given)
        return _OtherWorkload(task_type=task_type, extra_sizes=extra)

    @property
    def sizes(self) -> dict[str, float]:
        """Every size that is known, by name."""
        sizes = {name: value for name, value in asdict(self).items() if value is not None and name not in _NO_SIZES}
        sizes.update(self.extra_sizes)
        return sizes


class _OtherWorkload(Workload, frozen=True, kw_only=True):
    task_type: str  # type: ignore[misc]


class LlmWorkload(Workload, frozen=True, kw_only=True):
    """An LLM task. Give its input as `text_input_bytes` or as `input_tokens`, which count 4 bytes each.

    The output is `completion_tokens` where the task has run, else the budget `max_new_tokens`.
    `model_switched` is another spelling of the field of that name in `Conditions`.
    """

    task_type: ClassVar[str] = "llm"

    text_input_bytes: int = 0
    input_tokens: int | None = None
    completion_tokens: int | None = None
    max_new_tokens: int | None = None
    model_switched: bool | None = None
    image_count: int = 0
    image_pixels: int = 0

    def __post_init__(self) -> None:
        for field in ("text_input_bytes", "image_count", "image_pixels"):
            force_setattr(self, field, checks.count(field, getattr(self, field)))
        for field in ("input_tokens", "completion_tokens", "max_new_tokens"):
            if (value := getattr(self, field)) is not None:
                force_setattr(self, field, checks.count(field, value))
        if self.model_switched is not None:
            force_setattr(self, "model_switched", checks.flag("model_switched", self.model_switched))
        if self.input_tokens:
            size = checks.count("input_tokens", self.input_tokens, bits=62) * BYTES_PER_TOKEN
            if self.text_input_bytes not in (0, size):
                raise InvalidInput("input_tokens", "give input_tokens or text_input_bytes, not both")
            force_setattr(self, "text_input_bytes", size)


class _DiffusionWorkload(Workload, frozen=True, kw_only=True):
    def __post_init__(self) -> None:
        fields, product = FIELDS[self.task_type], 1
        for field in fields:
            force_setattr(self, field, value := checks.count(field, getattr(self, field), minimum=1))
            if (product := product * value) >> 64:
                raise InvalidInput(field, f"{' × '.join(fields)} must be below 2^64")


class SdWorkload(_DiffusionWorkload, frozen=True, kw_only=True):
    """An image task. The defaults are those of Crynux Relay's task arguments."""

    task_type: ClassVar[str] = "sd"

    num_images: int = 6
    image_width: int = 512
    image_height: int = 512
    steps: int = 1

    @property
    def sd_units(self) -> int:
        """Pixel-steps: images × width × height × steps."""
        return math.prod((self.num_images, self.image_width, self.image_height, self.steps))


class VideoWorkload(_DiffusionWorkload, frozen=True, kw_only=True):
    """A video task. The defaults are those of Crynux Relay's task arguments."""

    task_type: ClassVar[str] = "video"

    image_width: int = 832
    image_height: int = 480
    num_frames: int = 81
    steps: int = 30


_CLASSES: dict[str, type[Workload]] = {"llm": LlmWorkload, "sd": SdWorkload, "video": VideoWorkload}
_NO_SIZES = frozenset({"task_type", "extra_sizes", "model_switched"})
FIELDS = {name: made.__struct_fields__[1:] for name, made in _CLASSES.items()}
"""The fields of the three classes, which are Crynux Relay's. These are closed: every later size is an extra one."""


def output_of(workload: Workload) -> tuple[int | None, int | None]:
    """The output's real length and its budget, each where known. Only an LLM's is not fixed in advance."""
    return (workload.completion_tokens, workload.max_new_tokens) if isinstance(workload, LlmWorkload) else (None, 0)


def output_length(workload: Workload, otherwise: float) -> float:
    """The output's real length where the task has run, else its budget, else `otherwise`."""
    length, budget = output_of(workload)
    return length if length is not None else budget if budget is not None else otherwise


def with_output(workload: Workload, length: int | None) -> Workload:
    """The workload with that output length; `None` gives it as it was known beforehand."""
    return replace(workload, completion_tokens=length) if isinstance(workload, LlmWorkload) else workload
