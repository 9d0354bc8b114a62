"""One request on one server: counting it as load, ending it when it is overdue, and learning from it."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from tasktime.domain.answers import Deadline
from tasktime.domain.conditions import Conditions
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model
from tasktime.domain.question import Question
from tasktime.domain.sample import LimitPassed, Outcome, Sample
from tasktime.fleet.pulse import Pulse
from tasktime.fleet.router import Option
from tasktime.proxy.apis import Request
from tasktime.proxy.caller import Caller
from tasktime.proxy.relay import SERVERS_FAULT, End, Ending, Relay
from tasktime.proxy.servers import PATIENCE_SECONDS, Server
from tasktime.proxy.upstream import Upstream

SOURCE = "proxy"
LOOK_SECONDS = 0.5
"""The longest pause between two looks at the deadline, which moves with every output."""
SECOND_LOOK_SECONDS = 0.05
"""It must be overdue at two looks this far apart, so that no pause of the proxy's own is blamed on a server."""
SLOW_READER_SECONDS = 0.25
"""A request that waited this long for its caller to read has no true duration, and teaches nothing."""
LIKELY = 0.99
"""Up to this quantile of its time, a request that shows nothing is taken to be under way."""
_NOT_SERVED = (401, 403, 404, 405)
"""These are passed on and not retried, but a server that answers so must not draw more requests."""

Spares = Callable[[], list[Server]]
"""Gives the servers that could be tried after this one."""

logger = logging.getLogger(__name__)


class Attempt:
    """It counts as load from the moment that it is made, so a burst spreads."""

    def __init__(
        self, upstream: Upstream, server: Server, model: Model, request: Request, caller: Caller, chosen: Option
    ) -> None:
        self._upstream, self._traffic, self._settings = upstream, upstream.traffic, upstream.engine.settings
        self.server, self._model, self._request, self._estimate = server, model, request, chosen.estimate
        self._began, self._job = time.monotonic(), request.workload(request.prompt.most_tokens)
        switched = chosen.candidate.conditions.model_switched
        self._run = self._traffic.start(server.worker, model, self._job, at=self._began, model_switched=switched)
        self._guess = upstream.sightings.sent(server.worker, model, request.prompt)
        self.relay, self._pulse, self._is_late = Relay(upstream, server, request, caller), Pulse(), False
        server.in_flight += 1
        if not request.is_stream:
            server.quiet_until[self._run.number] = self._began + self._estimate.quantile(LIKELY)

    async def run(self, caller_gone: asyncio.Task[None], spares: Spares) -> Ending:
        relaying, ending = asyncio.create_task(self.relay.run(self._note_output)), Ending("left")
        try:
            ending = await self._watch(relaying, caller_gone, spares)
        finally:
            relaying.cancel()  # which closes the connection to the server
            self._note_end(ending)
        return ending

    # The deadline

    async def _watch(self, relaying: asyncio.Task[Ending], caller_gone: asyncio.Task[None], spares: Spares) -> Ending:
        longest_pause = pause = min(LOOK_SECONDS, self._settings.min_silence_seconds / 2)
        relay, was_overdue = self.relay, False
        while True:
            await asyncio.wait((relaying, caller_gone), timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            if relaying.done():
                return relaying.result()
            if caller_gone.done():  # an SDK hangs up at the last event, which may be before the server does
                return Ending("finished" if relay.reply.is_whole else "left")
            now = time.monotonic()
            if now >= self._upstream.stop_at:
                return relay.cut_short("left", 503, "had not finished when the proxy stopped")
            if relay.sending_since is not None:  # the silence is the reader's, also for the requests behind
                self._traffic.progress(self._run, at=now)
                if now - self._began >= self._settings.max_timeout_seconds:
                    return relay.cut_short("left", 504, "had not finished, as its answer was not being read")
                continue
            if self._is_stranded(spares):
                return relay.cut_short("unreachable", 504, "has stopped answering")
            left = self._due(now) - now
            if left <= 0 and was_overdue and self._is_to_end(now):
                return relay.cut_short("timed_out", 504, self._lateness(now))
            pause = longest_pause if self._is_late else min(max(left, SECOND_LOOK_SECONDS), longest_pause)
            was_overdue = left <= 0

    def _is_stranded(self, spares: Spares) -> bool:
        """Its server is frozen, and it can still go elsewhere unseen. That needs no learned limit, which for a whole
        call or a new server may be minutes. One unanswered poll may be a pause of the proxy's own."""
        is_frozen = self.server.silent_seconds >= max(self._settings.min_silence_seconds, 2 * PATIENCE_SECONDS)
        return is_frozen and self._settings.enforce_deadlines and not self._pulse.outputs and bool(spares())

    @cached_property
    def _deadline(self) -> Deadline:
        """Many requests end before the first look, and never need it."""
        return self._deadline_for(self._run.conditions)

    def _deadline_for(self, seen: Conditions) -> Deadline:
        """It counts on no cache, since the guess of one may be wrong."""
        gpu, worker, conditions = self.server.gpu, self.server.worker, self._with_request(seen, cached_tokens=0)
        return self._upstream.engine.deadline(Question(self._model, self._job, gpu, None, worker, conditions))

    def _due(self, now: float) -> float:
        deadline = self._deadline
        if not self._request.is_stream:
            if now >= self._began + deadline.timeout_seconds and not self._is_late:  # load may have come since
                later = self._deadline_for(self._traffic.so_far(self._run, at=now))
                deadline = self._deadline = max(deadline, later, key=lambda each: each.timeout_seconds)
            return self._began + deadline.timeout_seconds
        due, relay = self._traffic.due(self._run, deadline), self.relay
        if relay.blocked_seconds:  # the reader's time does not count against the server's pace
            heard_at = max(self._began + self._pulse.last_seconds, relay.resumed_at)
            stalled_at = heard_at + (deadline.stall_timeout_seconds or 0)
            return min(due + relay.blocked_seconds, stalled_at, self._began + self._settings.max_timeout_seconds)
        if now >= due and not self._pulse.outputs:  # it may be queued behind requests that show no progress
            return max([due, *[until for ahead, until in self.server.quiet_until.items() if ahead < self._run.number]])
        return due

    def _is_to_end(self, now: float) -> bool:
        """It is overdue. A proxy that only watches says so, and lets it run on."""
        is_enforced, server = self._settings.enforce_deadlines, self.server
        if not self._is_late:
            self._is_late, server.overdue = True, server.overdue + 1
            done = "Ended" if is_enforced else "Would have ended"
            logger.warning("%s a request for %s: %s %s", done, self._model.name, server.worker, self._lateness(now))
            if not is_enforced:
                self._upstream.sightings.ended(server.worker, self._model, failed=True)
        return is_enforced or now - self._began >= self._settings.max_timeout_seconds

    def _limit_passed(self, seconds: float) -> LimitPassed:
        if not self._request.is_stream or seconds >= self._settings.max_timeout_seconds:
            return "whole_task"
        return "stall" if self._pulse.outputs else "first_token"

    def _lateness(self, now: float) -> str:
        seconds = now - self._began
        silent, is_trickle = seconds - self._pulse.last_seconds, self._pulse.is_trickle(seconds, self._deadline)
        return {
            "whole_task": f"had not finished after {seconds:.1f} s",
            "first_token": f"gave no output in {seconds:.1f} s",
            "stall": "slowed to a trickle" if is_trickle else f"stalled: its last output came {silent:.1f} s ago",
        }[self._limit_passed(seconds)]

    # Learning

    def _note_output(self) -> None:
        self._traffic.progress(self._run, at=(now := time.monotonic()))
        self._pulse, self.server.silent_seconds = self._pulse.beat(now - self._began), 0.0

    def _note_end(self, ending: Ending) -> None:
        seconds, server, end, estimate = time.monotonic() - self._began, self.server, ending.end, self._estimate
        server.in_flight -= 1
        server.ends[end] += 1
        server.quiet_until.pop(self._run.number, None)
        left_in_silence = end == "left" and not self._pulse.outputs
        # A caller whose own timeout is shorter than ours leaves a hung server before we do.
        gave_up = left_in_silence and seconds > estimate.quantile(LIKELY)
        failed = end in SERVERS_FAULT or gave_up or ending.answer.status in _NOT_SERVED
        if failed or end == "finished":
            self._upstream.sightings.ended(server.worker, self._model, failed=failed)
            server.last_failed = failed
        if left_in_silence:  # a closed connection does not stop a server that is reading a prompt
            asyncio.get_running_loop().call_later((estimate.first_token_seconds or 0) - seconds, self._finish, end)
            return
        conditions = self._finish(end)
        if end in ("finished", "timed_out") and self.relay.blocked_seconds < SLOW_READER_SECONDS:
            with suppress(InvalidInput):  # a server's counts may be missing or absurd
                self._upstream.keep(self._sample(seconds, conditions, timed_out=end == "timed_out"))
        if end == "finished" and (share := self.relay.reply.cached_share) is not None:
            server.input_tokens += self.relay.reply.input_tokens or 0
            server.cached_tokens += self.relay.reply.cached_tokens or 0
            self._upstream.sightings.cache_reported(server.worker, self._model, self._guess, share)

    def _finish(self, end: End) -> Conditions:
        """Only a request that finished is a sign of life for those behind it."""
        return self._traffic.finish(self._run, at=time.monotonic(), timed_out=end != "finished")

    def _sample(self, seconds: float, conditions: Conditions, *, timed_out: bool) -> Sample:
        """Where a stream gives no usage, its outputs stand for its tokens."""
        request, reply = self._request, self.relay.reply
        job, cached_tokens = self._job, 0 if timed_out else None
        if not timed_out:
            outputs = reply.outputs if request.is_stream and reply.outputs else None
            job = request.workload(reply.input_tokens or request.prompt.tokens, reply.output_tokens or outputs)
            cached_tokens = None if reply.cached_share is None else reply.cached_tokens
        return Sample(
            model=self._model,
            workload=job,
            gpu=self.server.gpu,
            worker=self.server.worker,
            duration_seconds=seconds,
            timed_out=timed_out,
            conditions=self._with_request(conditions, cached_tokens),
            outcome=Outcome(
                first_token_seconds=self._pulse.first_seconds,
                longest_gap_seconds=self._pulse.longest_gap_seconds,
                estimated_seconds=self._estimate.typical_seconds,
                timeout_seconds=self._deadline.timeout_seconds if timed_out else None,
                limit_passed=self._limit_passed(seconds) if timed_out else None,
            ),
            started_at=round(time.time() - seconds, 6),
            sample_id=uuid.uuid4().hex,
            source=SOURCE,
        )

    def _with_request(self, seen: Conditions, cached_tokens: int | None) -> Conditions:
        return replace(seen, cached_tokens=cached_tokens, has_tools=self._request.has_tools or None)
