"""Video generation by diffusion."""

import math
from typing import ClassVar

from tasktime.domain.task_types.base import TaskType, Term, Vector, Workload, check_dimensions


class VideoWorkload(Workload, frozen=True, kw_only=True):
    """A video task. The defaults are those of Crynux Relay's task arguments."""

    task_type: ClassVar[str] = "video"

    image_width: int = 832
    image_height: int = 480
    num_frames: int = 81
    steps: int = 30

    def __post_init__(self) -> None:
        check_dimensions(self)

    def _features(self, output: float) -> Vector:
        # Attention spans all frames, so a clip's size is its pixels over all of them.
        pixels = float(self.image_width * self.image_height * self.num_frames)
        work = pixels * self.steps
        return 1.0, work, work * math.sqrt(pixels), work * pixels


VIDEO = TaskType(
    workload=VideoWorkload,
    terms=(
        Term("overhead", "overhead_seconds", 30, "s fixed"),
        Term(
            "work",
            "seconds_per_video_unit",
            0.000001,
            "s per step of 81 frames at 832 × 480",
            display_scale=832 * 480 * 81,
            curvatures=2,
        ),
    ),
    model_argument="base_model",
    count_arguments={
        "image_width": ("task_config.width", "task_config.image_width"),
        "image_height": ("task_config.height", "task_config.image_height"),
        "num_frames": ("task_config.num_frames",),
        "steps": ("task_config.steps", "task_config.num_inference_steps"),
    },
)
