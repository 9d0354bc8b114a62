"""Whole files of timings: read, checked and put in time order."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from tasktime.domain.errors import InvalidInput
from tasktime.domain.sample import Sample
from tasktime.sources import reading
from tasktime.sources.defaults import Defaults, Endpoint
from tasktime.sources.row_ids import digest
from tasktime.sources.rows import Row, Skip
from tasktime.sources.spool import Spool
from tasktime.sources.table import columns
from tasktime.sources.table.rows import TableOptions
from tasktime.task_types.registry import TaskTypes

_MOST_NOTES = 40


class HowToRead(Struct, frozen=True):
    fields: dict[str, Any] = {}
    format: str | None = None
    columns: list[str] | None = None
    decimal_mark: str | None = None
    strict: bool = False


class Timings:
    """The rows of some files, checked and in time order."""

    def __init__(
        self,
        files: Sequence[str],
        how: HowToRead,
        endpoints: Mapping[str, Endpoint],
        task_types: TaskTypes,
        on_row: Callable[[], None] = lambda: None,
    ) -> None:
        self.spool = Spool()
        self.notes: dict[str, None] = {}
        self._how, self._endpoints, self._task_types, self._on_row = how, endpoints, task_types, on_row
        self._representatives: dict[object, Sample] = {}
        try:
            for number, name in enumerate(files):
                self._read(number, name)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.spool.close()

    @property
    def representatives(self) -> list[Sample]:
        """One sample of each record and of each worker."""
        return list(self._representatives.values())

    def _read(self, number: int, name: str) -> None:
        shown, how = "standard input" if name == "-" else name.encode("utf-8", "replace").decode(), self._how
        given = {"source": "stdin" if name == "-" else Path(shown).name} | how.fields
        defaults = Defaults(given, self._endpoints, self._task_types)
        options, before, rows = _table_options(how, self._task_types), self.spool.rows, 0

        def note(text: str) -> None:
            if len(self.notes) < _MOST_NOTES:
                self.notes[f"In {shown}, {text}."] = None

        try:
            with _opened(name) as file:
                format_name, items = reading.read(file, how.format, options, note)
                for item in items:
                    rows += 1
                    self._on_row()
                    result = defaults.sample(item) if isinstance(item, Row) else item
                    if isinstance(result, Skip):
                        self.spool.skip(shown, result)
                    elif isinstance(item, Row):
                        derived = None if result.sample_id else digest(item, result, defaults)
                        self.spool.add(number, item, result, derived)
                        self._representatives[result.workload.task_type, result.gpu, result.model] = result
                        self._representatives[result.worker] = result
        except InvalidInput as error:
            raise InvalidInput(error.field_name or shown, error.message) from None
        if not rows and format_name != "table":
            raise InvalidInput(shown, f"it reads as {format_name}, but holds no finished request")
        self.spool.refuse_if_bad(shown, strict=how.strict, any_good=self.spool.rows > before)


def _table_options(how: HowToRead, task_types: TaskTypes) -> TableOptions:
    if how.decimal_mark not in (None, ".", ","):
        raise InvalidInput("--decimal-mark", "must be . or ,")
    chosen = {}
    for pair in how.columns or ():
        ours, equals, theirs = pair.partition("=")
        if not equals:
            raise InvalidInput("--column", "must be OURS=THEIRS, as in duration_ms=latency")
        columns.target(ours, task_types.sizes)
        chosen[ours] = theirs
    return TableOptions(task_types, chosen, how.decimal_mark, how.fields)


@contextmanager
def _opened(name: str) -> Iterator[IO[bytes]]:
    """Formats are found by reading ahead, so a pipe is first copied to a file that has no name."""
    try:
        source = sys.stdin.buffer if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidInput("", f"cannot be read: {error.strerror}") from None
    with source:
        if source.seekable():
            yield source
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy
