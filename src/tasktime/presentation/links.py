"""Addresses of pages, relative to the service's root."""

from collections.abc import Mapping
from urllib.parse import urlencode

from tasktime.codec.flat import gpu_fields, model_fields
from tasktime.domain.identity import Gpu, Model


def link(path: str, query: Mapping[str, object] | None = None, /, **changes: object) -> str:
    """A parameter that is `None`, empty or 0 is left out."""
    parameters = {name: value for name, value in {**(query or {}), **changes}.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


def record_link(task_type: str, gpu: Gpu, model: Model, back: Mapping[str, str] | None = None) -> str:
    """`back` is the query of the list that the link stands in."""
    return link("record", {"task_type": task_type, **gpu_fields(gpu), **model_fields(model), **(back or {})})
