"""An engine in memory that follows the log."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tasktime.domain.sample import Sample
from tasktime.estimation.engine import Engine
from tasktime.storage import log, snapshots
from tasktime.storage.database import Database, Head
from tasktime.storage.stored_settings import changes, local_only, settings_of

SNAPSHOT_EVERY = 5000
"""Entries between snapshots, at least."""
SNAPSHOT_TIME_SHARE = 0.05

logger = logging.getLogger(__name__)


class Replica:
    """Any thread may read `engine`. One thread at a time may call the other methods.

    `pause` is called between small steps of long work, to let other threads run or to report progress.
    """

    def __init__(self, database: Database, given: Mapping[str, Any], pause: Callable[[], None] = lambda: None) -> None:
        self._database, self._local, self._pause = database, local_only(given), pause
        self.engine = Engine(settings_of(database.head(), self._local))
        self.epoch = -1
        self.entry = 0
        """The last entry learned."""
        self.revision = 0
        """Changes whenever an answer may have."""
        self._written: tuple[int, Sequence[Sample]] = (0, ())
        self._unsaved = 0
        self._next_save = 0.0

    def has_written(self, last_entry: int, samples: Sequence[Sample]) -> None:
        """Spare reading back entries that this process has just committed, exactly as given. Any thread may call it."""
        self._written = last_entry, samples

    def catch_up(self, head: Head) -> None:
        """Learn the log as far as `head`. After a marker, the old engine answers until the new one is whole.

        A rebuild is finished even if another marker comes meanwhile, so that a stream of them cannot stop learning.
        """
        (last_written, written), self._written = self._written, (0, ())
        if head.epoch != self.epoch or head.last_entry < self.entry:
            self._rebuild(head)
            return
        if written and self.entry + len(written) == last_written <= head.last_entry:
            self._learn(self.engine, written)
            self.entry = last_written
            self.revision += 1
        for reach, page in log.tail(self._database, self.entry, head.last_entry):
            self._learn(self.engine, page)
            self.entry = reach
            self.revision += 1

    def save(self) -> None:
        """Write a snapshot if anything has been learned since the last."""
        if self._unsaved:
            self._unsaved, began = 0, time.monotonic()
            snapshots.save(self._database, self.engine, self.epoch, self.entry, self._pause)
            self._next_save = began + (time.monotonic() - began) / SNAPSHOT_TIME_SHARE

    def save_if_due(self) -> None:
        if self._unsaved >= SNAPSHOT_EVERY and time.monotonic() >= self._next_save:
            self.save()

    def _rebuild(self, head: Head) -> None:
        settings = settings_of(head, self._local)
        saved = snapshots.load(self._database, head, settings)
        engine, entry = saved or (Engine(settings), head.marker)
        for page in () if saved else log.history(self._database, head):
            self._learn(engine, page)
        through = max(entry, head.last_entry)
        for _, page in log.tail(self._database, entry, through):
            self._learn(engine, page)
        self.engine, self.epoch, self.entry = engine, head.epoch, through
        self.revision += 1

    def _learn(self, engine: Engine, page: Iterable[Sample]) -> None:
        for sample in page:
            try:
                engine.learn(sample)
            except Exception:  # the log is for ever, so one entry must never keep a replica from starting
                logger.exception("The log entry %r could not be learned, and is passed over", sample.sample_id)
            self._unsaved += 1
            self._pause()


def caught_up(database: Database, given: Mapping[str, Any], pause: Callable[[], None] = lambda: None) -> Replica:
    replica = Replica(database, given, pause)
    replica.catch_up(database.head())
    return replica


def learned(database: Database, given: Mapping[str, Any], pause: Callable[[], None]) -> Engine:
    """What the log teaches. Settings that differ from the store's apply to this answer alone."""
    head = database.head()
    if not changes(head, given):
        return caught_up(database, given, pause).engine
    engine = Engine(settings_of(head, given))
    for sample in log.in_learning_order(database):
        engine.learn(sample)
        pause()
    return engine
