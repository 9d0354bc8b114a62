"""Ask about each task when it starts, and learn it when it ends.

A replay as a *live* caller judges deadlines: it knows only what is known at a task's start. A replay in *hindsight*
judges the fit: it is told each task's real output length, and all that its row states.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from tasktime.backtesting.scores import COLD_ROWS, Effect, EffectTally, Scores, ScoreTally
from tasktime.backtesting.timeline import End, timeline
from tasktime.domain.answers import Deadline, Estimate
from tasktime.domain.conditions import Conditions
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload, with_output
from tasktime.estimation.engine import Engine
from tasktime.estimation.scorecard import Point, is_known_load
from tasktime.settings import Settings

POINTS_KEPT = 600

RecordKey = tuple[str, Gpu, Model]
Numbered = tuple[int, Point]


class RecordScores(Struct, frozen=True):
    task_type: str
    gpu: Gpu
    model: Model
    scores: Scores
    """In hindsight."""
    at_start: Scores


class Replay(Struct, frozen=True):
    settings: Settings
    scores: Scores
    """In hindsight. All else is a live caller's."""
    at_start: Scores
    effect: Effect
    records: list[RecordScores]
    points: list[Numbered]
    """Every miss and an even sample of the other tasks, for charts."""
    logged_timeouts: int
    """The rows that the trace itself records as timeouts. Nobody knows how long they needed, so none is scored."""
    has_times: bool
    """Whether any row says when it ran. Without that, overlap cannot be seen, and the scores may flatter."""


class Answer(Struct, frozen=True):
    """What a task was told at its start."""

    sample: Sample
    conditions: Conditions
    cold: bool
    estimate: Estimate
    deadline: Deadline


def answers(samples: Iterable[Sample], settings: Settings, *, live: bool, closed_loop: bool) -> Iterator[Answer]:
    """What an engine that starts empty says of each task that finished, in the order of their starts.

    In a `closed_loop`, a task that outlasts its deadline is reported as a timeout, as it would be in production.
    Otherwise it is learned like any other. In hindsight, deadlines have no least or longest.
    """
    engine, finished = Engine(settings), Counter[RecordKey]()
    for event in timeline(samples):
        sample = event.sample
        if isinstance(event, End):
            engine.learn(sample)
            finished[key_of(sample)] += bool(event.start.killed_after) or not sample.timed_out
        elif not sample.timed_out:
            job, conditions = sample.workload, event.conditions
            if live:
                job, conditions = with_output(job, None), event.foreseen
            asked = Question(sample.model, job, sample.gpu, sample.min_vram, sample.worker, conditions)
            deadline, cold = engine.deadline(asked), finished[key_of(sample)] < COLD_ROWS
            yield Answer(sample, event.conditions, cold, engine.estimate(asked), deadline)
            limit = deadline.timeout_seconds if live else deadline.unclamped_seconds
            if closed_loop and sample.duration_seconds > limit:
                if isinstance(job, LlmWorkload) and not live:  # its deadline was set for its real output
                    job = replace(job, max_new_tokens=job.completion_tokens)
                event.killed_after = limit
                event.sample = replace(sample, workload=job, timed_out=True)


def live_answers(samples: Iterable[Sample], settings: Settings) -> Iterator[Answer]:
    """`relay` learns nothing from a timeout, and is given the benefit of learning every task."""
    return answers(samples, settings, live=True, closed_loop=settings.policy != "relay")


def hindsight_scores(samples: Iterable[Sample], settings: Settings, *, closed_loop: bool = False) -> "Tallies":
    tallies = Tallies()
    for answer in answers(samples, settings, live=False, closed_loop=closed_loop):
        tallies.add(answer, answer.estimate.seconds, answer.deadline.unclamped_seconds)
    return tallies


def replay(samples: Callable[[], Iterable[Sample]], settings: Settings) -> Replay:
    """Both replays. `samples` gives the trace anew for each."""
    live, effect, seen, points = Tallies(), EffectTally(), Counter[str](), _ChartPoints()
    for answer in live_answers(_counted(samples(), seen), settings):
        sample, typical, timeout = answer.sample, answer.estimate.typical_seconds, answer.deadline.timeout_seconds
        live.add(answer, typical, timeout)
        effect.add(sample.duration_seconds, timeout, cold=answer.cold)
        loaded, in_flight = is_known_load(sample, answer.conditions), answer.conditions.in_flight
        point = Point(sample.finished_at or 0, sample.duration_seconds, typical, timeout, False, loaded, in_flight)
        points.add(live.overall.rows, point)
    fit = hindsight_scores(samples(), settings)
    return Replay(
        settings,
        fit.overall.scores(),
        live.overall.scores(),
        effect.effect(),
        [RecordScores(*key, tally.scores(), live.records[key].scores()) for key, tally in fit.records.items()],
        points.kept(),
        seen["timeouts"],
        seen["times"] > 0,
    )


def effect_of(samples: Iterable[Sample], settings: Settings) -> Effect:
    tally = EffectTally()
    for answer in live_answers(samples, settings):
        tally.add(answer.sample.duration_seconds, answer.deadline.timeout_seconds, cold=answer.cold)
    return tally.effect()


def fixed_timeout(samples: Iterable[Sample], seconds: float) -> Effect:
    tally = EffectTally()
    for sample in samples:
        if not sample.timed_out:
            tally.add(sample.duration_seconds, seconds)
    return tally.effect()


def key_of(sample: Sample) -> RecordKey:
    return sample.workload.task_type, sample.gpu, sample.model


class Tallies:
    """The scores of a replay, in all and for each record."""

    def __init__(self) -> None:
        self.overall = ScoreTally()
        self.records: dict[RecordKey, ScoreTally] = {}

    def add(self, answer: Answer, estimate: float, deadline: float) -> None:
        duration = answer.sample.duration_seconds
        within = answer.estimate.low_seconds <= duration <= answer.estimate.high_seconds
        for tally in (self.records.setdefault(key_of(answer.sample), ScoreTally()), self.overall):
            tally.add(duration, estimate, deadline, cold=answer.cold, within=within)


def _counted(samples: Iterable[Sample], seen: Counter[str]) -> Iterator[Sample]:
    for sample in samples:
        seen["timeouts"] += sample.timed_out
        seen["times"] += sample.finished_at is not None
        yield sample


class _ChartPoints:
    """Keeps every miss. Loads are sampled apart from the other tasks, so that a rare one is kept too."""

    def __init__(self) -> None:
        self._misses: list[Numbered] = []
        self._loads, self._others = _EvenSample(), _EvenSample()

    def add(self, number: int, point: Point) -> None:
        if point.missed:
            self._misses.append((number, point))
        else:
            (self._loads if point.loaded else self._others).add((number, point))

    def kept(self) -> list[Numbered]:
        return sorted([*self._misses, *self._loads.kept, *self._others.kept])


class _EvenSample:
    """Every nth of what it is given, where n doubles each time that too many are kept."""

    def __init__(self) -> None:
        self.kept: list[Numbered] = []
        self._seen, self._stride = 0, 1

    def add(self, point: Numbered) -> None:
        self._seen += 1
        if self._seen % self._stride == 0:
            self.kept.append(point)
            if len(self.kept) > POINTS_KEPT:
                self.kept, self._stride = self.kept[1::2], self._stride * 2
