"""Rows wait in a temporary database between reading and use.

That lets a file be checked whole before any of it is stored, be put in time order, and have each row's conditions
worked out from when the rows of its server ran, all in flat memory.
"""

import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, to_builtins
from msgspec.structs import replace

from tasktime.codec.rows import SampleRow, from_row, to_row
from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import Unavailable
from tasktime.domain.sample import Sample
from tasktime.domain.workload import with_output
from tasktime.fleet.overlap import Overlap, certain_start, is_on_the_second
from tasktime.sources.rows import Row, Skip

_LINES_LISTED = 5
_REASONS_LISTED = 50
_BUFFER = 1000
_NO_TIME = 1e18  # a row without a time counts as received now, after all that have one
_MOST_IN_FLIGHT = 100_000
_ROUNDING_SECONDS = 0.002
"""Times and durations that are rounded to the millisecond can put a start this far before the last row's end."""
_LOAD = ("in_flight", "mean_in_flight")

_decode_conditions = msgspec.json.Decoder(Conditions).decode

_TABLES = """
    CREATE TABLE rows (file, moment, digest, server, started_at, on_the_second, job, sample);
    CREATE TABLE inferred (row INTEGER PRIMARY KEY, conditions);
"""
_TIMED_ROWS = """
    WITH files AS (SELECT file, avg(on_the_second) >= 0.9 AS whole_seconds FROM rows WHERE server NOTNULL GROUP BY file)
    SELECT server, rows.rowid, whole_seconds, sample FROM rows JOIN files USING (file) WHERE server NOTNULL
    ORDER BY server, certain_start(started_at, whole_seconds), job, rows.rowid
"""
_ALL_ROWS = """
    SELECT digest || '-' || row_number() OVER (PARTITION BY file, digest ORDER BY rows.rowid), conditions, sample
    FROM rows LEFT JOIN inferred ON row = rows.rowid ORDER BY moment, rows.rowid
"""


class _Entry(NamedTuple):
    file: int
    moment: float
    digest: str | None
    server: str | None
    """What its overlap is worked out on; `None` where that is not to be done."""
    started_at: float | None
    on_the_second: bool
    job: str
    """As it was known at its start. This orders equal starts, since a log's own order tells which ended first."""
    sample: bytes


class _Timed(NamedTuple):
    """A sample that has a start."""

    number: int
    sample: Sample
    whole_seconds: bool
    """Its file cuts times down to the second."""


class Skipped(Struct):
    """The rows of one file that were left out for one reason."""

    file: str
    reason: str
    bad: bool
    example: str
    rows: int = 0
    lines: list[int] = []

    def __str__(self) -> str:
        where = f"line{'s' * (len(self.lines) > 1)} {', '.join(map(str, self.lines))}"
        more = ", …" if len(self.lines) == _LINES_LISTED < self.rows else ""
        return f"{self.file}, {where}{more}: {self.reason}" + (f" (found {self.example})" if self.example else "")


class Spool:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # on disk once it outgrows its cache, and removed on closing
        self._database.executescript(_TABLES)
        self._database.create_function("certain_start", 2, certain_start, deterministic=True)
        self._pending: list[_Entry] = []
        self._skipped: dict[tuple[str, str], Skipped] = {}
        self.rows = 0

    def close(self) -> None:
        self._database.close()

    @property
    def skipped(self) -> list[Skipped]:
        return sorted(self._skipped.values(), key=lambda skipped: (not skipped.bad, -skipped.rows))

    def add(self, file: int, row: Row, sample: Sample, digest: str | None) -> None:
        moment = _NO_TIME if sample.finished_at is None else sample.finished_at
        if row.position is not None:
            moment = float(min(row.position, 2**53))
        # An export has the conditions that its store had, and must come back as it went.
        server = None if sample.started_at is None or row.position is not None else _server(file, row, sample)
        job = repr(with_output(sample.workload, None)) if server else ""
        on_the_second, stored = is_on_the_second(sample), msgspec.json.encode(to_row(sample))
        self._pending.append(_Entry(file, moment, digest, server, sample.started_at, on_the_second, job, stored))
        self.rows += 1
        if len(self._pending) >= _BUFFER:
            self._flush()

    def skip(self, file: str, skip: Skip) -> None:
        reason = skip.reason
        if (file, reason) not in self._skipped and len(self._skipped) >= _REASONS_LISTED:
            reason = "other faults" if skip.bad else "nothing to learn"
        skipped = self._skipped.setdefault((file, reason), Skipped(file, reason, skip.bad, skip.example))
        skipped.rows += 1
        if len(skipped.lines) < _LINES_LISTED and skip.line not in skipped.lines:
            skipped.lines.append(skip.line)

    def faults(self, file: str) -> list[str]:
        """The commonest reasons for that file's bad rows."""
        return [str(skipped) for skipped in self.skipped if skipped.bad and skipped.file == file][:_LINES_LISTED]

    def infer_conditions(self) -> bool:
        """Call it once all rows are in. Returns whether rows that name no worker were found to overlap."""
        self._flush()
        unnamed_overlap = False
        with _room_on_disk():
            for server, entries in groupby(self._database.execute(_TIMED_ROWS), key=lambda entry: entry[0]):
                rows = (_Timed(number, _decoded(stored), whole) for _, number, whole, stored in entries)
                met = ((row.number, _merged(row, found)) for row, found in _replayed(rows) if found)
                while page := list(islice(met, _BUFFER)):
                    unnamed_overlap |= not server.startswith("worker") and any(found.in_flight for _, found in page)
                    encoded = [(number, msgspec.json.encode(found)) for number, found in page]
                    self._database.executemany("INSERT INTO inferred VALUES (?, ?)", encoded)
        return unnamed_overlap

    def samples(self) -> Iterator[Sample]:
        """In time order, each with an id.

        A row without one gets the hash of its content and how often that content came before in its file. So
        a file that is read again, or has grown, repeats its ids, while two identical requests both count.
        """
        self._flush()
        with _room_on_disk():
            for derived_id, conditions, stored in self._database.execute(_ALL_ROWS):
                sample = _decoded(stored, derived_id)
                yield replace(sample, conditions=_decode_conditions(conditions)) if conditions else sample

    def _flush(self) -> None:
        with _room_on_disk():
            self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._pending)
        self._pending.clear()


def _server(file: int, row: Row, sample: Sample) -> str:
    """Rows that name no worker share a server only if they share their file, address, GPU and model."""
    if sample.worker:
        return f"worker {sample.worker}"
    address = next(filter(None, row.endpoints), None)
    return ascii((file, address, sample.gpu.name, sample.gpu.vram, sample.model.name))


def _replayed(rows: Iterable[_Timed]) -> Iterator[tuple[_Timed, Conditions | None]]:
    """Takes one server's rows in order of `certain_start`. Counting each only from then on invents no overlap."""
    overlap = Overlap[_Timed](_ROUNDING_SECONDS)
    for row in rows:
        sample = row.sample
        assert sample.started_at is not None and sample.finished_at is not None
        started = certain_start(sample.started_at, row.whole_seconds)
        yield from overlap.ended_by(started)
        if started < sample.finished_at and len(overlap) < _MOST_IN_FLIGHT:
            overlap.add(row, overlap.start("server", sample, started), sample.finished_at)
    yield from overlap.ended_by(math.inf)


def _merged(row: _Timed, inferred: Conditions) -> Conditions:
    """What the row states stands. One that states its load has seen requests that may not be in the file."""
    sample = row.sample
    stated: dict[str, Any] = to_builtins(sample.conditions)
    found: dict[str, Any] = to_builtins(inferred)
    if row.whole_seconds:  # the short rows are missing, and the order within a second is unknown
        found = {name: found[name] for name in _LOAD if name in found}
    if not stated.keys().isdisjoint(_LOAD):
        found = {"model_switched": found.get("model_switched")}
    if sample.worker is None or sample.outcome.load_seconds is not None:
        found.pop("model_switched", None)
    return Conditions(**found | stated)


def _decoded(stored: bytes, derived_id: str | None = None) -> Sample:
    row = SampleRow._make(msgspec.json.decode(stored))
    return from_row(row._replace(sample_id=derived_id) if derived_id else row)


@contextmanager
def _room_on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Unavailable(f"the temporary folder cannot hold the rows ({error}); set TMPDIR to a larger one") from None
