"""An engine in memory that follows the log."""

import logging
import threading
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
    """Any thread may read `engine`. One thread may `follow` while another runs a `replay`.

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
        self._learning = threading.Lock()
        self._written: tuple[int, Sequence[Sample]] = (0, ())
        self._stopped_at: log.DamagedEntry | None = None
        self._replay_stopped_at: log.DamagedEntry | None = None
        self._unsaved = 0
        self._next_save = 0.0

    @property
    def damage(self) -> log.DamagedEntry | None:
        """The entry that learning has stopped at, until it is mended or removed."""
        return self._replay_stopped_at or self._stopped_at

    def is_outdated(self, head: Head) -> bool:
        return head.epoch != self.epoch

    def has_written(self, last_entry: int, samples: Sequence[Sample]) -> None:
        """Spare reading back entries that this process has just committed."""
        self._written = last_entry, samples

    def catch_up(self, head: Head) -> None:
        if self.is_outdated(head) or head.last_entry < self.entry:
            self.replay(head)
        self.follow(head)

    def follow(self, head: Head) -> None:
        """Learn the new entries as far as `head`. An outdated engine does so too, until a replay replaces it."""
        with self._learning:
            (last_written, written), self._written = self._written, (0, ())
            spared = written if self.entry + len(written) == last_written <= head.last_entry else ()
            unread = log.tail(self._database, head, self.entry + len(spared))
            try:
                for entry, sample in chain(enumerate(spared, self.entry + 1), unread):
                    self._learn(self.engine, sample)
                    self.entry = entry
                    self.revision += 1
            except log.DamagedEntry as damage:
                self._stopped_at = damage
                raise
            self.entry, self._stopped_at = max(self.entry, head.last_entry), None

    def replay(self, head: Head) -> None:
        """Learn the log as of `head` into a new engine, from a snapshot if there is one, and then put it in place."""
        settings = settings_of(head, self._local)
        saved = snapshots.load(self._database, head, settings)
        engine, entry = saved or (Engine(settings), head.marker)
        try:
            if self._replay_stopped_at and not saved:  # find out before the long work
                log.check_entry(self._database, head, self._replay_stopped_at.entry)
            for sample in () if saved else log.history(self._database, head):
                self._learn(engine, sample)
        except log.DamagedEntry as damage:
            self._replay_stopped_at = damage
            raise
        entry = self._learn_tail(engine, self._database.head(), entry)
        with self._learning:  # the new engine must have all that the old one has learned meanwhile
            self.entry = self._learn_tail(engine, self._database.head(), entry)
            self.engine, self.epoch, self._replay_stopped_at = engine, head.epoch, None
            self.revision += 1

    def save(self) -> None:
        """Write a snapshot if anything has been learned since the last."""
        with self._learning:
            if self._unsaved and self.epoch >= 0 and not self.damage:
                self._unsaved, began = 0, time.monotonic()
                snapshots.save(self._database, self.engine, self.epoch, self.entry, self._pause)
                self._next_save = began + (time.monotonic() - began) / SNAPSHOT_TIME_SHARE

    def save_if_due(self) -> None:
        if self._unsaved >= SNAPSHOT_EVERY and time.monotonic() >= self._next_save:
            self.save()

    def _learn_tail(self, engine: Engine, head: Head, after: int) -> int:
        with suppress(log.DamagedEntry):  # all before it is whole, and `follow` meets it again
            for entry, sample in log.tail(self._database, head, after):
                self._learn(engine, sample)
                after = entry
        return after

    def _learn(self, engine: Engine, sample: Sample) -> None:
        try:
            if sample.workload.task_type in engine.task_types:  # else a replay under newer settings is due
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
