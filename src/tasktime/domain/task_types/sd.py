"""Image generation by diffusion."""

import math
from typing import ClassVar

from tasktime.domain.task_types.base import TaskType, Term, Vector, Workload, check_dimensions


class SdWorkload(Workload, frozen=True, kw_only=True):
    """An image task. The defaults are those of Crynux Relay's task arguments."""

    task_type: ClassVar[str] = "sd"

    num_images: int = 6
    image_width: int = 512
    image_height: int = 512
    steps: int = 1

    def __post_init__(self) -> None:
        check_dimensions(self)

    @property
    def sd_units(self) -> int:
        """Pixel-steps: images × width × height × steps."""
        return self.num_images * self.image_width * self.image_height * self.steps

    def _features(self, output: float) -> Vector:
        work, pixels = float(self.sd_units), self.image_width * self.image_height
        return 1.0, work, work * math.sqrt(pixels), work * pixels


SD = TaskType(
    workload=SdWorkload,
    terms=(
        Term("overhead", "overhead_seconds", 30, "s fixed"),
        Term(
            "work",
            "seconds_per_sd_pixel_step",
            10 / 512**2,
            "s per 512 × 512 step",
            display_scale=512**2,
            curvatures=2,
        ),
    ),
    model_argument="base_model",
    count_arguments={
        "num_images": ("task_config.num_images", "task_config.num_images_per_prompt"),
        "image_width": ("task_config.image_width", "task_config.width"),
        "image_height": ("task_config.image_height", "task_config.height"),
        "steps": ("task_config.steps", "task_config.num_inference_steps"),
    },
)
