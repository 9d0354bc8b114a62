"""Reading the files that `import`, `backtest` and `serve --load` are given."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from msgspec import Struct

from tasktime.cli.output import progress
from tasktime.config import Config
from tasktime.domain.errors import InvalidInput
from tasktime.domain.sample import Sample
from tasktime.pages.units import counted
from tasktime.sources import reading
from tasktime.sources.defaults import Defaults
from tasktime.sources.rows import Row, Skip
from tasktime.sources.spool import Spool
from tasktime.sources.table import columns
from tasktime.sources.table.rows import TableOptions
from tasktime.vocabulary import SAMPLE_FIELDS

_MOST_NOTES = 40
FILLABLE_PANEL = "What the file does not say"
FILLABLE = {
    name: field
    for name, field in SAMPLE_FIELDS.items()
    if name not in "task_args status duration_seconds finished_at sample_id completion_tokens text_input_bytes".split()
}
Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE", help="Timings; - for standard input.", show_default=False),
]
Format = Annotated[
    str | None,
    typer.Option("--format", help=f"One of {', '.join(reading.FORMATS)}; else found from the content."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=THEIRS",
        help="Name a table's column, as in duration_ms=latency. Repeatable.",
    ),
]
DecimalMark = Annotated[str | None, typer.Option(help="A point or a comma, where a table's numbers leave it open.")]
Strict = Annotated[bool, typer.Option("--strict", help="Stop at any bad row, and use nothing.")]


class HowToRead(Struct, frozen=True):
    fields: dict[str, Any] = {}
    format: str | None = None
    columns: list[str] | None = None
    decimal_mark: str | None = None
    strict: bool = False


class Timings:
    """The rows of some files, checked and in time order."""

    def __init__(self, files: Sequence[str], how: HowToRead, config: Config) -> None:
        self.spool = Spool()
        self.notes: dict[str, None] = {}
        self._kinds: dict[object, Sample] = {}
        try:
            for number, name in enumerate(files):
                self._read(number, name, how, config)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.spool.close()

    @property
    def kinds(self) -> list[Sample]:
        """One sample of each record and of each worker."""
        return list(self._kinds.values())

    def remarks(self) -> list[str]:
        skipped = [f"Skipped {counted(s.rows, 'bad row' if s.bad else 'row')} in {s}" for s in self.spool.skipped]
        return [*self.notes, *skipped]

    def _read(self, number: int, name: str, how: HowToRead, config: Config) -> None:
        shown = "standard input" if name == "-" else name.encode("utf-8", "replace").decode()
        defaults = Defaults(
            {"source": "stdin" if name == "-" else Path(shown).name} | how.fields, config.options.endpoints
        )
        options, before, rows = _table_options(how), self.spool.rows, 0

        def note(text: str) -> None:
            if len(self.notes) < _MOST_NOTES:
                self.notes[f"In {shown}, {text}."] = None

        try:
            with _opened(name) as file, progress(f"Reading {shown}", "rows") as advance:
                format_name, items = reading.read(file, how.format, options, note)
                for item in items:
                    rows += 1
                    advance()
                    result = defaults.sample(item) if isinstance(item, Row) else item
                    if isinstance(result, Skip):
                        self.spool.skip(shown, result)
                    elif isinstance(item, Row):
                        self.spool.add(number, item, result)
                        self._kinds[result.workload.task_type, result.gpu, result.model] = self._kinds[
                            result.worker
                        ] = result
        except InvalidInput as error:
            raise InvalidInput(error.field_name or shown, error.message) from None
        if not rows and format_name != "table":
            raise InvalidInput(shown, f"it reads as {format_name}, but holds no finished request")
        self.spool.refuse_if_bad(shown, strict=how.strict, any_good=self.spool.rows > before)


def named_or_piped(files: list[str] | None) -> list[str]:
    if not files and sys.stdin.isatty():
        raise InvalidInput("FILE", "name a file of timings, or pipe one in")
    return files or ["-"]


def _table_options(how: HowToRead) -> TableOptions:
    if how.decimal_mark not in (None, ".", ","):
        raise InvalidInput("--decimal-mark", "must be . or ,")
    chosen = {}
    for pair in how.columns or ():
        ours, equals, theirs = pair.partition("=")
        if not equals:
            raise InvalidInput("--column", "must be OURS=THEIRS, as in duration_ms=latency")
        columns.target(ours)
        chosen[ours] = theirs
    return TableOptions(chosen, how.decimal_mark)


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
