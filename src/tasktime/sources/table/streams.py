"""What a table says of each row's stream. A row is of use without it, so a cell that cannot be right is passed over."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from tasktime.codec.vocabulary import QUALIFIED, Fields
from tasktime.domain.errors import InvalidInput
from tasktime.domain.sample import LIMITS, NOTHING_MORE, Outcome
from tasktime.sources.table.columns import OUTCOME_TIMES, Column
from tasktime.sources.table.fields import CellReader
from tasktime.sources.values import embedded, plain, silences

_WAITS = plain("latency_ms_per_token")
"""IBM's load tests list the wait for each message of a stream. A single number under this title is a mean."""


class StreamColumns:
    def __init__(self, titles: Sequence[str], columns: Sequence[Column], reader: CellReader) -> None:
        self._columns, self._reader = [column for column in columns if column.field in QUALIFIED], reader
        self.waits_index = next((index for index, title in enumerate(titles) if plain(title) == _WAITS), None)

    @property
    def without_unit(self) -> list[Column]:
        return [each for each in self._columns if each.field in OUTCOME_TIMES and not (each.unit or each.is_size)]

    @property
    def notes(self) -> list[str]:
        return [
            f"the column {title!r} names no unit, so its plain numbers are not read; say which with "
            f"--column '{column.field}={title}' or --column '{column.field.removesuffix('_seconds')}_ms={title}'"
            for column in self.without_unit
            if (title := column.title.strip())
        ]

    def outcome(self, row: Sequence[Any], fields: Fields, sizes: Sequence[Column]) -> Outcome:
        """`sizes` are the columns that this row's task type takes for itself."""
        found = {} if self.waits_index is None else _from_waits(row[self.waits_index], fields.get("completion_tokens"))
        for column in self._columns:
            if column not in sizes:
                as_outcome = replace(column, is_size=False, unit=column.unit or 1.0) if column.is_size else column
                with suppress(InvalidInput):  # neither the title nor the cell has a unit
                    found |= self._reader.readable_values([as_outcome], row)
        if not found:
            return NOTHING_MORE
        seconds, limit = fields.get("duration_seconds", 0), found.get("limit_passed")
        outcome = silences(seconds, found.get("first_token_seconds"), found.get("longest_gap_seconds"))
        return (
            replace(outcome, limit_passed=limit) if limit in LIMITS and fields.get("status") == "timeout" else outcome
        )


def _from_waits(cell: object, tokens: int | None) -> dict[str, Any]:
    """With one wait more than there are tokens, the first message only told of the input, as TGIS's does."""
    try:
        waits = [wait / 1000 for wait in convert(embedded(cell), list[float])]
    except ValueError:
        return {}
    if not tokens or len(waits) - tokens not in (0, 1):
        return {}
    later = len(waits) - tokens + 1
    return {"first_token_seconds": sum(waits[:later]), "longest_gap_seconds": max(waits[later:], default=None)}
