"""The log of samples and timeouts: the one thing that all learned state is a function of."""

import math
import secrets
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa

from tasktime.codec.rows import SampleRow, from_row, to_row
from tasktime.domain.sample import Sample
from tasktime.storage.database import Database, Head, Writing
from tasktime.storage.schema import samples as table

PAGE = 200
LIVE_LATENESS_SECONDS, BACKFILL_SAMPLES = 3600.0, 20
"""Live reports come a little out of order, and some clocks are wrong. Only so many at once, so late, are history."""

_COLUMNS = ("entry", *SampleRow._fields)
_ENTRIES = sa.select(*(table.c[name] for name in _COLUMNS))
_KNOWN_IDS = sa.select(table.c.sample_id).where(table.c.sample_id.in_(sa.bindparam("ids", expanding=True)))


def append(writing: Writing, samples: Sequence[Sample], *, imported_after: int | None = None) -> int:
    """Add the samples whose ids are new, and return how many those were.

    History must not override what is newer, so it puts a marker in the log. An import gives the log's last entry
    from before it began, and any of its samples that is older than one of those in its record is history.
    """
    lateness, enough = (LIVE_LATENESS_SECONDS, BACKFILL_SAMPLES) if imported_after is None else (0.0, 1)
    now, head = round(time.time(), 6), writing.head
    seen = _known_ids(writing.connection, [sample.sample_id for sample in samples if sample.sample_id])
    prefix = secrets.token_hex(8)
    rows: list[SampleRow] = []
    for sample in samples:
        row = to_row(sample)
        if row.sample_id is None:
            row = row._replace(sample_id=f"{head.last_entry + len(rows) + 1:x}-{prefix}")
        if row.sample_id not in seen:
            seen.add(row.sample_id)
            rows.append(row._replace(finished_at=now) if row.finished_at is None else row)
    if not rows:
        return 0
    late = [row for row in rows if (row.finished_at or 0) + lateness < head.newest_finished_at]
    among = head.last_entry if imported_after is None else imported_after
    is_history = len(late) >= enough and _older_than_their_records(writing, late, lateness, among)
    writing.insert_many(table, _COLUMNS, [(entry, *row) for entry, row in enumerate(rows, head.last_entry + 1)])
    newest = max(head.newest_finished_at, min(max(row.finished_at or 0 for row in rows), now))
    writing.update_head(last_entry=head.last_entry + len(rows), newest_finished_at=newest)
    if is_history:
        writing.mark()
    return len(rows)


def history(database: Database, head: Head) -> Iterator[Iterator[Sample]]:
    """Pages of the entries up to the marker, in order of `finished_at`."""
    after = (-1.0, 0)
    while head.marker:
        order = table.c.finished_at, table.c.entry
        query = _ENTRIES.where(sa.tuple_(*order) > after).order_by(*order).limit(PAGE)
        with database.reading() as connection:
            rows = connection.execute(query).all()
        if not rows:
            return
        after = rows[-1].finished_at, rows[-1].entry
        yield (_sample(row) for row in rows if row.entry <= head.marker)


def tail(database: Database, after: int, through: int) -> Iterator[tuple[int, Iterator[Sample]]]:
    """Pages in log order, each with the entry that it reaches."""
    while after < through:
        reach = min(after + PAGE, through)
        query = _ENTRIES.where(table.c.entry > after, table.c.entry <= reach).order_by(table.c.entry)
        with database.reading() as connection:
            rows = connection.execute(query).all()
        after = reach
        yield reach, map(_sample, rows)


def in_learning_order(database: Database) -> Iterator[Sample]:
    head = database.head()
    for page in history(database, head):
        yield from page
    for _, page in tail(database, head.marker, head.last_entry):
        yield from page


def _known_ids(connection: sa.Connection, ids: list[str]) -> set[str | None]:
    remaining, known = iter(ids), set[str | None]()
    while chunk := list(islice(remaining, 500)):
        known.update(connection.execute(_KNOWN_IDS, {"ids": chunk}).scalars())
    return known


def _older_than_their_records(writing: Writing, rows: list[SampleRow], lateness: float, among: int) -> bool:
    oldest: dict[tuple[str, str], float] = {}
    for row in rows if among else ():
        key = row.gpu_name, row.model
        oldest[key] = min(row.finished_at or 0, oldest.get(key, math.inf))
    for (gpu_name, model), at in oldest.items():
        newer = sa.select(table.c.entry).where(
            table.c.gpu_name == gpu_name,
            table.c.model == model,
            table.c.finished_at > at + lateness,
            table.c.entry + 0 <= among,  # the sum keeps the planner on the record's index
        )
        if writing.connection.execute(newer.limit(1)).first():
            return True
    return False


def _sample(row: sa.Row[Any]) -> Sample:
    return from_row(SampleRow._make(row[1:]))
