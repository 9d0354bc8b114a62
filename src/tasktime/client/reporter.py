"""Sending samples in the background, so that a job never waits for the service."""

import atexit
import logging
import os
import threading
import time
from collections import deque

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
    """Each sample must have an id, so that sending it twice is harmless. It may be used after a fork or `close`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._senders: dict[int, _Sender] = {}
        """By process. A forked child has none of its parent's threads, and their locks may be held for ever."""

    def add(self, sample: Sample) -> None:
        process = os.getpid()
        (self._senders.get(process) or self._senders.setdefault(process, _Sender(self._address))).add(sample)

    def close(self) -> None:
        """Try once more to send what is waiting."""
        if sender := self._senders.get(os.getpid()):
            sender.close()


class _Sender:
    """One process's waiting samples. Its thread runs from the first sample until `close`, and again from the next."""

    def __init__(self, address: Address) -> None:
        self._transport, self._process = Transport(address, _ATTEMPT_SECONDS), os.getpid()
        self._waiting = deque[Sample](maxlen=SAMPLES_KEPT)
        self._wake, self._sending, self._starting = threading.Event(), threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._was_full = False

    def add(self, sample: Sample) -> None:
        is_full = len(self._waiting) == SAMPLES_KEPT
        if is_full and not self._was_full:
            logger.warning("%d timings are waiting for the service, so the oldest are being dropped", SAMPLES_KEPT)
        self._was_full = is_full
        self._waiting.append(sample)
        try:
            self._start()
            is_exiting = not threading.current_thread().is_alive()  # as the main thread is not, in an exit handler
        except RuntimeError:  # some Pythons start no thread once the main one has ended
            is_exiting = True
        if is_exiting:  # nothing would wait for our thread
            self.close()
        self._wake.set()

    def close(self) -> None:
        if self._process != os.getpid():  # a forked child inherits its parent's exit handlers
            return
        with self._starting:
            thread, self._thread = self._thread, None
            atexit.unregister(self.close)
        if thread:
            self._wake.set()
            try:
                self._drain()
            except NotNow as error:
                logger.warning("%d timing(s) could not be sent before closing: %s", len(self._waiting), error)
            self._transport.close()

    def _start(self) -> None:
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="tasktime-reporter", daemon=True)
                atexit.register(self.close)
                self._thread.start()

    def _run(self) -> None:
        warned = False
        while self._wake.wait() and self._thread is threading.current_thread():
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
