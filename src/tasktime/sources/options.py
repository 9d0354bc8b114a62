"""How to read timings, as a program says it."""

from collections.abc import Mapping
from typing import Any

from tasktime.codec.flat import gpu_fields, model_fields
from tasktime.codec.vocabulary import SAMPLE_FIELDS
from tasktime.domain.errors import InvalidInput, did_you_mean
from tasktime.domain.identity import Model
from tasktime.sources.timings import HowToRead
from tasktime.task_types.registry import TaskTypes


def how_to_read(
    task_types: TaskTypes,
    fields: Mapping[str, Any],
    format_name: str | None,
    columns: Mapping[str, str] | None,
    decimal_mark: str | None,
    strict: bool,
) -> HowToRead:
    """`fields` are flat, but may also hold `gpu` as a `Gpu` and `model` as a `Model`."""
    flat = dict(fields)
    flat |= gpu_fields(flat.pop("gpu", None))
    if isinstance(model := flat.get("model"), Model):
        flat |= model_fields(model)
    known = [*SAMPLE_FIELDS, *task_types.sizes]
    if unknown := min(flat.keys() - known, default=None):
        raise InvalidInput(unknown, f"unknown field{did_you_mean(unknown, known)}")
    if not isinstance(columns, Mapping | None):
        raise InvalidInput("columns", 'must map our names to the table\'s, as in {"duration_ms": "latency"}')
    pairs = [f"{ours}={theirs}" for ours, theirs in (columns or {}).items()]
    return HowToRead(flat, format_name, pairs, decimal_mark, strict)
