"""When a server process learns the log again, and how it does so without slowing its answers.

Run as a module, it learns the log of the store named on standard input, leaves a snapshot, and prints the head that
the snapshot is of.
"""

import json
import logging
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

from tasktime.storage import snapshots
from tasktime.storage.database import Database, Head
from tasktime.storage.replica import Replica

QUIET_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 60.0
"""Markers come in runs, so a replay waits for a pause in them, though not for ever."""
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 2.0, 600.0
"""A wrong clock sends late samples without end. They are learned at once, and put in order less and less often."""
LONG_LOG = 50_000
"""From this many entries on, a process of its own does the work, as a thread would share the interpreter."""

logger = logging.getLogger(__name__)


class Replays:
    def __init__(self, database: Database, location: str, replica: Replica) -> None:
        self._database, self._location, self._replica = database, location, replica
        self.counts = Counter[str]()
        """By cause. One replay may serve several."""
        self._epoch, self._marked_at, self._outdated_since = replica.epoch, 0.0, time.monotonic()
        self._rest_seconds, self._rested_at = FIRST_REST_SECONDS, 0.0
        self._helper: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def run_if_due(self, head: Head) -> None:
        now = time.monotonic()
        if not self._replica.is_outdated(head):
            self._outdated_since = now
            return
        if head.epoch != self._epoch:
            self._epoch, self._marked_at = head.epoch, now
        if now - self._marked_at < QUIET_SECONDS and now - self._outdated_since < LONGEST_WAIT_SECONDS:
            return
        causes: list[str] = [*sorted(self._database.causes_since(self._replica.epoch))] or ["unknown"]
        if causes == ["late samples"] and now < self._rested_at:
            return
        head = self._with_snapshot(self._database.head())
        if self._stopped:
            return
        self._replica.replay(head)
        self._outdated_since = ended = time.monotonic()
        self.counts.update(causes)
        logger.info("The log was learned again in %.1f s, because of: %s", ended - now, ", ".join(causes))
        if "late samples" in causes:
            is_new_spell = now > self._rested_at + LONGEST_REST_SECONDS
            self._rest_seconds = (
                FIRST_REST_SECONDS if is_new_spell else min(2 * self._rest_seconds, LONGEST_REST_SECONDS)
            )
            self._rested_at = ended + self._rest_seconds

    def stop(self) -> None:
        self._stopped = True
        if self._helper:
            self._helper.kill()

    def _with_snapshot(self, head: Head) -> Head:
        """Have a long log learned elsewhere. If that fails there is no snapshot, and the replay does the work."""
        if head.last_entry < LONG_LOG or self._replica.damage or snapshots.exists(self._database, head.epoch):
            return head
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, "-P", "-m", __name__], **pipes) as self._helper:  # type: ignore[call-overload]
            assert self._helper
            printed, _ = self._helper.communicate(self._location.encode())  # the location may hold a password
        return Head(*json.loads(printed)) if printed else head


if __name__ == "__main__":
    with closing(Database(sys.stdin.buffer.read().decode())) as store:
        learned_head, learner = store.head(), Replica(store, {})
        learner.catch_up(learned_head)
        learner.save()
    print(json.dumps(learned_head))
