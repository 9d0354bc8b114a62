"""Requests that wait: claims for work, and questions about a task's end.

Each is a future on the event loop, and holds no thread, connection or lock. One dispatcher looks at the database for
all of them, and only when the queue has changed.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from litestar.concurrency import sync_to_thread

from tasktime.domain.errors import Unavailable
from tasktime.domain.order import Demand
from tasktime.queue.task import Moment, Offer, TaskState
from tasktime.storage.queue import TaskQueue

LONGEST_WAIT_SECONDS = 60
_AGAIN_SECONDS = 1.0
"""Time alone can free a task that was kept for another worker, or bring the database back."""

HangUp = Callable[[], Awaitable[object]]
"""Returns once the caller has gone."""

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Claim:
    offer: Offer
    answer: asyncio.Future[tuple[TaskState, Moment]] = field(default_factory=asyncio.Future)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a task is being started for it, so that it cannot leave without that task."""


class Waiting:
    def __init__(self, queue: TaskQueue) -> None:
        self._queue = queue
        self._claims: dict[_Claim, None] = {}
        """The longest waiting first."""
        self._watchers: dict[asyncio.Future[None], str] = {}
        self._wake = asyncio.Event()
        self._dispatcher: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._dispatcher = asyncio.create_task(self._dispatch())

    def stop(self) -> None:
        """Answer everyone now, and let nobody else wait. Any thread may call it."""
        if self._dispatcher and not self._dispatcher.done():
            self._dispatcher.get_loop().call_soon_threadsafe(self._dispatcher.cancel)

    def notify(self) -> None:
        """Say that the queue has changed. Any thread may call it."""
        if self._dispatcher and not self._dispatcher.done() and (self._claims or self._watchers):
            self._dispatcher.get_loop().call_soon_threadsafe(self._wake.set)

    async def for_task(self, offer: Offer, seconds: float, hang_up: HangUp) -> tuple[TaskState, Moment] | None:
        claim = _Claim(offer)
        self._claims[claim] = None
        try:
            await self._wait(claim.answer, seconds, hang_up)
        finally:
            self._claims.pop(claim, None)
        async with claim.turn:
            return claim.answer.result() if claim.answer.done() else None

    async def for_end(self, task_id: str, seconds: float, hang_up: HangUp) -> None:
        ended = asyncio.Future[None]()
        self._watchers[ended] = task_id
        try:
            await self._wait(ended, seconds, hang_up)
        finally:
            self._watchers.pop(ended, None)

    async def _wait(self, answer: asyncio.Future[Any], seconds: float, hang_up: HangUp) -> None:
        assert self._dispatcher
        self._wake.set()  # the queue may have changed since the caller looked
        gone = asyncio.ensure_future(hang_up())
        try:
            await asyncio.wait([answer, gone, self._dispatcher], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()

    async def _dispatch(self) -> None:
        look_again = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_AGAIN_SECONDS if look_again else None):  # `wait_for` can lose a cancel
                    await self._wake.wait()
            self._wake.clear()
            try:
                look_again = await asyncio.shield(self._serve_claims())
                await self._serve_watchers()
            except Exception as error:
                look_again = True
                if not isinstance(error, Unavailable):
                    logger.exception("Waiting requests could not be served")

    async def _serve_claims(self) -> bool:
        """Returns whether a claim went without a task that its worker could run."""
        demands, declined = await sync_to_thread(self._demands) if self._claims else [], False
        for claim in list(self._claims) if demands else ():
            if claim in self._claims and any(map(claim.offer.capability.takes, demands)):
                declined |= not await self._serve(claim)
                demands = await sync_to_thread(self._demands)
        return declined

    async def _serve(self, claim: _Claim) -> bool:
        async with claim.turn:
            with suppress(Unavailable):  # the next claim may be for a task that can be started
                task, now = await sync_to_thread(self._queue.claim, claim.offer)
                if task:
                    self._claims.pop(claim, None)
                    claim.answer.set_result((task, now))
        return claim.answer.done()

    async def _serve_watchers(self) -> None:
        if watchers := dict(self._watchers):
            still_open = await sync_to_thread(self._still_open, set(watchers.values()))
            for ended, task_id in watchers.items():
                if task_id not in still_open and not ended.done():
                    ended.set_result(None)

    def _demands(self) -> list[Demand]:
        with self._queue.reading() as view:
            return view.tasks.demands.all()

    def _still_open(self, task_ids: set[str]) -> set[str]:
        with self._queue.reading() as view:
            return view.tasks.still_open(task_ids)
