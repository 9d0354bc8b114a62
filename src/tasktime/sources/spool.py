"""Rows wait in a temporary database between reading and use.

That lets a file be checked whole before any of it is stored, and be put in time order, in flat memory.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from tasktime.codec.rows import SampleRow, from_row, to_row
from tasktime.domain.errors import InvalidInput, Unavailable
from tasktime.domain.sample import Sample
from tasktime.sources.rows import Row, Skip

_LINES_LISTED = 5
_REASONS_LISTED = 50
_BUFFER = 1000
_NO_TIME = 1e18  # a row without a time counts as received now, after all that have one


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
        self._database.execute("CREATE TABLE rows (file INTEGER, moment REAL, digest TEXT, sample BLOB)")
        self._pending: list[tuple[int, float, str | None, bytes]] = []
        self._skipped: dict[tuple[str, str], Skipped] = {}
        self.rows = 0

    def close(self) -> None:
        self._database.close()

    @property
    def skipped(self) -> list[Skipped]:
        return sorted(self._skipped.values(), key=lambda skipped: (not skipped.bad, -skipped.rows))

    def add(self, file: int, row: Row, sample: Sample, digest: str | None) -> None:
        moment = _NO_TIME if sample.finished_at is None else sample.finished_at
        stored = msgspec.json.encode(to_row(sample))
        self._pending.append(
            (file, moment if row.position is None else float(min(row.position, 2**53)), digest, stored)
        )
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

    def refuse_if_bad(self, file: str, *, strict: bool, any_good: bool) -> None:
        """A file is refused if it has bad rows and no good one, or under `strict` any bad row."""
        bad = [skipped for skipped in self.skipped if skipped.bad and skipped.file == file]
        if bad and (strict or not any_good):
            raise InvalidInput("", "\n".join(map(str, bad[:_LINES_LISTED])))

    def samples(self) -> Iterator[Sample]:
        """In time order, each with an id.

        A row without one gets the hash of its content and how often that content came before in its file. So
        a file that is read again, or has grown, repeats its ids, while two identical requests both count.
        """
        self._flush()
        repeat = "row_number() OVER (PARTITION BY file, digest ORDER BY rowid)"
        with _room_on_disk():
            query = f"SELECT digest || '-' || {repeat}, sample FROM rows ORDER BY moment, rowid"
            for derived_id, stored in self._database.execute(query):
                row = SampleRow._make(msgspec.json.decode(stored))
                yield from_row(row._replace(sample_id=derived_id) if derived_id else row)

    def _flush(self) -> None:
        with _room_on_disk():
            self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", self._pending)
        self._pending.clear()


@contextmanager
def _room_on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Unavailable(f"the temporary folder cannot hold the rows ({error}); set TMPDIR to a larger one") from None
