"""Limits on silence, replayed in a closed loop on the rows that timed their first token.

A log shows a stream's first token, its longest gap and its end. So only the first tokens and the ends of the requests
ahead start a waiting one's clock again, and no trickle can be seen.
"""

import heapq
import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import count, groupby

from msgspec import Struct
from msgspec.structs import replace

from tasktime.backtesting.replay import RecordKey, key_of
from tasktime.backtesting.scores import COLD_ROWS, Effect, EffectTally
from tasktime.backtesting.timeline import by_start, counted_worker, end_of, start_of, started_at
from tasktime.domain.answers import Deadline
from tasktime.domain.question import Question
from tasktime.domain.sample import LimitPassed, Outcome, Sample
from tasktime.domain.workload import with_output
from tasktime.estimation.engine import Engine
from tasktime.fleet.traffic import Run, Traffic
from tasktime.settings import Settings

Story = Iterator[float]
"""Yields each time at which it next has something to do."""


class SilenceEffect(Struct, frozen=True, kw_only=True):
    """What limits on silence would have done to the finished rows that timed their first token."""

    streams: int
    streams_with_gaps: int
    """Those that also give their longest gap. A stall in any other cannot be seen."""
    killed: int
    killed_percent: float
    first_token: Effect
    """The streams killed before their first token, and for how long one that never gave it would have been held."""
    stall: Effect
    """The streams killed after it, and for how long one that stalled would have been held."""


def is_stream(sample: Sample) -> bool:
    return sample.outcome.first_token_seconds is not None and not sample.timed_out


def fixed_silences(samples: Iterable[Sample], seconds: float) -> SilenceEffect:
    """One limit on any silence, whatever the request waits behind."""
    tally = _Tally()
    for sample in filter(is_stream, samples):
        first, gap = sample.outcome.first_token_seconds or 0, sample.outcome.longest_gap_seconds or 0
        tally.add_first_token(seconds, killed=first > seconds)
        tally.add_stall(sample, seconds, killed=first <= seconds < gap)
    return tally.effect()


def learned_silences(samples: Iterable[Sample], settings: Settings) -> SilenceEffect:
    """A stream that outlasts a limit ends there, and is reported as a timeout."""
    play = _Play(settings)
    for has_times, rows in groupby(samples, lambda sample: sample.finished_at is not None):
        for sample in by_start(rows) if has_times else rows:
            at = started_at(sample) if has_times else 0.0
            play.until(at if has_times else math.inf)
            play.go_on(play.task(sample, at, counted_worker(sample, at) if has_times else None))
        play.until(math.inf)
    return play.tally.effect()


class _Play:
    """Each stream has a *twin* that never gives a token, to find for how long such a hang would have been held.

    The twins run in a `Traffic` of their own, beside copies of the real runs, so that they are nobody's load.
    """

    def __init__(self, settings: Settings) -> None:
        self.tally, self._engine, self._ended = _Tally(), Engine(settings), Counter[RecordKey]()
        self._traffic, self._with_twins = Traffic(forget_after_seconds=1e10), Traffic(forget_after_seconds=1e10)
        self._stories: list[tuple[float, int, Story]] = []
        self._turns = count()

    def until(self, moment: float) -> None:
        while self._stories and self._stories[0][0] <= moment:
            self.go_on(heapq.heappop(self._stories)[2])

    def go_on(self, story: Story) -> None:
        if (at := next(story, None)) is not None:
            heapq.heappush(self._stories, (round(at, 6), next(self._turns), story))

    def task(self, sample: Sample, at: float, worker: str | None) -> Story:
        """One with no `worker` waits behind nobody."""
        traffic, twins = (self._traffic, self._with_twins) if worker else (Traffic(), Traffic())
        job, first = with_output(sample.workload, None), sample.outcome.first_token_seconds
        asked = worker or "alone", sample.model, job
        run, twin, copy = traffic.start(*asked, at=at), twins.start(*asked, at=at), twins.start(*asked, at=at)
        start = start_of(sample, run.conditions if worker else None)
        seconds = sample.duration_seconds
        passed: LimitPassed | None = None
        if first is not None and not sample.timed_out:
            question = Question(sample.model, job, sample.gpu, sample.min_vram, sample.worker, start.foreseen)
            deadline, cold = self._engine.deadline(question), self._ended[key_of(sample)] < COLD_ROWS
            self.go_on(self._hang(twins, twin, deadline, first, cold))
            waited = yield from _waiting(traffic, run, deadline, first)
            seconds, passed = (waited, "first_token") if waited < first else _after_first_token(sample, deadline)
            stall = deadline.stall_timeout_seconds or deadline.timeout_seconds
            self.tally.add_stall(sample, stall, killed=passed in ("stall", "whole_task"), cold=cold)
        else:
            twins.finish(twin, at=at, timed_out=True)
        if first is not None and passed != "first_token":
            yield at + first
            traffic.progress(run, at=at + first)
            twins.progress(copy, at=at + first)
        yield at + seconds
        timed_out = sample.timed_out or passed is not None
        twins.finish(copy, at=at + seconds, timed_out=timed_out)
        met = traffic.finish(run, at=at + seconds, timed_out=timed_out)
        if passed:
            start.sample, start.killed_after = replace(sample, workload=job, timed_out=True), seconds
        ended = end_of(start, met if worker else None).sample
        if passed:
            outcome = Outcome(first_token_seconds=None if passed == "first_token" else first, limit_passed=passed)
            ended = replace(ended, outcome=outcome)
        self._engine.learn(ended)
        self._ended[key_of(sample)] += not sample.timed_out

    def _hang(self, twins: Traffic, twin: Run, deadline: Deadline, first_token: float, cold: bool) -> Story:
        held = yield from _waiting(twins, twin, deadline, math.inf)
        twins.finish(twin, at=twin.mark.started_at + held, timed_out=True)
        self.tally.add_first_token(held, killed=held < first_token, cold=cold)


def _waiting(traffic: Traffic, run: Run, deadline: Deadline, first_token: float) -> Generator[float, None, float]:
    """Returns for how long the run waited: until its first token, or until it was overdue."""
    began, waited = run.mark.started_at, 0.0
    while waited < (longer := min(first_token, round(traffic.due(run, deadline) - began, 6))):
        yield began + (waited := longer)
    return waited


def _after_first_token(sample: Sample, deadline: Deadline) -> tuple[float, LimitPassed | None]:
    """When it ends, and by which limit. Its longest gap is taken to have come first."""
    stall, longest = deadline.stall_timeout_seconds or math.inf, deadline.max_timeout_seconds or math.inf
    if (sample.outcome.longest_gap_seconds or 0) > stall:
        return (sample.outcome.first_token_seconds or 0) + stall, "stall"
    return (longest, "whole_task") if sample.duration_seconds > longest else (sample.duration_seconds, None)


class _Tally:
    def __init__(self) -> None:
        self._first_token, self._stall, self._with_gaps = EffectTally(), EffectTally(), 0

    def add_first_token(self, held: float, *, killed: bool, cold: bool = False) -> None:
        self._first_token.add(math.inf if killed else 0, round(held, 2), cold=cold)

    def add_stall(self, sample: Sample, held: float, *, killed: bool, cold: bool = False) -> None:
        self._stall.add(math.inf if killed else 0, round(held, 2), cold=cold)
        self._with_gaps += sample.outcome.longest_gap_seconds is not None

    def effect(self) -> SilenceEffect:
        first_token, stall = self._first_token.effect(), self._stall.effect()
        return SilenceEffect(
            streams=stall.tasks,
            streams_with_gaps=self._with_gaps,
            killed=first_token.killed + stall.killed,
            killed_percent=first_token.killed_percent + stall.killed_percent,
            first_token=first_token,
            stall=stall,
        )
