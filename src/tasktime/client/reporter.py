"""Sending samples in the background, so that a job never waits for the service."""

import atexit
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress

from tasktime.client.address import Address
from tasktime.client.call import Call, NotNow
from tasktime.client.transport import LONGEST_RETRY_AFTER_SECONDS, Transport
from tasktime.codec.answers import Receipt
from tasktime.codec.flat import sample_fields
from tasktime.domain.errors import InvalidInput
from tasktime.domain.sample import Sample

SAMPLES_KEPT = 10_000
"""While the service is away. Beyond this the oldest are dropped."""
_BATCH = 500
_RETRY_SECONDS = 2.0
_ATTEMPT_SECONDS = 3.0

logger = logging.getLogger("tasktime.client")


def report_call(samples: list[Sample]) -> Call[Receipt]:
    return Call("POST", "/v2/samples", Receipt, [sample_fields(sample) for sample in samples])


class Reporter:
    """Each sample must have an id, so that sending it twice is harmless."""

    def __init__(self, address: Address) -> None:
        self._transport = Transport(address, _ATTEMPT_SECONDS)
        self._process: int | None = None
        self._waiting = deque[Sample](maxlen=SAMPLES_KEPT)
        self._wake, self._sending = threading.Event(), threading.Lock()
        self._closed = False

    def add(self, sample: Sample) -> None:
        if self._process != os.getpid():  # first use, or a forked child, which has no threads
            self._process, self._wake, self._sending = os.getpid(), threading.Event(), threading.Lock()
            threading.Thread(target=self._run, name="tasktime-reporter", daemon=True).start()
            atexit.register(self.close)
        self._waiting.append(sample)
        self._wake.set()

    def close(self) -> None:
        """Try once more to send what is waiting."""
        if not self._closed:
            self._closed = True
            self._wake.set()
            atexit.unregister(self.close)
            with suppress(NotNow):
                self._drain()
            self._transport.close()

    def _run(self) -> None:
        warned = False
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            try:
                self._drain()
                warned = False
            except NotNow as error:
                if not warned:
                    logger.warning("Timings are kept and will be sent later: %s", error)
                warned = True
                time.sleep(min(max(_RETRY_SECONDS, error.retry_after_seconds), LONGEST_RETRY_AFTER_SECONDS))
                self._wake.set()

    def _drain(self) -> None:
        with self._sending:
            while self._waiting:
                batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH))]
                try:
                    self._send(batch)
                except NotNow:
                    self._waiting.extendleft(reversed(batch[: SAMPLES_KEPT - len(self._waiting)]))
                    raise

    def _send(self, batch: list[Sample]) -> None:
        call = report_call(batch)
        try:
            try:
                self._transport.send(call)
            except InvalidInput as refusal:
                self._transport.send(call.for_older_service(refusal))
        except (InvalidInput, PermissionError, LookupError) as error:
            if len(batch) > 1 and isinstance(error, InvalidInput):  # one bad sample must not cost the others
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])
            else:
                logger.warning("%d timing(s) were refused and dropped: %s", len(batch), error)
