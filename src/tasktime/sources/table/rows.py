"""A table's rows, from a grid of cells or from objects, each with the header that reads it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from cachetools import FIFOCache

from tasktime.codec.vocabulary import OUTCOME_FIELDS
from tasktime.domain.errors import InvalidInput
from tasktime.sources.rows import Document, ErrorBudget, Item, Skip
from tasktime.sources.table.cells import Locale
from tasktime.sources.table.fields import type_of
from tasktime.sources.table.header import Header, TableOptions
from tasktime.sources.values import flattened, narrow, plain

Lines = Iterator[tuple[int, list[Any]]]
"""Rows of cells, each with the number of its first line."""

HEADER_WITHIN = 50
MOST_COLUMNS = 16_384
MOST_EMPTY_ROWS = 1_100_000
"""A spreadsheet may be saved with all of its 1,048,576 rows."""
NO_HEADER = (
    "it is in no known format, and no header row names a known column. For a table, name its columns "
    "as in --column duration_seconds=secs --column completion_tokens=out; else try --format"
)
_SUMMARIES = ("total", "totals", "subtotal", "grandtotal", "average")
_ROWS_SURVEYED = 2000
_LONGEST_NUMBER = 100
_LATER_EVIDENCE = OUTCOME_FIELDS.keys() - {"load_seconds", "wait_seconds"}
"""These show the decimal mark only where the durations leave it open, or rows would change their ids."""
_KEPT_WHOLE = ("taskargs", "quantizationconfig", "error", "errors")
_HEADERS_KEPT = 256


class TableRow(NamedTuple):
    line: int
    header: Header
    cells: list[Any]
    value: dict[str, Any] | None = None
    """The object that it was flattened from, if any."""

    def document(self) -> Document:
        """For the reader of a format that may come as a table."""
        return self.line, self.header.members(self.cells) if self.value is None else self.value


class Grid:
    """Cells under a header row, as delimited text and spreadsheets have them.

    `lines` gives the rows afresh at each call, from the header row on.
    """

    def __init__(self, lines: Callable[[], Lines], options: TableOptions, *, semicolons: bool = False) -> None:
        self._lines = lines
        _, self._titles = next(lines())
        if len(self._titles) > MOST_COLUMNS:
            raise InvalidInput("", f"the header has more than {MOST_COLUMNS:,} columns; keep those of the timings")
        titles = [str(title) for title in self._titles]
        self._width = max((index for index, title in enumerate(titles) if title.strip()), default=0) + 1
        self.header = Header(titles, options, Locale(options.decimal_mark))
        self._survey(semicolons)

    def rows(self) -> Iterator[TableRow | Skip]:
        titles, width, budget = self._titles, self._width, ErrorBudget(MOST_EMPTY_ROWS)
        for line, row in islice(self._lines(), 1, None):
            if not row or row == titles or _is_blank(row) or (len(row) < width and str(row[0]).startswith("#")):
                if not budget.spend():
                    raise too_many_empty_rows(line)
            elif isinstance(row[0], str) and plain(row[0][:20]) in _SUMMARIES:
                yield Skip(line, "the row sums up other rows", bad=False)
            elif len(row) < width or not _is_blank(row[len(titles) :]):
                fix = "a value with the separator in it needs quotes" if len(row) > width else "it may be cut short"
                yield Skip(line, f"the row does not have the header's {width} cells; {fix}", example=str(len(row)))
            else:
                budget.earn()
                yield TableRow(line, self.header, row + [""] * (len(titles) - len(row)))

    def _survey(self, semicolons: bool) -> None:
        """Learn how the table writes numbers and dates from its first rows."""
        header, locale = self.header, self.header.locale
        found: dict[str, list[str]] = {"seconds": [], "count": [], "size": [], "time": []}
        for _, row in islice(self._lines(), 1, 1 + _ROWS_SURVEYED):
            for column in header.columns.values():
                cell = row[column.index] if column.index < len(row) else None
                kind = "size" if column.field in _LATER_EVIDENCE else type_of(column)
                if kind in found and isinstance(cell, str) and len(cell) < _LONGEST_NUMBER:
                    found[kind].append(narrow(cell))
        duration = header.columns.get("duration_seconds")
        in_seconds = duration is not None and duration.unit == 1
        # Spreadsheets separate with semicolons where the comma is decimal. There, 1.234 ms may be 1234 ms.
        locale.learn_decimal_mark(found["seconds"], ".," * in_seconds if semicolons else ".")
        locale.learn_decimal_mark(found["count"] + found["size"], "")
        locale.learn_date_order(found["time"])


def object_rows(documents: Iterable[Document | Skip], options: TableOptions) -> Iterator[TableRow | Skip]:
    """One object a request, from JSON or Arrow. They may differ in their keys, so each set of keys is a header."""
    headers, locale = FIFOCache[tuple[str, ...], Header](_HEADERS_KEPT), Locale(options.decimal_mark or ".")
    for document in documents:
        if isinstance(document, Skip):
            yield document
            continue
        line, value = document
        row = flattened(value, whole=_KEPT_WHOLE)
        if len(row) > MOST_COLUMNS:
            yield Skip(line, f"the object has more than {MOST_COLUMNS:,} members; a table has one object a request")
            continue
        if (titles := tuple(row)) not in headers:
            headers[titles] = Header(titles, options, locale)
        yield TableRow(line, headers[titles], list(row.values()), value)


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


def too_many_empty_rows(line: int) -> InvalidInput:
    return InvalidInput("", f"line {line}: over {MOST_EMPTY_ROWS:,} rows up to here hold nothing; remove them")


def _is_blank(cells: list[Any]) -> bool:
    return not any(cells) or not "".join(map(str, cells)).strip(" \t\x00\x1a")
