"""Simulated continuous-batching servers under bursts and ramps, told of in full or by the count in flight alone."""

import math
import random
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.accuracy import ours
from benchmarks.tables import show
from tasktime import Conditions, Gpu, LlmWorkload, Model
from tasktime.backtesting.timeline import End, timeline
from tasktime.domain.sample import Sample

PROMPT_TOKENS_A_STEP = 8192


class Request(NamedTuple):
    at: float
    input_tokens: int
    output_tokens: int


def served(requests, slots, seconds_per_slot=0.00025, cache_tokens=math.inf):
    """Each step admits waiting requests while they fit, reads their prompts, and gives every running one a token."""
    draw, coming, waiting, running, now = random.Random(0), deque(requests), deque(), [], 0.0
    while coming or waiting or running:
        if not (waiting or running):
            now = max(now, coming[0].at)
        while coming and coming[0].at <= now:
            waiting.append(coming.popleft())
        read = 0
        while waiting and len(running) < slots and read < PROMPT_TOKENS_A_STEP:
            held = sum(request.input_tokens + request.output_tokens for request, _ in running)
            if running and held + waiting[0].input_tokens >= cache_tokens:
                break
            read += waiting[0].input_tokens
            running.append((waiting.popleft(), 0))
        stall = 1.5 if draw.random() < 0.002 else 0
        now += (0.012 + 0.00008 * read + seconds_per_slot * len(running)) * draw.lognormvariate(stall, 0.05)
        running = [(request, tokens + 1) for request, tokens in running]
        for request, tokens in running:
            if tokens == request.output_tokens:
                yield Sample(
                    model=Model("simulated"),
                    workload=LlmWorkload(input_tokens=request.input_tokens, completion_tokens=tokens),
                    gpu=Gpu("simulated", 80),
                    worker="server",
                    started_at=request.at,
                    duration_seconds=now - request.at + draw.expovariate(100),
                )
        running = [(request, tokens) for request, tokens in running if tokens < request.output_tokens]


def varied(draw):
    return int(draw.lognormvariate(6.2, 0.9)) + 1, min(int(draw.lognormvariate(4.8, 0.9)) + 1, 1024)


def bursts(counts_and_sizes):
    """Requests of one length that come 2 ms apart, with time for each burst to drain."""
    at = 0.0
    for count, sizes in counts_and_sizes:
        yield from (Request(at + number * 0.002, *sizes) for number in range(count))
        at += 40 + count * 0.7


def arrivals(phases, sizes):
    """Each phase is a count of requests, their Poisson rate, and the pause after them."""
    draw, at = random.Random(1), 0.0
    for count, rate, pause in phases:
        for _ in range(count):
            at += draw.expovariate(rate)
            yield Request(at, *sizes(draw))
        at += pause


def traces():
    draw, counts = random.Random(2), [2**power for power in range(9)]
    shapes = [(128, 128), (2048, 128), (128, 1024), (2048, 1024)]
    ramp = [(round(50 * rate), rate, 0) for rate in (0.5, 1, 2, 3, 4, 5, 6, 8, 10, 14)]
    spells = [(draw.randint(5, 40), rate, pause) for _ in range(55) for rate, pause in ((0.1, 0), (20, 60))]
    return {
        "fixed-length bursts, growing": served(bursts((n, (1024, 128)) for n in counts for _ in range(3)), 64),
        "fixed-length bursts, any order": served(bursts((n, (1024, 128)) for n in draw.choices(counts[:8], k=60)), 64),
        "bursts of four shapes": served(
            bursts((n, shape) for shape in shapes for n in (1, 1, 1, 4, 4, 16, 16, 64, 64, 256)),
            128,
            cache_tokens=150e3,
        ),
        "a ramp into overload": served(arrivals(ramp, varied), 32),
        "the same with one length": served(arrivals(ramp, lambda _: (512, 150)), 32),
        "stages that double the rate": served(
            arrivals([(300, n, 100) for n in counts[:7]], varied), 256, cache_tokens=6e4
        ),
        "bursts between quiet spells, 4 slots": served(arrivals(spells, varied), 4, seconds_per_slot=0.004),
    }


def count_alone(samples):
    """As a caller reports them who states `in_flight` and nothing more."""
    ended = (event.sample for event in timeline(samples) if isinstance(event, End))
    return [replace(sample, conditions=Conditions(in_flight=sample.conditions.in_flight)) for sample in ended]


def run():
    rows = []
    for name, made in traces().items():
        samples = list(made)
        scores, closed, stated = ours(samples), ours(samples, closed_loop=True), ours(count_alone(samples))
        misses = [each["miss_percent"] for each in (scores, closed, stated, ours(samples, "relay"))]
        rows.append([name, scores["warm_rows"], scores["warm_error"], scores["slack"], *misses])
    show(["Traffic", "Warm rows", "Error", "Slack", "Misses, %", "Closed loop", "Count alone", "Relay's"], rows)
    return []
