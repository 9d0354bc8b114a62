"""Synthetic traffic, and a fair way to time rivals on a noisy machine."""

import math
import random
import time

from tasktime import Gpu, LlmWorkload, Model


def traffic(count, records):
    """Tasks that visit a square grid of GPUs and models in turn: (model, workload, gpu, seconds)."""
    rng, side = random.Random(1), math.ceil(math.sqrt(records))
    keys = [(Model(f"model-{n // side}"), Gpu(f"gpu-{n % side}", 8 * (1 + n % side % 10))) for n in range(records)]
    for number in range(count):
        size, tokens = rng.randint(100, 4000), rng.randint(20, 500)
        job = LlmWorkload(text_input_bytes=size, completion_tokens=tokens, max_new_tokens=512)
        model, gpu = keys[number % records]
        yield model, job, gpu, (5 + 0.001 * size + 0.08 * tokens) * math.exp(rng.gauss(0, 0.05))


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def best_of(rounds, *measurements, best=min):
    """Rivals take turns and each keeps its best round, since noise only ever slows a run."""
    return [best(column) for column in zip(*([each() for each in measurements] for _ in range(rounds)), strict=True)]
