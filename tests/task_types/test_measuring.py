"""Sizes from arguments that are not in Relay's form."""

import base64
import io

import pytest
from PIL import Image

from tasktime import InvalidInput, SdWorkload, Settings, TaskType, VideoWorkload, Workload, measure


def picture(width, height):
    Image.new("RGB", (width, height)).save(png := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        (
            {"base_model": "m", "width": 1024, "height": 768, "num_inference_steps": 30, "num_images_per_prompt": 2},
            (2, 1024, 768, 30),
        ),
        ({"base_model": "m", "width": 1024, "height": 768}, (1, 1024, 768, 1)),
        ({"model": "m", "prompt": "a cat", "size": "1024x1536", "n": 3}, (3, 1024, 1536, 1)),
        ({"model": "m", "prompt": "a cat", "size": "auto"}, (1, 512, 512, 1)),
        ({"base_model": "m", "prompt": "a cat"}, (6, 512, 512, 1)),
    ],
)
def test_flat_image_arguments_are_read(arguments, sizes):
    job = measure("sd", arguments)[1]
    assert isinstance(job, SdWorkload) and (job.num_images, job.image_width, job.image_height, job.steps) == sizes


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ({"image": picture(64, 32), "last_image": picture(8, 8)}, (64, 32)),
        ({"image": "", "last_image": picture(64, 32)}, (64, 32)),
        ({"keyframes": [{"image": picture(64, 32)}, {"image": picture(8, 8)}]}, (64, 32)),
        ({"references": [{"type": "audio", "data": "AAAA"}, {"type": "image", "data": picture(64, 32)}]}, (64, 32)),
        ({"image": picture(64, 32), "task_config": {"width": 100}}, (100, 32)),
        ({"image": "https://images.invalid/cat.png"}, (832, 480)),
    ],
)
def test_a_missing_video_size_comes_from_the_conditioning_image(arguments, size):
    expected = VideoWorkload(image_width=size[0], image_height=size[1])
    assert measure("video", {"base_model": "m"} | arguments)[1] == expected


@pytest.mark.parametrize(
    ("task_type", "arguments"), [("sd", {"size": "large"}), ("video", {"image": "data:image/png;base64,AAAA"})]
)
def test_a_size_that_cannot_be_read_is_refused_by_name(task_type, arguments):
    with pytest.raises(InvalidInput) as refusal:
        measure(task_type, {"model": "m"} | arguments)
    assert refusal.value.field_name in arguments


def test_any_other_size_is_read_under_its_own_name():
    settings = Settings(task_types=[TaskType("sd", sizes=["loras"])])
    assert measure("speech", {"model": "w", "audio_seconds": 2.5})[1] == Workload.of("speech", audio_seconds=2.5)
    assert measure("sd", {"base_model": "m", "task_config": {"loras": 2}}, settings=settings)[1].sizes["loras"] == 2
