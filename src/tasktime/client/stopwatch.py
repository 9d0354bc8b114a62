"""One call to a model, from its start to its sample. Nothing here does I/O."""

import math
import os
import time
import uuid
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from tasktime.client.silence import Silence, limits_of
from tasktime.domain.answers import Deadline
from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.identity import Model, as_executed, checked_gpu
from tasktime.domain.question import Question
from tasktime.domain.sample import LimitPassed, Outcome, Sample
from tasktime.domain.workload import with_output
from tasktime.fleet.pulse import Pulse
from tasktime.fleet.traffic import Traffic

TOGETHER_SECONDS = 1.0
"""Calls that start this close together may reach a server in any order, as each first waits for its deadline."""

_traffic = Traffic(together_seconds=TOGETHER_SECONDS)
"""Every client and callback of this process counts its calls here."""


def _forget_the_parents_calls() -> None:
    global _traffic
    _traffic = Traffic(together_seconds=TOGETHER_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_calls)


def preview(server: str, model: Model) -> Conditions:
    """What a call would meet on that server now, as far as this process can see."""
    return _traffic.preview(server, model, at=time.monotonic())


def is_timeout(error: BaseException) -> bool:
    """Every library has its own class for this, and they share only a word."""
    names = [kind.__name__.lower() for kind in type(error).__mro__]
    return any("timeout" in name or "timelimit" in name for name in names)


@dataclass
class TimedRun:
    """Pass `timeout_seconds` to your inference call, and afterwards set what its reply tells you.

    An LLM call teaches nothing without `completion_tokens`. The others are optional.
    """

    timeout_seconds: float
    deadline: Deadline | None
    """`None` where the service did not answer and `timeout_seconds` is a fallback."""
    completion_tokens: int | None = None
    execution_dtype: str | None = None
    cached_tokens: int | None = None
    """The part of the input that the server took from its cache."""
    load_seconds: float | None = None
    """The part of the call that went on loading the model."""
    wait_seconds: float | None = None
    """The part of the call that went on waiting inside the server."""
    conditions: Conditions = UNKNOWN
    """Those that the deadline was asked for."""

    def __post_init__(self) -> None:
        self._stream: Stopwatch | None = None  # no field, since a run's fields are sent between processes

    def progress(self) -> None:
        """With `stream=True`, note that real output has arrived: text, reasoning or a piece of a tool call."""
        if self._stream:
            self._stream.progress()

    @property
    def read_timeout_seconds(self) -> float:
        """For a stream: one limit on every silence, which is what `timeout=` is to httpx and the OpenAI SDK.

        It cannot move with the server's queue, so a request that may have to wait gets the whole task's deadline.
        """
        deadline = self.deadline
        if deadline is None or deadline.first_token_timeout_seconds is None:
            return self.timeout_seconds
        silence = max(deadline.first_token_timeout_seconds, deadline.stall_timeout_seconds or 0.0)
        is_alone = self.conditions.in_flight == 0 and not (self._stream and self._stream.has_met_others)
        return silence if is_alone else max(silence, self.timeout_seconds)


class Stopwatch:
    """Counts a call as load on `server` from now until `stop`. With no server, its conditions are only those stated."""

    def __init__(self, stated: Question, server: str | None) -> None:
        self._stated, self._gpu, self._traffic = stated, checked_gpu(stated.gpu), _traffic
        self._began = time.monotonic()
        self._ended: float | None = None
        self._counted, self._seen = None, UNKNOWN
        if server:
            self._counted = self._traffic.start(server, stated.model, stated.workload, at=self._began)
            self._seen = self._counted.conditions
        self.run = TimedRun(math.inf, None)
        self._timeout_seconds: float | None = None
        self._estimated_seconds: float | None = None
        self.silence: Silence | None = None

    @property
    def question(self) -> Question:
        """The job with its conditions: those of its start, until `catch_up` or `stop` has seen more."""
        return replace(self._stated, conditions=combined(self._stated.conditions, self._seen))

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._began

    @property
    def has_met_others(self) -> bool:
        return bool(self._counted and self._traffic.so_far(self._counted, at=time.monotonic()).mean_in_flight)

    def told(self, run: TimedRun) -> None:
        """Note what the call was told, for live scores. Its time counts from here: the asking was no part of it."""
        self.run, self._timeout_seconds = run, run.timeout_seconds
        self._estimated_seconds = run.deadline.predicted_seconds if run.deadline else None
        self.restart()

    def follow_stream(self, max_timeout_seconds: float) -> None:
        """After `told`: the call is a stream, and its run tells of each output."""
        limits = limits_of(self.run.deadline, self.run.timeout_seconds, max_timeout_seconds)
        self.silence = Silence(self._began, limits)
        self.run._stream = self

    def progress(self) -> None:
        if self.silence and self._ended is None:
            self.silence.progress(now := time.monotonic())
            if self._counted:
                self._traffic.progress(self._counted, at=now)

    def seconds_left(self, silence: Silence) -> float:
        """Until the stream is overdue, as things stand."""
        behind_others = self._traffic.due(self._counted, silence.limits) if self._counted else 0.0
        return max(silence.due(), behind_others) - time.monotonic()

    def extend(self, later: TimedRun) -> None:
        """Take a later deadline. The estimate that is scored stays the one given beforehand."""
        self.run.timeout_seconds = self._timeout_seconds = later.timeout_seconds
        self.run.deadline, self.run.conditions = later.deadline, later.conditions

    def seconds_until(self, unix_time: float) -> float:
        return time.monotonic() - self._began - (time.time() - unix_time)

    def restart(self, seconds_ago: float = 0.0) -> None:
        self._began = time.monotonic() - seconds_ago

    def catch_up(self) -> None:
        if self._counted:
            self._seen = self._traffic.so_far(self._counted, at=time.monotonic())

    def stop(self, after_seconds: float | None = None, *, timed_out: bool = False) -> None:
        """Only the first stop counts. `after_seconds` is the call's length, where that is known better elsewhere."""
        if self._ended is None:
            now = time.monotonic()
            self._ended = now if after_seconds is None else self._began + after_seconds
            if self._counted:
                self._seen = self._traffic.finish(self._counted, at=min(self._ended, now), timed_out=timed_out)

    def sample(self, *, timed_out: bool, source: str | None = None) -> Sample:
        """Raises `InvalidInput` if what was set on the run is incomplete or impossible."""
        self.stop(timed_out=timed_out)
        asked, run = self.question, self.run
        workload, conditions = asked.workload, asked.conditions
        if not timed_out and run.completion_tokens is not None:
            workload = with_output(workload, run.completion_tokens)
        if run.cached_tokens is not None:
            conditions = replace(conditions, cached_tokens=run.cached_tokens)
        pulse = Pulse()
        passed: LimitPassed = "whole_task"
        if self.silence:
            pulse, passed = self.silence.pulse, self.silence.limit_passed(self.seconds)
            conditions = replace(conditions, queued_seconds=self._queued_seconds())
        return Sample(
            model=as_executed(asked.model, run.execution_dtype),
            workload=workload,
            gpu=self._gpu,
            duration_seconds=self.seconds,
            outcome=Outcome(
                load_seconds=run.load_seconds,
                wait_seconds=run.wait_seconds,
                estimated_seconds=self._estimated_seconds,
                timeout_seconds=self._timeout_seconds,
                first_token_seconds=pulse.first_seconds,
                longest_gap_seconds=pulse.longest_gap_seconds,
                limit_passed=passed if timed_out else None,
            ),
            timed_out=timed_out,
            conditions=conditions,
            worker=asked.worker,
            started_at=round(time.time() - (time.monotonic() - self._began), 6),
            sample_id=uuid.uuid4().hex,
            source=source,
        )

    def _queued_seconds(self) -> float | None:
        """`Traffic` counts from before the deadline was asked for, and a sample from after it."""
        asking = self._began - self._counted.mark.started_at if self._counted else 0.0
        seen = max((self._seen.queued_seconds or 0.0) - asking, 0.0)
        return self._stated.conditions.queued_seconds or seen or None


def combined(stated: Conditions, seen: Conditions) -> Conditions:
    """What is stated wins. A caller who states the load knows of calls that this process cannot see."""
    if stated.in_flight is not None or stated.mean_in_flight is not None:
        return stated
    return replace(seen, **{name: value for name, value in asdict(stated).items() if value is not None})
