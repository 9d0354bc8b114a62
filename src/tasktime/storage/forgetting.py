"""Removing entries from the log. Each removal puts a marker there, so every replica learns afresh."""

from collections.abc import Mapping

import sqlalchemy as sa

from tasktime.storage.database import Database
from tasktime.storage.schema import samples as table

RECORD_COLUMNS = [
    table.c[name]
    for name in "task_type gpu_name gpu_vram model variant dtype quantize_bits quantization_config".split()
]
RETENTION_SLACK = 1.1  # a trim makes every replica learn again, so it waits until there is something to gain


class Selection:
    """The entries that have all these column values and, if `before` is given, finished before it."""

    def __init__(self, database: Database, equal: Mapping[str, object], before: float | None = None) -> None:
        self._database = database
        self._where = [table.c[column] == value for column, value in equal.items()]
        if before is not None:
            self._where.append(table.c.finished_at < before)

    def count_by_source(self) -> dict[str | None, int]:
        query = sa.select(table.c.source, sa.func.count()).where(*self._where).group_by(table.c.source)
        with self._database.reading() as connection:
            return {source: count for source, count in connection.execute(query)}  # noqa: C416

    def forget(self) -> int:
        with self._database.writing() as writing:
            removed = writing.connection.execute(table.delete().where(*self._where)).rowcount
            if removed:
                writing.mark()
        return removed


def retain(database: Database, per_record: int) -> int:
    """Keep the newest entries of each record, and return how many others were removed."""
    crowded = (
        sa.select(*RECORD_COLUMNS).group_by(*RECORD_COLUMNS).having(sa.func.count() > per_record * RETENTION_SLACK)
    )
    with database.reading() as connection:
        records = connection.execute(crowded).all()
    removed = 0
    for record in records:
        entries = sa.select(table.c.entry).where(*(c == value for c, value in zip(RECORD_COLUMNS, record, strict=True)))
        older = entries.order_by(table.c.finished_at.desc(), table.c.entry.desc()).offset(per_record)
        with database.writing() as writing:
            removed += writing.connection.execute(table.delete().where(table.c.entry.in_(older))).rowcount
            writing.mark()
    return removed
