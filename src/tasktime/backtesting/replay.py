"""Ask about each task when it starts, and learn it when it ends."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from tasktime.backtesting.scores import COLD_ROWS, Effect, EffectTally, Scores, ScoreTally
from tasktime.backtesting.thinning import Thinning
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

RecordKey = tuple[str, Gpu, Model]


class RecordScores(Struct, frozen=True):
    task_type: str
    gpu: Gpu
    model: Model
    scores: Scores


class Replay(Struct, frozen=True):
    settings: Settings
    scores: Scores
    effect: Effect
    records: list[RecordScores]
    points: list[tuple[int, Point]]
    """Every miss and an even sample of the other tasks, each with its number, for charts."""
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
    hindsight: Deadline
    """Like `estimate`, for its real output length and the conditions that its row states."""
    foresight: Deadline
    """For only what a live service is sure to know beforehand."""


def answers(samples: Iterable[Sample], settings: Settings, *, closed_loop: bool = False) -> Iterator[Answer]:
    """What an engine that starts empty says of each task that finished, in the order of their starts.

    Every such task is learned, whether or not it met its deadline. In a `closed_loop`, one that outlasts its
    unclamped deadline is reported as a timeout instead, as it would be in production.
    """
    engine, finished = Engine(settings), Counter[RecordKey]()
    for event in timeline(samples):
        sample = event.sample
        if isinstance(event, End):
            engine.learn(sample)
            finished[key_of(sample)] += not event.start.sample.timed_out
        elif not sample.timed_out:
            asked = Question(
                sample.model, sample.workload, sample.gpu, sample.min_vram, sample.worker, event.conditions
            )
            hindsight = engine.deadline(asked)
            foresight = engine.deadline(
                replace(asked, workload=with_output(asked.workload, None), conditions=event.foreseen)
            )
            yield Answer(
                sample,
                event.conditions,
                finished[key_of(sample)] < COLD_ROWS,
                engine.estimate(asked),
                hindsight,
                foresight,
            )
            if closed_loop and sample.duration_seconds > hindsight.unclamped_seconds:
                event.killed_after = hindsight.unclamped_seconds
                if isinstance(job := sample.workload, LlmWorkload):  # as if its real output were its budget
                    event.sample = replace(sample, workload=replace(job, max_new_tokens=job.completion_tokens))


def replay(samples: Iterable[Sample], settings: Settings, *, closed_loop: bool = False) -> Replay:
    """Score the `answers`."""
    overall, effect, seen = ScoreTally(), EffectTally(), Counter[str]()
    records: dict[RecordKey, ScoreTally] = {}
    points = Thinning()
    for answer in answers(_counted(samples, seen), settings, closed_loop=closed_loop):
        sample, estimate, timeout = answer.sample, answer.estimate, answer.foresight.timeout_seconds
        duration = sample.duration_seconds
        within = estimate.low_seconds <= duration <= estimate.high_seconds
        for tally in (records.setdefault(key_of(sample), ScoreTally()), overall):
            tally.add(duration, estimate.seconds, answer.hindsight.unclamped_seconds, cold=answer.cold, within=within)
        effect.add(duration, timeout, cold=answer.cold)
        loaded = is_known_load(sample, answer.conditions)
        at, in_flight = sample.finished_at or 0, answer.conditions.in_flight
        points.add(overall.rows, Point(at, duration, estimate.seconds, timeout, False, loaded, in_flight))
    results = [RecordScores(*key, tally.scores()) for key, tally in records.items()]
    return Replay(
        settings, overall.scores(), effect.effect(), results, points.kept(), seen["timeouts"], seen["times"] > 0
    )


def key_of(sample: Sample) -> RecordKey:
    return sample.workload.task_type, sample.gpu, sample.model


def _counted(samples: Iterable[Sample], seen: Counter[str]) -> Iterator[Sample]:
    for sample in samples:
        seen["timeouts"] += sample.timed_out
        seen["times"] += sample.finished_at is not None
        yield sample


def fixed_timeout(samples: Iterable[Sample], seconds: float) -> Effect:
    tally = EffectTally()
    for sample in samples:
        if not sample.timed_out:
            tally.add(sample.duration_seconds, seconds)
    return tally.effect()
