"""CSV, TSV and their kin. The header is the first row that names the most known columns."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice

from tasktime.domain.errors import InvalidInput
from tasktime.sources.rows import ErrorBudget
from tasktime.sources.table import columns
from tasktime.sources.table.header import TableOptions
from tasktime.sources.table.rows import HEADER_WITHIN, MOST_EMPTY_ROWS, NO_HEADER, Grid, Lines, too_many_empty_rows
from tasktime.sources.text import Text

_DELIMITERS = ",;\t|"
_LONGEST_ROW = 16 << 20
_SEPARATOR_WEIGHT = 16
"""Each separator counts as this many characters, for the cell that it may make."""


def grid(text: Text, options: TableOptions) -> Grid:
    delimiter, above = _find_header(text.head, options)
    return Grid(lambda: _Rows(text, delimiter, above).read(), options, semicolons=delimiter == ";")


def _find_header(head: str, options: TableOptions) -> tuple[str, int]:
    """The delimiter, and how many lines stand above the header."""
    best = 0, ",", 0
    for above, line in enumerate(islice(io.StringIO(head, newline=""), HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            titles = line[:20_000].replace('"', "").split(delimiter)
            if (known := columns.score(titles, options.columns, options.task_types.sizes)) > best[0]:
                best = known, delimiter, above
    if not best[0]:
        raise InvalidInput("", NO_HEADER)
    return best[1:]


class _Rows:
    """Feeds lines to the CSV reader, and stops it from building a row without end."""

    def __init__(self, text: Text, delimiter: str, above: int) -> None:
        self._text, self._delimiter, self._above = text, delimiter, above
        self._line, self._length = above + 1, 0
        self._empty_lines = ErrorBudget(2 * MOST_EMPTY_ROWS)

    def read(self) -> Lines:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
        # The blank lines at the end come out as empty rows, unless an open quote has swallowed the rest of the file.
        lines = chain(islice(self._lines(), self._above, None), "\n\n")
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        began, row = 0, []
        try:
            for row in reader:
                if row:
                    self._empty_lines.earn()
                yield (began := self._line), row
                self._line, self._length = self._above + reader.line_num + 1, 0
        except csv.Error as error:
            raise InvalidInput("", f"line {self._line}: {error}; look there for a quote that is never closed") from None
        if row:
            raise InvalidInput("", f"line {began}: a quote is opened and never closed")

    def _lines(self) -> Iterator[str]:
        pieces: list[str] = []
        for block in self._text.blocks(keep_line_ends=True):
            for piece in io.StringIO(block, newline=""):
                self._length += len(piece) + _SEPARATOR_WEIGHT * piece.count(self._delimiter)
                if self._length > _LONGEST_ROW:
                    problem = f"the row is over {_LONGEST_ROW >> 20} MiB long, or has a million cells"
                    raise InvalidInput("", f"line {self._line}: {problem}; look there for a quote that is never closed")
                if len(piece) <= 2 and not self._empty_lines.spend():
                    raise too_many_empty_rows(self._line)
                pieces.append(piece)
                if piece[-1] in "\r\n":
                    yield "".join(pieces).removeprefix("\ufeff")  # files that were joined keep their byte order marks
                    pieces.clear()
        if pieces:
            yield "".join(pieces).removeprefix("\ufeff")
