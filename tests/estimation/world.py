"""A simulated fleet in a closed loop: a task that outlasts its deadline yields only a timeout."""

import functools
import heapq
import math
import os
import random

from tasktime import Estimator, Gpu, LlmWorkload, Model, Settings, Traffic
from tasktime.domain.workload import with_output

SEEDS = int(os.environ.get("SCENARIO_SEEDS", "0"))
GPU = Gpu("RTX 4090", 24)
MODEL = Model("qwen/qwen3-8b")
UNCLAMPED = {"target_miss_rate": 0.01, "min_timeout_seconds": 0, "max_timeout_seconds": 1e12}
TRUTH = {
    "constant_seconds": 5,
    "seconds_per_input_token": 0.004,
    "seconds_per_output_token": 0.08,
    "model_switch_seconds": 60,
    "seconds_per_image": 2,
    "seconds_per_megapixel": 1.5,
}


def llm(size=2000, tokens=250, **more):
    return LlmWorkload(text_input_bytes=size, completion_tokens=tokens, **more)


def true_seconds(job):
    images = 2 * job.image_count + 1.5 * job.image_pixels / 1e6
    return 5 + 0.001 * job.text_input_bytes + 0.08 * job.completion_tokens + 60 * bool(job.model_switched) + images


def within(value, wanted, share):
    return abs(value / wanted - 1) <= share


def on_most_seeds(scenario, seeds=10):
    """Run a scenario with a `world` of each seed. It must pass on 9 of 10."""
    seeds = SEEDS or seeds

    @functools.wraps(scenario)
    def test(**parameters):
        failures = []
        for seed in range(seeds):
            try:
                scenario(**parameters | {"world": World(seed)})
            except AssertionError as failure:
                failures.append(f"seed {seed}: {failure}")
        assert len(failures) <= seeds // 10, f"{len(failures)} of {seeds} failed\n" + "\n".join(failures)

    return test


def on_two_seeds(scenario):
    """For a scenario of thousands of tasks. SCENARIO_SEEDS=10 runs it like the others."""
    return on_most_seeds(scenario, seeds=2)


class World:
    def __init__(self, seed, **settings):
        self.seed, self.random = seed, random.Random(seed)
        self.estimator = Estimator(Settings(**UNCLAMPED | settings))

    def job(self, **more):
        return llm(self.random.randint(100, 4000), self.random.randint(20, 500), **more)

    def noisy(self, seconds):
        return seconds * math.exp(self.random.gauss(0, 0.05))

    def completed(self, job, seconds, gpu=GPU, model=MODEL, **more):
        return self.estimator.observe(model, job, gpu=gpu, duration_seconds=seconds, **more)

    def run(self, job=None, *, slowdown=1.0, seconds=None, gpu=GPU, model=MODEL, live=False, **more):
        """Run one task against its deadline, and say whether it finished. A `live` caller knows no output length."""
        job = job or self.job()
        seconds = seconds or self.noisy(true_seconds(job)) * slowdown
        asked = with_output(job, None) if live else job
        limit = self.estimator.deadline(model, asked, gpu=gpu, **more).unclamped_seconds
        if seconds > limit:
            self.estimator.observe_timeout(model, asked, gpu=gpu, after_seconds=limit, **more)
            return False
        return self.completed(job, seconds, gpu, model, **more)

    def crew(self, size, rounds):
        names = [f"w{number}" for number in range(size)]
        for name in names * rounds:
            self.run(worker=name)
        return names

    def estimate(self, job=None, gpu=GPU, **more):
        return self.estimator.estimate(MODEL, job or llm(), gpu=gpu, **more).seconds

    def deadline(self, job=None, gpu=GPU, **more):
        return self.estimator.deadline(MODEL, job or llm(), gpu=gpu, **more).unclamped_seconds

    def flagged(self):
        return {w.name: w.verdict for w in self.estimator.workers() if w.verdict != "normal"}


class BatchingServer:
    """A worker on which every task runs (1 + 0.35 × the others in flight) times as slowly as it does alone."""

    def __init__(self, world, name="box", *, slowdown=1.0, moving_deadlines=False):
        self.world, self.name, self.slowdown, self.moving_deadlines = world, name, slowdown, moving_deadlines
        self.traffic, self.now, self.finished = Traffic(forget_after_seconds=1e9), 0.0, []
        self._done = 0.0  # how many seconds' worth of work a task would have done by now, had it always been running
        self._ends, self._deadlines, self._running = [], [], {}

    def start(self, count=1):
        for _ in range(count):
            job = self.world.job()
            run = self.traffic.start(self.name, MODEL, job, at=self.now)
            self._running[run.number] = run, job, self.now
            heapq.heappush(self._ends, (self._done + self.world.noisy(true_seconds(job)) * self.slowdown, run.number))
            limit = self.world.deadline(job, worker=self.name, conditions=run.conditions)
            heapq.heappush(self._deadlines, (self.now + limit, run.number))

    def run(self, *bursts):
        """Start each burst at once, a second after the one before has ended."""
        for count in bursts:
            self.start(count)
            while self._running:
                self.step()
            self.now += 1

    def step(self):
        """Go on until a task ends."""
        count = len(self._running)
        while len(self._running) == count:
            pace = 1 + 0.35 * (count - 1)
            ends_at, due_at = self.now + (self._ends[0][0] - self._done) * pace, self._deadlines[0][0]
            at = max(min(ends_at, due_at), self.now)
            self._done, self.now = self._done + (at - self.now) / pace, at
            number = heapq.heappop(self._ends if ends_at <= due_at else self._deadlines)[1]
            if number in self._running:
                self._end(number, finished=ends_at <= due_at)

    def _end(self, number, finished):
        run, job, started_at = self._running[number]
        seconds = self.now - started_at
        if self.moving_deadlines and not finished:
            limit = self.world.deadline(job, worker=self.name, conditions=self.traffic.so_far(run, at=self.now))
            if limit > seconds * 1.001:
                heapq.heappush(self._deadlines, (started_at + limit, number))
                return
        del self._running[number]
        where = {"worker": self.name, "conditions": self.traffic.finish(run, at=self.now)}
        if finished:
            self.world.completed(job, seconds, **where)
        else:
            self.world.estimator.observe_timeout(MODEL, job, gpu=GPU, after_seconds=seconds, **where)
        self.finished.append(finished)
