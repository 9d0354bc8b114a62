"""Removing and correcting entries of the log. Each change puts a marker there, so every replica learns afresh.

Entries go a chunk at a time, so that other writers are never kept waiting. Replicas wait for the markers to stop.
"""

import logging
import math
import time
from array import array
from collections.abc import Iterator, Mapping
from itertools import islice

import sqlalchemy as sa

from tasktime.storage.database import Cause, Database
from tasktime.storage.schema import head
from tasktime.storage.schema import samples as table

RECORD_COLUMNS = [
    table.c[name]
    for name in "task_type gpu_name gpu_vram model variant dtype quantize_bits quantization_config".split()
]
RETENTION_SLACK = 1.1  # a trim makes every replica learn again, so it waits until there is something to gain
_CHUNK = 2000
_CLOCK_SLACK_SECONDS = 5

logger = logging.getLogger(__name__)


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
    correct_future_times(database)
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


def correct_future_times(database: Database) -> None:
    """Release 1.0 stored whatever time a client gave. An entry dated ahead gets the time of the next sound one.

    `newest_finished_at` never passes the time of a receipt, so it shows them even if today's clock is wrong.
    """
    is_ahead = table.c.finished_at > sa.select(head.c.newest_finished_at).scalar_subquery() + _CLOCK_SLACK_SECONDS
    with database.reading() as connection:
        ahead = sorted(connection.execute(sa.select(table.c.entry).where(is_ahead)).scalars())
    next_sound = sa.select(table.c.entry, table.c.finished_at).where(table.c.entry > sa.bindparam("after"), ~is_ahead)
    redate = table.update().where(table.c.entry == sa.bindparam("which"))
    sound_entry, sound_time = 0.0, 0.0
    for first in range(0, len(ahead), _CHUNK):
        with database.writing() as writing:
            changes = []
            for entry in ahead[first : first + _CHUNK]:
                if entry > sound_entry:
                    found = writing.connection.execute(next_sound.order_by(table.c.entry).limit(1), {"after": entry})
                    sound_entry, sound_time = found.first() or (math.inf, writing.head.newest_finished_at)
                changes.append({"which": entry, "finished_at": sound_time})
            writing.connection.execute(redate, changes)
            writing.mark("wrong clocks")
    if ahead:
        logger.warning("%d samples were dated in the future, and now stand in the order of their receipt", len(ahead))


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
