"""Limits on silence in a closed loop, on traces of streams, beside the hindsight timeout."""

import heapq
import math
from collections import defaultdict
from itertools import count
from statistics import geometric_mean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.deadlines import WARM_ROWS
from benchmarks.tables import Target, show, show_targets
from benchmarks.traces import load
from tasktime import Estimator, Settings, Traffic

SETTINGS = Settings(min_silence_seconds=5)
CHECKED_ON = {"stream_llmd_70b", "stream_overload"}
EVERY = 200
"""Of so many rows, one never gives a token, and one stalls after its first."""


class Score(NamedTuple):
    honest: int
    killed: int
    held_before: float
    held_stalled: float
    """Geometric means of how long the warm hung rows were silent, each over its record's hindsight timeout."""


def hindsight_timeouts(samples):
    """For each record, the one shortest limit on any silence that would have kept to the miss rate."""
    silences = defaultdict(list)
    for each in samples:
        silences[each.gpu, each.model].append(
            max(each.outcome.first_token_seconds, each.outcome.longest_gap_seconds or 0)
        )
    spared = {key: sorted(all)[-1 - int(SETTINGS.target_miss_rate * len(all))] for key, all in silences.items()}
    return {key: max(seconds, SETTINGS.min_silence_seconds) for key, seconds in spared.items()}


class Play:
    """Each row is a generator that yields the times at which it next needs attention."""

    def __init__(self, samples):
        self.estimator, self.traffic = Estimator(SETTINGS), Traffic(forget_after_seconds=1e10)
        self.hindsight, self.ended, self.killed = hindsight_timeouts(samples), defaultdict(int), []
        self.held = {"first_token": [], "stall": []}
        turns, fates = count(), {EVERY // 2: "first_token", 0: "stall"}
        rows = [
            (each.started_at, next(turns), self.row(each, fates.get(n % EVERY))) for n, each in enumerate(samples, 1)
        ]
        while rows:
            row = heapq.heappop(rows)[2]
            if (at := next(row, None)) is not None:
                heapq.heappush(rows, (at, next(turns), row))

    def row(self, sample, hangs):
        began, key, outcome = sample.started_at, (sample.gpu, sample.model), sample.outcome
        job, where = replace(sample.workload, completion_tokens=None), {"gpu": sample.gpu, "worker": sample.worker}
        run, warm = self.traffic.start(sample.worker, sample.model, job, at=began), self.ended[key] >= WARM_ROWS
        deadline = self.estimator.deadline(sample.model, job, conditions=run.conditions, **where)
        first_at, now = math.inf if hangs == "first_token" else began + outcome.first_token_seconds, began
        while now < (next_at := min(first_at, self.traffic.due(run, deadline))):
            yield (now := next_at)
        silent_from, first_token, passed = began, None, "first_token"
        if now >= first_at:
            self.traffic.progress(run, at=now)
            silent_from, first_token = now, outcome.first_token_seconds
            stalls = hangs or (outcome.longest_gap_seconds or 0) > deadline.stall_timeout_seconds
            passed = "stall" if stalls else None
            yield (now := self.traffic.due(run, deadline) if stalls else began + sample.duration_seconds)
        where |= {
            "conditions": self.traffic.finish(run, at=now, timed_out=bool(passed)),
            "first_token_seconds": first_token,
        }
        self.ended[key] += 1
        if not passed:
            gap = outcome.longest_gap_seconds
            self.estimator.observe(
                sample.model,
                sample.workload,
                duration_seconds=sample.duration_seconds,
                longest_gap_seconds=gap,
                **where,
            )
            return
        self.estimator.observe_timeout(sample.model, job, after_seconds=now - began, limit_passed=passed, **where)
        if not hangs:
            self.killed.append((sample, passed, now - silent_from))
        elif warm:
            self.held[hangs].append((now - silent_from) / self.hindsight[key])


def score_of(path):
    samples = sorted((each for each in load(path) if not each.timed_out), key=lambda each: each.started_at)
    play = Play(samples)
    held = [geometric_mean(ratios) if ratios else None for ratios in play.held.values()]
    return Score(len(samples) - len(samples) // (EVERY // 2), len(play.killed), *held)


def targets(scores):
    killed = [100 * each.killed / each.honest for each in scores]
    return [
        Target("honest streams killed, %", 100 * sum(s.killed for s in scores) / sum(s.honest for s in scores), 0.1),
        Target("the same, on the worst trace", max(killed), 0.5),
        Target(
            "held, hung before its first token", geometric_mean(s.held_before for s in scores if s.held_before), 1.2
        ),
        Target("held, stalled", geometric_mean(s.held_stalled for s in scores if s.held_stalled), 1.05),
    ]


def run(folder):
    scores = {path.stem: score_of(path) for path in sorted(folder.glob("stream_*.csv"))}
    rows = [[name + " (checked on)" * (name in CHECKED_ON), *score] for name, score in scores.items()]
    show(["Trace", "Honest streams", "Killed", "Held, before the first token", "Held, stalled"], rows)
    return show_targets(targets(scores.values()))
