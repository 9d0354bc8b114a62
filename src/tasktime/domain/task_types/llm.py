"""Text generation."""

from typing import ClassVar, Self

from msgspec.structs import force_setattr, replace

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.task_types.base import TaskType, Term, Vector, Workload

BYTES_PER_TOKEN = 4
_OPTIONAL = ("input_tokens", "completion_tokens", "max_new_tokens")
_COUNTS = ("text_input_bytes", "image_count", "image_pixels", *_OPTIONAL)


class LlmWorkload(Workload, frozen=True, kw_only=True):
    """An LLM task. Give its input as `text_input_bytes` or as `input_tokens`, which count 4 bytes each.

    The output is `completion_tokens` where the task has run, else the budget `max_new_tokens`.
    `model_switched` says that the worker must load the model first. Left out, it is judged from the named
    worker's previous task, and is false where there is none.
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
        for field in _COUNTS:
            value = getattr(self, field)
            if not (type(value) is int and 0 <= value < 2**64) and (value is not None or field not in _OPTIONAL):
                force_setattr(self, field, checks.count(field, value))
        if self.model_switched is not None and type(self.model_switched) is not bool:
            force_setattr(self, "model_switched", checks.flag("model_switched", self.model_switched))
        if self.input_tokens:
            size = checks.count("input_tokens", self.input_tokens, bits=62) * BYTES_PER_TOKEN
            if self.text_input_bytes not in (0, size):
                raise InvalidInput("input_tokens", "give input_tokens or text_input_bytes, not both")
            force_setattr(self, "text_input_bytes", size)

    def _features(self, output: float) -> Vector:
        size, output = float(self.text_input_bytes), float(output)
        switched = 1.0 if self.model_switched else 0.0
        images, megapixels = float(self.image_count), self.image_pixels / 1e6
        # The prompt attends to itself. Each new token attends to the prompt and to half of the output.
        context = size / BYTES_PER_TOKEN + output / 2
        return 1.0, size, output, switched, images, megapixels, size * size, output * context

    def _output(self) -> tuple[int | None, int | None]:
        return self.completion_tokens, self.max_new_tokens

    def _completed(self, output: int | None) -> Self:
        return replace(self, completion_tokens=output)

    def _switched(self) -> bool | None:
        return self.model_switched

    def _with_switch(self, switched: bool) -> Self:
        return replace(self, model_switched=switched)


LLM = TaskType(
    workload=LlmWorkload,
    terms=(
        Term("constant", "constant_seconds", 30, "s fixed"),
        Term(
            "input",
            "seconds_per_input_byte",
            0.0001,
            "input tokens/s",
            display_scale=BYTES_PER_TOKEN,
            is_rate=True,
            published_as="seconds_per_input_token",
            published_scale=BYTES_PER_TOKEN,
            curvatures=1,
        ),
        Term("output", "seconds_per_output_token", 0.1, "output tokens/s", is_rate=True, curvatures=1),
        Term("model_switch", "model_switch_seconds", 120, "s to load", occasional=True),
        Term("images", "seconds_per_image", 10, "s per image"),
        Term("megapixels", "seconds_per_megapixel", 5, "s per megapixel"),
    ),
    model_argument="model",
    count_arguments={
        "max_new_tokens": (
            "generation_config.max_new_tokens",
            "max_completion_tokens",
            "max_tokens",
            "max_output_tokens",
        ),
    },
    curvature_share=0.025,
    has_variant=False,
    generates_text=True,
)
