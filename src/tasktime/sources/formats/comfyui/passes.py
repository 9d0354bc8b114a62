"""One job that stands for all the sampling of a run, since the run has only one time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tasktime.domain.errors import InvalidInput
from tasktime.sources.formats.comfyui.canvas import Canvas
from tasktime.sources.formats.comfyui.sampling import Checkpoint

_FARTHEST = 500


class Pass(NamedTuple):
    """What one sampler did."""

    checkpoint: Checkpoint
    canvas: Canvas
    steps: int | None

    @property
    def is_video(self) -> bool:
        return self.checkpoint.animated or self.canvas.frames != 1

    @property
    def pictures(self) -> int | None:
        return self.canvas.batch and self.canvas.frames and self.canvas.batch * self.canvas.frames


class _Size(NamedTuple):
    pictures: int
    width: int
    height: int
    steps: int


def job_fields(passes: Sequence[Pass]) -> dict[str, Any]:
    """The job is filed under the first pass's model. Flags may fill in a number that all passes share."""
    first = passes[0]
    sizes: tuple[int | None, ...]
    if all(each.canvas == first.canvas for each in passes):
        known = [each.steps for each in passes if each.steps is not None]
        steps = sum(known) if len(known) == len(passes) else None
        sizes = first.pictures, first.canvas.width, first.canvas.height, steps
    else:
        sizes = _of_equal_work([_size(each) for each in passes])
    names = "num_frames" if first.is_video else "num_images", "image_width", "image_height", "steps"
    return {
        "task_type": "video" if first.is_video else "sd",
        "model": first.checkpoint.name,
        **dict(zip(names, sizes, strict=True)),
    }


def _size(one: Pass) -> _Size:
    numbers = [number or 0 for number in (one.pictures, one.canvas.width, one.canvas.height, one.steps)]
    if not all(0 < number < 2**32 for number in numbers):
        raise InvalidInput("", "the run samples at several sizes, and the graph does not show them all")
    return _Size(*numbers)


def _of_equal_work(sizes: Sequence[_Size]) -> _Size:
    """A job with the pixel-steps of all the passes: about their steps in all, at about their mean area."""
    largest = max(sizes, key=math.prod)
    work = sum(map(math.prod, sizes)) // largest.pictures
    steps = _divisor_near(work, sum(size.steps for size in sizes))
    area = max(round(work / steps), 1)
    width = _divisor_near(area, math.ceil(math.sqrt(area * largest.width / largest.height)))
    return _Size(largest.pictures, width, max(round(area / width), 1), steps)


def _divisor_near(number: int, target: int) -> int:
    """The nearest divisor within a third of the target, or else the target."""
    for distance in range(min(target // 3, _FARTHEST) + 1):
        for candidate in (target - distance, target + distance):
            if number % candidate == 0:
                return candidate
    return target
