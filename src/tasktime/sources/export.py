"""Samples as CSV that a spreadsheet opens safely and `import` reads back to the same coefficients."""

import csv
from collections.abc import Iterable
from typing import TextIO

from msgspec import to_builtins

from tasktime.codec.flat import sample_fields
from tasktime.codec.vocabulary import QUALIFIED, SAMPLE_FIELDS, for_task_types
from tasktime.domain.sample import Sample
from tasktime.sources.table.columns import POSITION
from tasktime.sources.table.fields import as_text_cell
from tasktime.task_types.registry import TaskTypes

_RELEASED = """
    task_type model variant dtype quantize_bits quantization_config gpu_name gpu_vram min_vram text_input_bytes
    input_tokens completion_tokens max_new_tokens model_switched image_count image_pixels num_images image_width
    image_height steps num_frames worker status duration_seconds finished_at sample_id source log_position
""".split()
"""The first columns, which keep their places for programs that count them."""


def write_csv(samples: Iterable[Sample], task_types: TaskTypes, out: TextIO) -> int:
    """`log_position` keeps the order of learning, which live reports make differ slightly from time order."""
    writer = csv.writer(out)
    later = [name for name in for_task_types(SAMPLE_FIELDS, task_types) if name not in ("task_args", "execution_dtype")]
    later += [qualified for name, qualified in QUALIFIED.items() if name in task_types.sizes]
    writer.writerow(columns := list(dict.fromkeys([*_RELEASED, *later])))
    position = 0
    for position, sample in enumerate(samples, 1):
        left_out = dict.fromkeys(task_types[sample.workload.task_type].extra_sizes, 0)
        fields = to_builtins(sample.outcome) | left_out | sample_fields(sample) | {POSITION: position}
        writer.writerow([_cell(fields.get(name)) for name in columns])
    return position


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_text_cell(value)
    return int(value) if isinstance(value, bool) else value
