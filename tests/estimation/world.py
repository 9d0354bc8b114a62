"""A simulated fleet in a closed loop: a task that outlasts its deadline yields only a timeout."""

import math
import random

from tasktime import Estimator, Gpu, LlmWorkload, Model, Settings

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


class World:
    def __init__(self, seed, **settings):
        self.random = random.Random(seed)
        self.estimator = Estimator(Settings(**UNCLAMPED | settings))

    def job(self, **more):
        return llm(self.random.randint(100, 4000), self.random.randint(20, 500), **more)

    def noisy(self, seconds):
        return seconds * math.exp(self.random.gauss(0, 0.05))

    def completed(self, job, seconds, gpu=GPU, model=MODEL, worker=None):
        return self.estimator.observe(model, job, gpu=gpu, duration_seconds=seconds, worker=worker)

    def run(self, job=None, *, slowdown=1.0, seconds=None, gpu=GPU, model=MODEL, worker=None):
        """Run one task against its deadline, and say whether it finished."""
        job = job or self.job()
        seconds = seconds or self.noisy(true_seconds(job)) * slowdown
        limit = self.estimator.deadline(model, job, gpu=gpu, worker=worker).unclamped_seconds
        if seconds > limit:
            self.estimator.observe_timeout(model, job, gpu=gpu, after_seconds=limit, worker=worker)
            return False
        return self.completed(job, seconds, gpu, model, worker)

    def estimate(self, job=None, gpu=GPU):
        return self.estimator.estimate(MODEL, job or llm(), gpu=gpu).seconds

    def deadline(self, job=None):
        return self.estimator.deadline(MODEL, job or llm(), gpu=GPU).unclamped_seconds

    def flagged(self):
        return {w.name: w.verdict for w in self.estimator.workers() if w.verdict != "normal"}
