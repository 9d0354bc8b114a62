"""CSV, TSV and their kin. The header is the first row that names the most known columns."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import chain, islice

from tasktime.domain.errors import InvalidInput
from tasktime.sources.rows import Item, Skip
from tasktime.sources.table import columns
from tasktime.sources.table.cells import Locale
from tasktime.sources.table.rows import Header, TableOptions, check_header
from tasktime.sources.text import Text

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_ROWS_SURVEYED = 2000
_MAX_CELL = 64 << 20


def read(text: Text, options: TableOptions, note: Callable[[str], None]) -> Iterator[Item]:
    delimiter, above = _find_header(text.head, options)
    rows = _rows(islice(text.lines(), above, None), delimiter, above)
    _, titles = next(rows)
    header = Header(titles, options, Locale(options.decimal_mark))
    check_header(header, options)
    for remark in header.notes():
        note(remark)
    first = list(islice(rows, _ROWS_SURVEYED))
    _survey(header, [row for _, row in first], delimiter)
    width = max(index for index, title in enumerate(titles) if title.strip()) + 1
    for line, row in chain(first, rows):
        if row == titles or not "".join(row).strip(" \t\x00\x1a") or (len(row) < width and row[0].startswith("#")):
            continue
        if len(row) < width or "".join(row[len(titles) :]).strip():
            fix = "a value with the separator in it needs quotes" if len(row) > width else "it may be cut short"
            yield Skip(line, f"the row does not have the header's {width} cells; {fix}", example=str(len(row)))
        else:
            yield header.read(line, row + [""] * (len(titles) - len(row)))


def _find_header(head: str, options: TableOptions) -> tuple[str, int]:
    """The delimiter, and how many lines stand above the header."""
    best = 0, ",", 0
    for above, line in enumerate(islice(io.StringIO(head, newline=""), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            known = columns.score(
                line[:20_000].replace('"', "").split(delimiter), options.columns, options.task_types.sizes
            )
            if known > best[0]:
                best = known, delimiter, above
    if not best[0]:
        raise InvalidInput(
            "",
            "it is in no known format, and no header row names a known column. For a table, name its columns "
            "as in --column duration_seconds=secs --column completion_tokens=out; else try --format",
        )
    return best[1:]


def _rows(lines: Iterator[str], delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    # The blank lines at the end come out as empty rows, unless an open quote has swallowed the rest of the file.
    reader = csv.reader(chain(lines, "\n\n"), delimiter=delimiter, skipinitialspace=True)
    line, began, row = above + 1, 0, []
    try:
        for row in reader:
            yield (began := line), row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput("", f"line {line}: {error}; look there for a quote that is never closed") from None
    if row:
        raise InvalidInput("", f"line {began}: a quote is opened and never closed")


def _survey(header: Header, rows: list[list[str]], delimiter: str) -> None:
    duration = header.columns.get("duration_seconds")
    in_seconds = duration is not None and duration.unit == 1
    # Spreadsheets separate with semicolons where the comma is decimal. There, 1.234 ms may be 1234 ms.
    plausible = ".," * in_seconds if delimiter == ";" else "."
    header.locale.learn_decimal_mark(header.cells_of(rows, "seconds"), plausible)
    header.locale.learn_decimal_mark(header.cells_of(rows, "count", "size"), "")
    header.locale.learn_date_order(header.cells_of(rows, "time"))
