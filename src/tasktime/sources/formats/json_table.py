"""A table as JSON: one object a request, in an array, in JSON Lines, or in a list under a key."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tasktime.sources.rows import Document, Item, Skip
from tasktime.sources.table.cells import Locale
from tasktime.sources.table.columns import plain
from tasktime.sources.table.rows import Header, TableOptions, check_header

_KEPT_WHOLE = ("taskargs", "quantizationconfig", "error", "errors")
_HEADERS_KEPT = 256


def read(documents: Iterable[Document | Skip], options: TableOptions, note: Callable[[str], None]) -> Iterator[Item]:
    headers: dict[tuple[str, ...], Header] = {}
    locale, first, any_duration = Locale(options.decimal_mark or "."), None, False
    for document in documents:
        if isinstance(document, Skip):
            yield document
            continue
        line, value = document
        row = _flattened(value)
        if (titles := tuple(row)) not in headers:
            if len(headers) >= _HEADERS_KEPT:
                headers.clear()
            headers[titles] = Header(titles, options, locale)
            for remark in headers[titles].notes():
                note(remark)
        first = first or headers[titles]
        any_duration |= headers[titles].has_duration
        yield headers[titles].read(line, list(row.values()))
    if first and not any_duration:  # rows may differ in their keys, so this is known only at the end
        check_header(first, options)


def _flattened(value: dict[str, Any], prefix: str = "", depth: int = 3) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, member in value.items():
        if isinstance(member, dict) and depth and plain(key) not in _KEPT_WHOLE:
            flat |= _flattened(member, f"{prefix}{key}.", depth - 1)
        else:
            flat[prefix + key] = member
    return flat
