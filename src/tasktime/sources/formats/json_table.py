"""A table as objects, one a request: in a JSON array, in JSON Lines, in a list under a key, or from Arrow."""

from collections.abc import Iterable, Iterator

from cachetools import FIFOCache

from tasktime.sources.rows import Document, Skip
from tasktime.sources.table.cells import Locale
from tasktime.sources.table.grid import MOST_COLUMNS
from tasktime.sources.table.header import Header, TableOptions
from tasktime.sources.table.rows import TableRow
from tasktime.sources.values import flattened

_KEPT_WHOLE = ("taskargs", "quantizationconfig", "error", "errors")
_HEADERS_KEPT = 256


def rows(documents: Iterable[Document | Skip], options: TableOptions) -> Iterator[TableRow | Skip]:
    """Objects may differ in their keys, so each set of keys is a header of its own."""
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
