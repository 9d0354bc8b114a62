"""Results go to standard output; progress and remarks go to standard error."""

import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import TextIO

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from tasktime.domain.errors import InvalidInput

_PLAIN_PROGRESS_SECONDS = 5
_UNLIMITED_WIDTH = 10_000
_MOST_FITTED_ROWS = 200
"""Fitting a table to the terminal costs a millisecond a row."""


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def _fitted(text: str, stream: TextIO) -> str:
    """On a terminal, lines break between words."""
    if not stream.isatty():
        return printable(text)
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, printable(text).split("\n")))


def say(text: str = "") -> None:
    print(_fitted(text, sys.stdout), flush=True)


def tell(text: str) -> None:
    print(_fitted(text, sys.stderr), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    sys.stdout.flush()


def show_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A title that starts with `>` heads a column of numbers."""
    rows = list(rows)
    if len(rows) > _MOST_FITTED_ROWS:
        _show_long_table(titles, rows)
        return
    columns = [
        Column(title[1:], justify="right", overflow="fold") if title.startswith(">") else Column(title, overflow="fold")
        for title in titles
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(table)


def _show_long_table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[title.removeprefix(">") for title in titles]]
    for row in rows:
        cells = [printable(str(cell)).split("\n") for cell in row]
        lines += map(list, zip_longest(*cells, *[()] * (len(titles) - len(cells)), fillvalue=""))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(
        f"{{:{'>' if t.startswith('>') else '<'}{width}}}" for t, width in zip(titles, widths, strict=True)
    )
    print("\n".join([layout.format(*line).rstrip() for line in lines]), flush=True)


@contextmanager
def progress(what: str, unit: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal. Elsewhere a line every few seconds, so that a long run shows life in a log."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,} " + unit),
    )
    live = sys.stderr.isatty()
    bar = Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, done, due = (
        bar.add_task(printable(what), total=total),
        0,
        time.monotonic() + (0.5 if live else _PLAIN_PROGRESS_SECONDS),
    )

    def advance(count: int = 1) -> None:
        nonlocal done, due
        done += count
        if (now := time.monotonic()) >= due:
            due = now + (0.1 if live else _PLAIN_PROGRESS_SECONDS)
            if live:
                bar.start()
                bar.update(task, completed=done)
            else:
                tell(f"{what}: {done:,}{f' of {total:,}' if total else ''} {unit}")

    try:
        yield advance
    finally:
        if live:
            bar.stop()


@contextmanager
def whole_file(path: Path, flag: str, sources: Iterable[str]) -> Iterator[TextIO]:
    """The file appears complete or not at all, and never in place of what it is made from."""
    if path.is_file() and any(Path(source).is_file() and path.samefile(source) for source in sources):
        raise InvalidInput(flag, f"{path} is what is being read; name another file")
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidInput(flag, f"{path} must be a file in a folder that exists")
    special = path.exists() and not path.is_file()  # such as /dev/stdout, which must not be replaced
    partial = path if special else path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield file
        if not special:
            partial.replace(path)
    finally:
        if not special:
            partial.unlink(missing_ok=True)
