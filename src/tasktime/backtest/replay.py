"""Ask before each task, then learn it."""

from collections.abc import Iterable

from msgspec import Struct

from tasktime.backtest.scores import COLD_ROWS, Effect, EffectTally, Scores, ScoreTally
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.sample import Sample
from tasktime.domain.settings import Settings
from tasktime.estimation.log_estimator import LogEstimator
from tasktime.estimation.scorecard import Outcome

POINTS_KEPT = 600


class RecordResult(Struct, frozen=True):
    task_type: str
    gpu: Gpu
    model: Model
    scores: Scores


class Result(Struct, frozen=True):
    settings: Settings
    scores: Scores
    effect: Effect
    records: list[RecordResult]
    points: list[tuple[int, Outcome]]
    """An even sample of the tasks, each with its number, for charts."""


def replay(samples: Iterable[Sample], settings: Settings, *, closed_loop: bool = False) -> Result:
    """Score an empty estimator on the samples in order.

    Every finished task is learned, whether or not it met its deadline. In a `closed_loop`, one that outlasts
    its unclamped deadline is reported as a timeout instead, as it would be in production.
    """
    estimator = LogEstimator(settings)
    overall, effect = ScoreTally(), EffectTally()
    records: dict[tuple[str, Gpu, Model], ScoreTally] = {}
    points: list[tuple[int, Outcome]] = []
    stride = 1
    for sample in samples:
        if sample.timed_out:
            estimator.learn(sample)
            continue
        model, done, gpu, duration = sample.model, sample.workload, sample.gpu, sample.duration_seconds
        estimate = estimator.estimate(model, done, gpu=gpu, min_vram=sample.min_vram).seconds
        hindsight, foresight = (
            estimator.deadline(model, job, gpu=gpu, worker=sample.worker, min_vram=sample.min_vram)
            for job in (done, done._completed(None))
        )
        record = records.setdefault((done.task_type, gpu, model), ScoreTally())
        cold = record.rows < COLD_ROWS
        for tally in (record, overall):
            tally.add(duration, estimate, hindsight.unclamped_seconds, cold=cold)
        effect.add(duration, timeout := foresight.timeout_seconds, cold=cold)
        if overall.rows % stride == 0:
            points.append((overall.rows, Outcome(sample.finished_at or 0, duration, estimate, timeout, False)))
            if len(points) > POINTS_KEPT:
                points, stride = points[1::2], stride * 2
        if closed_loop and duration > hindsight.unclamped_seconds:
            estimator.observe_timeout(
                model, done, gpu=gpu, after_seconds=hindsight.unclamped_seconds, worker=sample.worker
            )
        else:
            estimator.learn(sample)
    results = [RecordResult(*key, tally.scores()) for key, tally in records.items()]
    return Result(settings, overall.scores(), effect.effect(), results, points)


def fixed_timeout(samples: Iterable[Sample], seconds: float) -> Effect:
    tally = EffectTally()
    for sample in samples:
        if not sample.timed_out:
            tally.add(sample.duration_seconds, seconds)
    return tally.effect()
