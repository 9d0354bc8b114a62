"""Removing entries of the log. Each change puts a marker there, so every replica learns afresh.

Entries go a chunk at a time, so that other writers are never kept waiting. Replicas wait for the markers to stop.
"""

import time
from array import array
from collections.abc import Iterator, Mapping
from itertools import islice

import sqlalchemy as sa

from tasktime.storage.database import Cause, Database
from tasktime.storage.schema import samples as table

RECORD_COLUMNS = [
    table.c[name]
    for name in "task_type gpu_name gpu_vram model variant dtype quantize_bits quantization_config".split()
]
RETENTION_SLACK = 1.1  # a trim makes every replica learn again, so it waits until there is something to gain
_CHUNK = 2000


class Selection:
    """The entries that have all these column values and, if `before` is given, finished before it."""

    def __init__(self, database: Database, equal: Mapping[str, object], before: float | None = None) -> None:
        self._database = database
        self._where = [table.c[column] == value for column, value in equal.items()]
        self._where.append(table.c.entry <= database.head().last_entry)  # later ones are neither counted nor forgotten
        if before is not None:
            self._where.append(table.c.finished_at < before)

    def count_by_source(self) -> dict[str | None, int]:
        query = sa.select(table.c.source, sa.func.count()).where(*self._where).group_by(table.c.source)
        with self._database.reading() as connection:
            return {source: count for source, count in connection.execute(query)}  # noqa: C416

    def forget(self) -> int:
        return _remove(self._database, self._entries(), "forget")

    def _entries(self) -> Iterator[int]:
        after = 0
        while True:
            later = sa.select(table.c.entry).where(*self._where, table.c.entry > after)
            with self._database.reading() as connection:
                entries = connection.execute(later.order_by(table.c.entry).limit(10 * _CHUNK)).scalars().all()
            if not entries:
                return
            yield from entries
            after = entries[-1]


def retain(database: Database, per_record: int) -> int:
    """Keep the newest entries of each record, and return how many others were removed."""
    crowded = (
        sa.select(*RECORD_COLUMNS).group_by(*RECORD_COLUMNS).having(sa.func.count() > per_record * RETENTION_SLACK)
    )
    older = array("q")
    with database.reading() as connection:
        for record in connection.execute(crowded).all():
            its = (column == value for column, value in zip(RECORD_COLUMNS, record, strict=True))
            entries = sa.select(table.c.entry).where(*its).order_by(table.c.finished_at.desc(), table.c.entry.desc())
            older.extend(connection.execute(entries.offset(per_record)).scalars())
    return _remove(database, iter(older), "retention")


def _remove(database: Database, entries: Iterator[int], cause: Cause) -> int:
    removed, held_seconds = 0, 0.0
    while chunk := list(islice(entries, _CHUNK)):
        time.sleep(min(held_seconds, 0.1))  # SQLite's lock goes to whoever asks first, so the others need a gap
        began = time.monotonic()
        with database.writing() as writing:
            removed += writing.connection.execute(table.delete().where(table.c.entry.in_(chunk))).rowcount
            writing.mark(cause)
        held_seconds = time.monotonic() - began
    return removed
