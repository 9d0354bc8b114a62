"""The flags by which `import` and `backtest` are told how to read their files."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tasktime.cli.flags import check_sizes
from tasktime.cli.output import progress
from tasktime.codec.vocabulary import OUTCOME_FIELDS, SAMPLE_FIELDS
from tasktime.config import Config
from tasktime.domain.errors import InvalidInput
from tasktime.presentation.units import counted
from tasktime.settings import Settings, task_types_of
from tasktime.sources import reading
from tasktime.sources.timings import HowToRead, Timings

FILLABLE_PANEL = "What the file does not say"
_OF_EACH_ROW = "task_args status duration_seconds started_at finished_at sample_id completion_tokens text_input_bytes"
FILLABLE = {
    name: field for name, field in SAMPLE_FIELDS.items() if name not in (*_OF_EACH_ROW.split(), *OUTCOME_FIELDS)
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


def named_or_piped(files: list[str] | None) -> list[str]:
    if not files and sys.stdin.isatty():
        raise InvalidInput("FILE", "name a file of timings, or pipe one in")
    return files or ["-"]


def read_files(files: Sequence[str], how: HowToRead, config: Config, settings: Settings) -> Timings:
    task_types = task_types_of(settings)
    check_sizes(how.fields, task_types)
    with progress("Reading", "rows") as advance:
        return Timings(files, how, config.options.endpoints, task_types, advance)


def remarks(read: Timings) -> list[str]:
    skipped = [f"Skipped {counted(s.rows, 'bad row' if s.bad else 'row')} in {s}" for s in read.spool.skipped]
    return [*read.notes, *skipped]
