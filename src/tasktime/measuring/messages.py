"""The input size of a chat request."""

import math
from collections.abc import Mapping
from typing import Any

from tasktime.measuring.go_json import encoded_length
from tasktime.measuring.images import image_size


def measure_messages(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The workload fields that describe the input: text bytes, images and their pixels."""
    pixels: list[int] = []
    # A request to complete text has a `prompt` or an `input` in place of messages.
    messages = next((arguments[key] for key in ("messages", "prompt", "input") if key in arguments), None)
    text = {
        "messages": _without_images(messages, pixels),
        "template_args": arguments.get("template_args"),
        "tools": arguments.get("tools"),
    }
    return {"text_input_bytes": encoded_length(text), "image_count": len(pixels), "image_pixels": sum(pixels)}


def _without_images(value: object, pixels: list[int]) -> object:
    """A copy without image data. Each image's pixel count is added to `pixels`."""
    if isinstance(value, list | tuple):
        return [_without_images(item, pixels) for item in value]
    if not isinstance(value, Mapping):
        return value
    if value.get("type") == "image":
        pixels.append(math.prod(image_size("messages.base64", value.get("base64"))))
        return {key: member for key, member in value.items() if key != "base64"}
    if value.get("type") == "image_url":
        image = value.get("image_url")
        url = image.get("url") if isinstance(image, Mapping) else image
        remote = isinstance(url, str) and not url.startswith("data:")
        pixels.append(0 if remote else math.prod(image_size("messages.image_url", url)))
        return {key: member for key, member in value.items() if key != "image_url"}
    return {key: _without_images(member, pixels) for key, member in value.items()}
