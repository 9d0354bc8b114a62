"""The log of samples and timeouts: the one thing that all learned state is a function of."""

import secrets
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from tasktime.domain.sample import Sample
from tasktime.domain.task_types import TASK_TYPES
from tasktime.storage.database import Database, Head, Writing
from tasktime.storage.schema import samples as table
from tasktime.vocabulary import cached_gpu, cached_model

PAGE = 200
LIVE_LATENESS_SECONDS, BACKFILL_SAMPLES = 3600.0, 20
"""Live reports come a little out of order, and some clocks are wrong. Only so many at once, so late, are history."""

_DECODERS = {name: msgspec.json.Decoder(kind.workload) for name, kind in TASK_TYPES.items()}
_KNOWN_IDS = sa.select(table.c.sample_id).where(table.c.sample_id.in_(sa.bindparam("ids", expanding=True)))


class _Row(NamedTuple):
    """In the order of the table's columns."""

    entry: int
    sample_id: str
    source: str | None
    finished_at: float
    task_type: str
    gpu_name: str
    gpu_vram: int
    model: str
    variant: str
    dtype: str
    quantize_bits: int
    quantization_config: str | None
    workload: str
    min_vram: int
    worker: str | None
    timed_out: bool
    duration_seconds: float


def append(writing: Writing, samples: Sequence[Sample], *, imported_after: int | None = None) -> int:
    """Add the samples whose ids are new, and return how many those were.

    History must not override what is newer, so it puts a marker in the log. An import gives the log's last entry
    from before it began, and any of its samples that is older than one of those in its record is history.
    """
    lateness, enough = (LIVE_LATENESS_SECONDS, BACKFILL_SAMPLES) if imported_after is None else (0.0, 1)
    now, head = round(time.time(), 6), writing.head
    seen = _known_ids(writing.connection, [sample.sample_id for sample in samples if sample.sample_id])
    prefix = secrets.token_hex(8)
    rows: list[_Row] = []
    for sample in samples:
        entry = head.last_entry + len(rows) + 1
        sample_id = sample.sample_id or f"{entry:x}-{prefix}"
        if sample_id not in seen:
            seen.add(sample_id)
            rows.append(_row(sample, entry, sample_id, now))
    if not rows:
        return 0
    late = [row for row in rows if row.finished_at + lateness < head.newest_finished_at]
    among = head.last_entry if imported_after is None else imported_after
    is_history = len(late) >= enough and _older_than_their_records(writing, late, lateness, among)
    writing.insert_many(table, rows)
    newest = max(head.newest_finished_at, min(max(row.finished_at for row in rows), now))
    writing.update_head(last_entry=rows[-1].entry, newest_finished_at=newest)
    if is_history:
        writing.mark()
    return len(rows)


def history(database: Database, head: Head) -> Iterator[Iterator[Sample]]:
    """Pages of the entries up to the marker, in order of `finished_at`."""
    after = (-1.0, 0)
    while head.marker:
        order = table.c.finished_at, table.c.entry
        query = sa.select(table).where(sa.tuple_(*order) > after).order_by(*order).limit(PAGE)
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
        query = sa.select(table).where(table.c.entry > after, table.c.entry <= reach).order_by(table.c.entry)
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


def _known_ids(connection: sa.Connection, ids: list[str]) -> set[str]:
    remaining, known = iter(ids), set[str]()
    while chunk := list(islice(remaining, 500)):
        known.update(connection.execute(_KNOWN_IDS, {"ids": chunk}).scalars())
    return known


def _older_than_their_records(writing: Writing, rows: list[_Row], lateness: float, among: int) -> bool:
    oldest: dict[tuple[str, str], float] = {}
    for row in rows if among else ():
        key = row.gpu_name, row.model
        oldest[key] = min(row.finished_at, oldest.get(key, row.finished_at))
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


def _row(sample: Sample, entry: int, sample_id: str, now: float) -> _Row:
    model, workload = sample.model, sample.workload
    return _Row(
        entry,
        sample_id,
        sample.source,
        now if sample.finished_at is None else sample.finished_at,
        workload.task_type,
        sample.gpu.name,
        sample.gpu.vram,
        model.name,
        model.variant,
        model.dtype,
        model.quantize_bits,
        model.quantization_config,
        msgspec.json.encode(workload).decode(),
        sample.min_vram,
        sample.worker,
        sample.timed_out,
        sample.duration_seconds,
    )


def _sample(row: Sequence[Any]) -> Sample:
    (
        _,
        sample_id,
        source,
        at,
        task_type,
        gpu_name,
        gpu_vram,
        *model,
        workload,
        min_vram,
        worker,
        timed_out,
        seconds,
    ) = row
    return Sample(
        model=cached_model(*model),
        workload=_DECODERS[task_type].decode(workload),
        gpu=cached_gpu(gpu_name, gpu_vram),
        duration_seconds=seconds,
        timed_out=timed_out,
        worker=worker,
        min_vram=min_vram,
        finished_at=at,
        sample_id=sample_id,
        source=source,
    )
