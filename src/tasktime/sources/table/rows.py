"""A table's rows, each with the header that reads it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tasktime.sources.rows import Document, Item, Skip
from tasktime.sources.table.header import Header, TableOptions


class TableRow(NamedTuple):
    line: int
    header: Header
    cells: list[Any]
    value: dict[str, Any] | None = None
    """The object that it was flattened from, if any."""

    def document(self) -> Document:
        """For the reader of a format that may come as a table."""
        return self.line, self.header.members(self.cells) if self.value is None else self.value


def read_table(rows: Iterable[TableRow | Skip], options: TableOptions, note: Callable[[str], None]) -> Iterator[Item]:
    first, latest, any_duration = None, None, False
    for row in rows:
        if isinstance(row, Skip):
            yield row
            continue
        if row.header is not latest:
            for remark in row.header.notes:
                note(remark)
        first, latest = first or row.header, row.header
        any_duration |= row.header.has_duration
        yield row.header.read(row.line, row.cells)
    if first and not any_duration:  # objects may differ in their keys, so this is known only at the end
        first.check(options)
