"""Traffic: the conditions of each task, inferred from when tasks start and finish on each worker."""

import threading
from bisect import bisect_left
from collections import OrderedDict
from itertools import count, takewhile

from msgspec import Struct, field
from msgspec.structs import replace

from tasktime.domain import checks
from tasktime.domain.answers import Deadline
from tasktime.domain.conditions import Conditions, must_load, separated
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Model, checked_model
from tasktime.domain.workload import Workload
from tasktime.fleet.pulse import Pulse

MODELS_KEPT = 8
GROWTH_FADING = 0.95
"""The growth of the load is taken over about the last 20 starts."""
BRIEF_SECONDS = 0.1
"""A shorter silence is not worth a look at every run that is waiting."""
CLOCK_SECONDS = 1e-3
"""Starts closer than this count as this far apart."""


class Mark(Struct, frozen=True, gc=False):
    """What an `Activity` needs to be told of a task again when it ends."""

    started_at: float
    task_seconds: float
    conditions: Conditions


class Activity(Struct, omit_defaults=True, gc=False):
    """What one worker is doing, in a fixed size. A *spell* lasts from an idle worker's first start to its last finish.

    Time never runs backwards here: an earlier time counts as the latest one seen.
    """

    in_flight: int = 0
    at: float | None = None
    task_seconds: float = 0.0
    """The time that all tasks of this spell have spent in flight, up to `at`."""
    models: list[str] = []
    """Those of this spell, or of the last one, with the latest at the end."""
    idle_seconds: float | None = None
    """The pause before this spell, until a task finishes: up to then, all may be waiting for the model to load."""
    last_start: float = 0.0
    finishes_since: int = 0
    recent_rise: float = 0.0
    """Starts less finishes over `recent_seconds`. Both fade with each start."""
    recent_seconds: float = 0.0

    def start(
        self, model_name: str, at: float, cached_tokens: int | None = None, model_switched: bool | None = None
    ) -> Mark:
        if model_switched is None:
            model_switched = must_load({model_name}, self.models or None, busy=bool(self.in_flight))
        paused_at, now = self.at, self._advance(at)
        if self.in_flight >= max(self.finishes_since, 1):
            self.recent_rise = GROWTH_FADING * self.recent_rise + 1 - self.finishes_since
            self.recent_seconds = GROWTH_FADING * self.recent_seconds + now - self.last_start
        else:  # most of the load has drained, and a few tasks that linger must not hide the next burst
            self.recent_rise, self.recent_seconds = 0.0, 0.0
        if not self.in_flight:
            self.idle_seconds = None if paused_at is None else now - paused_at
            self.models, self.task_seconds = [], 0.0
        conditions = Conditions(
            in_flight=self.in_flight,
            cached_tokens=cached_tokens,
            model_switched=model_switched,
            in_flight_growth=max(self.recent_rise, 0.0) / max(self.recent_seconds, CLOCK_SECONDS),
            idle_seconds=self.idle_seconds,
        )
        if model_name not in self.models[-1:]:
            self.models = [*[name for name in self.models if name != model_name][1 - MODELS_KEPT :], model_name]
        self.in_flight += 1
        self.last_start, self.finishes_since = now, 0
        return Mark(now, self.task_seconds, conditions)

    def preview(self, model_name: str, at: float) -> Conditions:
        """What a task would meet if it started. The worker may hold only the model that it was last given."""
        switched = must_load({model_name}, self.models[-1:] or None)
        return replace(self).start(model_name, at, model_switched=switched).conditions

    def so_far(self, mark: Mark, at: float) -> Conditions:
        """The conditions of a running task, with the mean load that it has met."""
        ahead = replace(self)
        elapsed = ahead._advance(at) - mark.started_at
        if elapsed <= 0:
            return mark.conditions
        others = (ahead.task_seconds - mark.task_seconds) / elapsed - 1
        others = max(round(others, 4), 0.0)  # so that a task that ran alone met exactly nobody
        # One that ended at the very moment when this one started was never in its way.
        in_flight = mark.conditions.in_flight if others else 0
        return replace(mark.conditions, in_flight=in_flight, mean_in_flight=others)

    def finish(self, mark: Mark, at: float) -> Conditions:
        conditions = self.so_far(mark, at)
        self.drop(at)
        return conditions

    def drop(self, at: float) -> None:
        """Stop counting a task, whether it finished or was lost."""
        self._advance(at)
        self.in_flight = max(self.in_flight - 1, 0)
        self.finishes_since += 1
        self.idle_seconds = 0.0

    def _advance(self, at: float) -> float:
        if self.at is not None:
            at = max(at, self.at)
            self.task_seconds += self.in_flight * (at - self.at)
        self.at = at
        return at


class Run(Struct, frozen=True, gc=False):
    """A task that `Traffic` has seen start."""

    worker: str
    number: int
    mark: Mark

    @property
    def conditions(self) -> Conditions:
        """As they were known at its start."""
        return self.mark.conditions


class _Running(Struct):
    started_at: float
    last_ahead: int
    """The number of the last run that its worker may serve before it."""
    pulse: Pulse = Pulse()
    longest_silence: float = 0.0
    """Before its first output, between the signs of the runs ahead of it."""
    most_in_flight: int = 0
    """On its worker, at any of its outputs."""


class _Worker(Struct):
    """A *sign* of life is an output, or a finish that is no timeout."""

    activity: Activity = field(default_factory=Activity)
    runs: OrderedDict[int, _Running] = field(default_factory=OrderedDict)
    """Those in flight, by number, oldest first."""
    waiting: dict[int, _Running] = {}
    """Those of them that have given no output."""
    signs: list[tuple[int, float]] = []
    """The number of a run and the time of its last sign. Both rise along the list."""
    streams: bool = False

    def silent_since(self, number: int) -> float:
        """For a run that is waiting: its start, or the last sign of a run ahead of it."""
        running = self.runs[number]
        place = bisect_left(self.signs, (running.last_ahead + 1,))
        return max(self.signs[place - 1][1], running.started_at) if place else running.started_at

    def note_sign(self, number: int, at: float) -> None:
        """It ends the silence of the runs behind, and makes their own earlier signs needless."""
        place = bisect_left(self.signs, (number + 1,))
        if self.streams and not (place and at - self.signs[place - 1][1] < BRIEF_SECONDS):
            for behind in takewhile(lambda each: number <= self.runs[each].last_ahead, reversed(self.waiting)):
                self.end_silence(behind, at)
        self.signs[bisect_left(self.signs, (number,)) :] = [(number, at)]
        del self.signs[: max(bisect_left(self.signs, (next(iter(self.runs), number + 1),)) - 1, 0)]

    def end_silence(self, number: int, at: float) -> None:
        running = self.runs[number]
        running.longest_silence = max(running.longest_silence, at - self.silent_since(number))

    def drop(self, number: int) -> None:
        del self.runs[number]
        self.waiting.pop(number, None)


class Traffic:
    """Follows what runs on each worker, and says what each task meets there. It reads no clock.

    >>> from tasktime import LlmWorkload, Model, Traffic
    >>> traffic, model, job = Traffic(), Model("Qwen/Qwen3-8B"), LlmWorkload(input_tokens=600)
    >>> first = traffic.start("box-1", model, job, at=0)
    >>> traffic.start("box-1", model, job, at=3).conditions.in_flight
    1
    >>> traffic.finish(first, at=4).mean_in_flight
    0.25

    Times are seconds on any one clock. A run that has not finished after `forget_after_seconds` no longer counts
    as load, and beyond `max_workers` the worker that has started nothing for longest is forgotten. It may be
    shared between threads.

    A worker is taken to serve tasks in the order of their starts. Requests that are sent together reach a server in
    any order, so those that start within `together_seconds` of one another each count as waiting behind the others.
    """

    def __init__(
        self, *, forget_after_seconds: float = 7200, max_workers: int = 100_000, together_seconds: float = 0
    ) -> None:
        self._together = checks.number("together_seconds", together_seconds, allow_zero=True)
        self._lifetime = checks.number("forget_after_seconds", forget_after_seconds)
        self._max_workers = checks.count("max_workers", max_workers, minimum=1)
        self._workers = OrderedDict[str, _Worker]()
        self._numbers = count()
        self._lock = threading.Lock()

    def start(
        self,
        worker: str,
        model: Model,
        workload: Workload,
        *,
        at: float,
        cached_tokens: int | None = None,
        model_switched: bool | None = None,
    ) -> Run:
        """Note that a task starts. What is stated here stands; a switch that is not stated is inferred."""
        worker, name, at = checks.name("worker", worker), checked_model(model).name, _time(at)
        _, stated = separated(workload, Conditions(cached_tokens=cached_tokens, model_switched=model_switched))
        with self._lock:
            state = self._workers[worker] = self._current(worker, at)
            self._workers.move_to_end(worker)
            if len(self._workers) > self._max_workers:
                self._workers.popitem(last=False)
            mark = state.activity.start(name, at, stated.cached_tokens, stated.model_switched)
            run = Run(worker, next(self._numbers), mark)
            for running in reversed(state.waiting.values()):
                if mark.started_at - running.started_at >= self._together:
                    break
                running.last_ahead = run.number
            state.runs[run.number] = state.waiting[run.number] = _Running(mark.started_at, run.number - 1)
            return run

    def preview(self, worker: str, model: Model, *, at: float) -> Conditions:
        """What a task would meet on that worker, without starting it."""
        worker, name, at = checks.name("worker", worker), checked_model(model).name, _time(at)
        with self._lock:
            state = self._workers.get(worker) or _Worker()
            activity = replace(state.activity)
            for _, ended_at in self._too_old(state, at):
                activity.drop(ended_at)
            return activity.preview(name, at)

    def so_far(self, run: Run, *, at: float) -> Conditions:
        """The conditions as they have turned out so far. Ask for the deadline again with these before giving up."""
        at = _time(at)
        with self._lock:
            state = self._holding(run, at)
            return state.activity.so_far(run.mark, at) if state else run.conditions

    def progress(self, run: Run, *, at: float) -> None:
        """Note that real output has arrived: text, reasoning or a piece of a tool call. A ping is none."""
        at = _time(at)
        with self._lock:
            if state := self._holding(run, at):
                running = state.runs[run.number]
                state.streams = True
                if state.waiting.pop(run.number, None):
                    state.end_silence(run.number, at)
                running.pulse = running.pulse.beat(at - running.started_at)
                running.most_in_flight = max(running.most_in_flight, state.activity.in_flight)
                state.note_sign(run.number, at)

    def due(self, run: Run, deadline: Deadline) -> float:
        """The time at which a stream is overdue, as things stand. Ask again before you give up on it.

        It moves with the run's own progress, and until its first output with that of the runs ahead of it.
        """
        if not isinstance(deadline, Deadline):
            raise InvalidInput("deadline", "must be what `deadline` returned")
        with self._lock:
            state = self._holding(run, 0.0)
            if state is None:  # it has finished or been forgotten, so nothing says that it is silent
                return run.mark.started_at + (deadline.max_timeout_seconds or deadline.timeout_seconds)
            running, queued = state.runs[run.number], state.silent_since(run.number) - run.mark.started_at
            slowdown = max(running.most_in_flight / (1 + (run.conditions.in_flight or 0)), 1.0)
            return running.started_at + running.pulse.due(deadline, queued, slowdown)[0]

    def finish(self, run: Run, *, at: float, timed_out: bool = False) -> Conditions:
        """Note that a task has ended, in any way, and give its conditions as they turned out.

        One that `timed_out` is no sign of life, so the runs behind it get no more time.
        A run that was finished before, or forgotten, changes nothing and gives the conditions of its start.
        """
        at = _time(at)
        with self._lock:
            state = self._holding(run, at)
            if state is None:
                return run.conditions
            running = state.runs[run.number]
            if (waited := running.pulse.first_seconds) is None and timed_out:
                state.end_silence(run.number, at)
                waited = at - running.started_at
            queued = round(max((waited or 0) - running.longest_silence, 0), 6)
            state.drop(run.number)
            if not timed_out:
                state.note_sign(run.number, at)
            conditions = state.activity.finish(run.mark, at)
            return replace(conditions, queued_seconds=queued) if queued else conditions

    def _holding(self, run: Run, at: float) -> _Worker | None:
        if not isinstance(run, Run):
            raise InvalidInput("run", "must be what Traffic.start returned")
        state = self._current(run.worker, at)
        return state if run.number in state.runs else None

    def _current(self, worker: str, at: float) -> _Worker:
        """The worker's state, less the runs that are too old to be still running."""
        state = self._workers.get(worker) or _Worker()
        for number, ended_at in self._too_old(state, at):
            state.drop(number)
            state.activity.drop(ended_at)
        return state

    def _too_old(self, state: _Worker, at: float) -> list[tuple[int, float]]:
        """Each such run's number, and when it stopped counting."""
        found = []
        for number, running in state.runs.items():
            if running.started_at + self._lifetime >= at:
                break
            found.append((number, running.started_at + self._lifetime))
        return found


def _time(at: float) -> float:
    return checks.number("at", at, allow_zero=True)
