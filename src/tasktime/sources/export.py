"""Samples as CSV that a spreadsheet opens safely and `import` reads back to the same coefficients."""

import csv
from collections.abc import Iterable
from typing import TextIO

from tasktime.codec.flat import sample_fields
from tasktime.codec.vocabulary import SAMPLE_FIELDS
from tasktime.domain.sample import Sample
from tasktime.sources.table.columns import POSITION
from tasktime.sources.table.rows import as_text_cell

COLUMNS = [name for name in SAMPLE_FIELDS if name not in ("task_args", "execution_dtype")]


def write_csv(samples: Iterable[Sample], out: TextIO) -> int:
    """`log_position` keeps the order of learning, which live reports make differ slightly from time order."""
    writer = csv.writer(out)
    writer.writerow([*COLUMNS, POSITION])
    position = 0
    for position, sample in enumerate(samples, 1):
        fields = sample_fields(sample)
        writer.writerow([*(_cell(fields.get(name)) for name in COLUMNS), position])
    return position


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_text_cell(value)
    return int(value) if isinstance(value, bool) else value
