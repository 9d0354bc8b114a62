"""Deadlines as a live caller gets them, in a closed loop, beside two fixed rules.

It calls only the public interface, so it also scores an earlier release that is put first on PYTHONPATH.
"""

import heapq
import math
from collections import defaultdict, deque
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, geometric_mean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.tables import Target, show, show_targets
from benchmarks.traces import load
from tasktime import Estimator, LlmWorkload, Settings, Traffic

TUNED_ON = (
    "serving/load_poisson serving/load_steps traces/llm_pilot traces/llm_llmperf traces/llm_ollama_loads "
    "streams/stream_agent serving/sd_flux serving/speech_revolab"
).split()
CHECKED_ON = (
    "serving/load_fleet serving/load_prefix streams/stream_llmd_70b streams/stream_llamacpp_cpu serving/video_framepack"
).split()
OTHER_TYPES = {"serving/sd_flux", "serving/video_framepack", "serving/speech_revolab"}
WARM_ROWS = 50
SHORTEST, LONGEST = 1.0, 7200.0
LEVELS = (0.1, 0.5, 0.9)


class Way(NamedTuple):
    """How a trace is played."""

    miss_rate: float = 0.001
    budget: int | None = None
    hangs: bool = False
    """Every hundredth row never ends."""


PLAIN, GENEROUS, HANGS, LOOSE = Way(), Way(budget=16_384), Way(hangs=True), Way(miss_rate=0.01)


class Row(NamedTuple):
    record: tuple
    warm: bool
    seconds: float
    """Infinite where it hung."""
    deadline: float
    quantiles: tuple


class Ours:
    def __init__(self, way):
        self.estimator = Estimator(Settings(target_miss_rate=way.miss_rate, min_timeout_seconds=SHORTEST))
        self._with_quantiles = way == PLAIN

    def ask(self, sample, job, conditions):
        where = {"gpu": sample.gpu, "worker": sample.worker, "conditions": conditions}
        estimate = self._with_quantiles and self.estimator.estimate(sample.model, job, **where)
        quantiles = tuple(map(estimate.quantile, LEVELS)) if hasattr(estimate, "quantile") else ()
        return self.estimator.deadline(sample.model, job, **where).unclamped_seconds, quantiles

    def finished(self, sample, job, conditions):
        if isinstance(job, LlmWorkload):
            job = replace(job, completion_tokens=sample.workload.completion_tokens)
        where = {"gpu": sample.gpu, "worker": sample.worker, "conditions": conditions}
        self.estimator.observe(sample.model, job, duration_seconds=sample.duration_seconds, **where)

    def killed(self, sample, job, conditions, seconds):
        where = {"gpu": sample.gpu, "worker": sample.worker, "conditions": conditions}
        self.estimator.observe_timeout(sample.model, job, after_seconds=seconds, **where)


class TwiceTheLongest:
    """Of the record's last 1,000 finished tasks. Until there are ten, it waits as long as is allowed."""

    def __init__(self, way):
        self._latest = defaultdict(lambda: deque(maxlen=1000))

    def ask(self, sample, job, conditions):
        latest = self._latest[sample.gpu, sample.model]
        return 2 * max(latest) if len(latest) >= 10 else LONGEST, ()

    def finished(self, sample, job, conditions):
        self._latest[sample.gpu, sample.model].append(sample.duration_seconds)

    def killed(self, sample, job, conditions, seconds):
        """It learns nothing from that."""


def play(samples, way, rule):
    """Ask about each row at its start, with no output length. One that outlasts its deadline ends there."""
    traffic, running, ended, rows, now = Traffic(forget_after_seconds=1e10), [], defaultdict(int), [], 0.0

    def end_until(moment):
        while running and running[0][0] <= moment:
            at, _, sample, job, run, conditions, row = heapq.heappop(running)
            conditions = traffic.finish(run, at=at) if run else conditions
            ended[row.record] += 1
            if row.seconds > row.deadline:
                rule.killed(sample, job, conditions, row.deadline)
            else:
                rule.finished(sample, job, conditions)

    finished = sorted((each for each in samples if not each.timed_out), key=lambda each: each.started_at or 0)
    for number, sample in enumerate(finished, 1):
        now = sample.started_at or now
        end_until(now if sample.started_at else math.inf)
        job, conditions, run = sample.workload, sample.conditions, None
        if isinstance(job, LlmWorkload):
            job = replace(job, completion_tokens=None, max_new_tokens=way.budget)
        if sample.started_at:
            stated = {"cached_tokens": conditions.cached_tokens, "model_switched": conditions.model_switched}
            run = traffic.start(sample.worker, sample.model, job, at=now, **stated)
            conditions = run.conditions
        deadline, quantiles = rule.ask(sample, job, conditions)
        seconds = math.inf if way.hangs and number % 100 == 0 else sample.duration_seconds
        record = sample.gpu, sample.model
        row = Row(record, ended[record] >= WARM_ROWS, seconds, min(max(deadline, SHORTEST), LONGEST), quantiles)
        rows.append(row)
        heapq.heappush(running, (now + min(seconds, row.deadline), number, sample, job, run, conditions, row))
    return rows


class Score(NamedTuple):
    held: float
    """The geometric mean of the warm rows' deadlines, each over its record's hindsight timeout."""
    warm: int
    killed: int
    cold: int
    cold_killed: int
    quantile_gap: float | None
    """In points, the worst level's distance from the share of rows that really ended within it."""


def score(rows, miss_rate):
    honest = [row for row in rows if row.seconds < math.inf]
    warm, cold = [row for row in honest if row.warm], [row for row in honest if not row.warm]
    durations = defaultdict(list)
    for row in warm:
        durations[row.record].append(row.seconds)
    hindsight = {record: sorted(all)[-1 - int(miss_rate * len(all))] for record, all in durations.items()}
    shares = [fmean(row.seconds <= row.quantiles[n] for row in warm) for n in range(len(warm[0].quantiles))]
    return Score(
        geometric_mean(row.deadline / hindsight[row.record] for row in warm),
        len(warm),
        sum(row.seconds > row.deadline for row in warm),
        len(cold),
        sum(row.seconds > row.deadline for row in cold),
        100 * max(abs(share - level) for share, level in zip(shares, LEVELS, strict=True)) if shares else None,
    )


def scores_of(path, ways=(PLAIN, GENEROUS, HANGS, LOOSE), rule=Ours):
    samples = load(path)
    ways = ways if isinstance(samples[0].workload, LlmWorkload) else [PLAIN]
    return {way: score(play(samples, way, rule(way)), way.miss_rate) for way in ways}


def held(scores):
    return geometric_mean(each.held for each in scores)


def killed(scores):
    return 100 * sum(each.killed for each in scores) / sum(each.warm for each in scores)


def targets(by_trace):
    """`by_trace` holds what `scores_of` gives, under the names of `TUNED_ON` and `CHECKED_ON`."""
    llms = [scores for trace, scores in by_trace.items() if trace not in OTHER_TYPES]
    plain, generous, hangs, loose = ([scores[way] for scores in llms] for way in (PLAIN, GENEROUS, HANGS, LOOSE))
    others = [scores[PLAIN] for trace, scores in by_trace.items() if trace in OTHER_TYPES]
    gaps = [each.quantile_gap for each in plain if each.quantile_gap is not None]
    return [
        Target("LLM: held", held(plain), 2.0),
        Target("with a generous budget, over that", held(generous) / held(plain), 1.2),
        Target("with hangs, over that", held(hangs) / held(plain), 1.3),
        Target("killed of warm rows, %", killed(plain), 0.2),
        Target("with a generous budget, %", killed(generous), 0.2),
        Target("with hangs, %", killed(hangs), 0.2),
        Target("killed of cold rows, %", 100 * sum(s.cold_killed for s in plain) / sum(s.cold for s in plain), 0.5),
        Target("at a miss rate of 1%: held", held(loose), 1.4),
        Target("at a miss rate of 1%: killed, %", killed(loose), 1.2),
        Target("other types: held", held(others), 0.26),
        Target("other types: killed, %", killed(others), 0.3),
        Target("`quantile`: the worst level's distance, in points", fmean(gaps) if gaps else math.inf, 8),
    ]


def run(folder):
    names = TUNED_ON + CHECKED_ON
    paths = [folder / f"{name}.csv" for name in names]
    with ProcessPoolExecutor() as pool:
        ours = dict(zip(names, pool.map(scores_of, paths), strict=True))
    rows = []
    for name, path in zip(names, paths, strict=True):
        pair = ours[name][PLAIN], scores_of(path, [PLAIN], TwiceTheLongest)[PLAIN]
        rows.append([path.stem, pair[0].warm, *(figure for each in pair for figure in (each.held, killed([each])))])
    show(["Trace", "Warm rows", "Held", "Killed, %", "Twice the longest: held", "Killed, %"], rows)
    parts = [targets({name: ours[name] for name in part}) for part in (TUNED_ON, CHECKED_ON)]
    show(["Score", "Tuned on", "Checked on"], [[a.name, a.value, b.value] for a, b in zip(*parts, strict=True)])
    return show_targets(targets(ours))
