"""The sizes of an image or video task, from arguments in Relay's, diffusers' or OpenAI's style."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tasktime.domain.errors import InvalidInput
from tasktime.domain.workload import FIELDS
from tasktime.measuring import go_json
from tasktime.measuring.images import image_size

_SPELLINGS = {
    "num_images": ("num_images", "num_images_per_prompt", "n"),
    "image_width": ("image_width", "width"),
    "image_height": ("image_height", "height"),
    "num_frames": ("num_frames",),
    "steps": ("steps", "num_inference_steps"),
}
_SIZE = re.compile(r"\s*(\d{1,20})\s*[x×*]\s*(\d{1,20})\s*", re.IGNORECASE)


def measure_diffusion(task_type: str, arguments: Mapping[str, Any]) -> dict[str, float]:
    """Relay's style has the sizes in `task_config`, and the other two have them beside the model."""
    config = arguments.get("task_config")
    if config is not None and not isinstance(config, Mapping):
        raise InvalidInput("task_config", "must be a JSON object")
    holder, prefix = (arguments, "") if config is None else (config, "task_config.")
    sizes = _openai_size(arguments.get("size")) if config is None else {}
    for size in FIELDS[task_type]:
        if key := next((key for key in _SPELLINGS[size] if holder.get(key) is not None), None):
            sizes[size] = go_json.integer(prefix + key, holder[key], minimum=1)
    if task_type == "sd" and config is None and (sizes or "base_model" not in arguments):
        sizes.setdefault("num_images", 1)  # only Relay makes six unless told otherwise
    if task_type == "video" and not {"image_width", "image_height"} <= sizes.keys():
        sizes = _conditioning_size(arguments) | sizes
    return sizes


def _openai_size(text: object) -> dict[str, float]:
    if text is None or text == "auto":
        return {}
    if not (isinstance(text, str) and (found := _SIZE.fullmatch(text))):
        raise InvalidInput("size", 'must be the width and height in pixels, as in "1024x1024"')
    return {"image_width": int(found[1]), "image_height": int(found[2])}


def _conditioning_size(arguments: Mapping[str, Any]) -> dict[str, float]:
    """A clip is as large as the image that it starts from. One that is a URL or a path says nothing."""
    field, image = next(((field, image) for field, image in _conditioning_images(arguments) if image), ("", None))
    if not isinstance(image, str):
        return {}
    try:
        width, height = image_size(field, image)
    except InvalidInput:
        if image.startswith("data:"):
            raise
        return {}
    return {"image_width": width, "image_height": height}


def _conditioning_images(arguments: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """In the order in which Relay looks."""
    yield "image", arguments.get("image")
    yield "last_image", arguments.get("last_image")
    for keyframe in _items(arguments, "keyframes")[:1]:
        yield "keyframes.image", keyframe.get("image") if isinstance(keyframe, Mapping) else keyframe
    for reference in _items(arguments, "references"):
        if not isinstance(reference, Mapping):
            yield "references", reference
        elif reference.get("type", "image") == "image":
            yield "references.data", reference.get("data") or reference.get("image")


def _items(arguments: Mapping[str, Any], key: str) -> list[Any]:
    return list(value) if isinstance(value := arguments.get(key), list | tuple) else []
