"""Ask before each task, then learn it."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from tasktime.backtesting.scores import COLD_ROWS, Effect, EffectTally, Scores, ScoreTally
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import with_output
from tasktime.estimation.engine import Engine
from tasktime.estimation.scorecard import Point
from tasktime.settings import Settings

POINTS_KEPT = 600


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
    """An even sample of the tasks, each with its number, for charts."""


def replay(samples: Iterable[Sample], settings: Settings, *, closed_loop: bool = False) -> Replay:
    """Score an empty estimator on the samples in order.

    Every finished task is learned, whether or not it met its deadline. In a `closed_loop`, one that outlasts
    its unclamped deadline is reported as a timeout instead, as it would be in production.
    """
    engine = Engine(settings)
    overall, effect = ScoreTally(), EffectTally()
    records: dict[tuple[str, Gpu, Model], ScoreTally] = {}
    points: list[tuple[int, Point]] = []
    stride = 1
    for sample in samples:
        if sample.timed_out:
            engine.learn(sample)
            continue
        model, done, gpu, duration = sample.model, sample.workload, sample.gpu, sample.duration_seconds
        asked = Question(model, done, gpu, sample.min_vram, sample.worker, sample.conditions)
        estimate = engine.estimate(replace(asked, worker=None)).seconds
        hindsight = engine.deadline(asked)
        foresight = engine.deadline(replace(asked, workload=with_output(done, None)))
        record = records.setdefault((done.task_type, gpu, model), ScoreTally())
        cold = record.rows < COLD_ROWS
        for tally in (record, overall):
            tally.add(duration, estimate, hindsight.unclamped_seconds, cold=cold)
        effect.add(duration, timeout := foresight.timeout_seconds, cold=cold)
        if overall.rows % stride == 0:
            points.append((overall.rows, Point(sample.finished_at or 0, duration, estimate, timeout, False)))
            if len(points) > POINTS_KEPT:
                points, stride = points[1::2], stride * 2
        if closed_loop and duration > hindsight.unclamped_seconds:
            sample = replace(sample, timed_out=True, duration_seconds=hindsight.unclamped_seconds)
        engine.learn(sample)
    results = [RecordScores(*key, tally.scores()) for key, tally in records.items()]
    return Replay(settings, overall.scores(), effect.effect(), results, points)


def fixed_timeout(samples: Iterable[Sample], seconds: float) -> Effect:
    tally = EffectTally()
    for sample in samples:
        if not sample.timed_out:
            tally.add(sample.duration_seconds, seconds)
    return tally.effect()
