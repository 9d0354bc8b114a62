"""An engine in memory that follows the log."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from tasktime.domain.sample import Sample
from tasktime.estimation.engine import Engine
from tasktime.storage import log, snapshots
from tasktime.storage.database import Database, Head
from tasktime.storage.stored_settings import changes, check_followable, local_only, settings_of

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
        self.damage: log.DamagedEntry | None = None
        """The entry that learning has stopped at, until it is mended or removed."""
        self._damaged_epoch = -1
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
        try:
            if self.damage and head.epoch == self._damaged_epoch:
                log.check_entry(self._database, head, self.damage.entry)
            if head.epoch != self.epoch or head.last_entry < self.entry:
                self._rebuild(head)
            self._follow(head)
        except log.DamagedEntry as damage:
            self.damage, self._damaged_epoch = damage, head.epoch
            raise
        self.damage = None

    def save(self) -> None:
        """Write a snapshot if anything has been learned since the last."""
        if self._unsaved and not self.damage:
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
        for sample in () if saved else log.history(self._database, head):
            self._learn(engine, sample)
        with suppress(log.DamagedEntry):  # all before it is whole, and `_follow` meets it again
            for entry, sample in log.tail(self._database, head, entry):  # noqa: B007, B020
                self._learn(engine, sample)
        self.engine, self.epoch, self.entry = engine, head.epoch, entry
        self.revision += 1

    def _follow(self, head: Head) -> None:
        (last_written, written), self._written = self._written, (0, ())
        spared = written if self.entry + len(written) == last_written <= head.last_entry else ()
        unread = log.tail(self._database, head, self.entry + len(spared))
        for entry, sample in chain(enumerate(spared, self.entry + 1), unread):
            self._learn(self.engine, sample)
            self.entry = entry
            self.revision += 1
        self.entry = max(self.entry, head.last_entry)

    def _learn(self, engine: Engine, sample: Sample) -> None:
        try:
            engine.learn(sample)
        except Exception:  # a fault of ours, which every replica meets alike; the log is for ever, so they must go on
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
    with database.reading() as connection:
        check_followable(connection, head, engine.settings)
    for sample in log.in_learning_order(database):
        engine.learn(sample)
        pause()
    return engine
