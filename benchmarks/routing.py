"""Routing requests over three simulated batching servers, beside the rules of three of LiteLLM's strategies."""

import csv
import random
from collections import deque
from statistics import fmean, geometric_mean, quantiles

from benchmarks.tables import Target, show, show_targets
from tasktime import Candidate, Estimator, Gpu, LlmWorkload, Model, Traffic

SECONDS_A_TOKEN = {"fast": 0.004, "middling": 0.008, "slow": 0.016}
CROWDING = 0.35
"""Each other request makes all take this much longer, so a server never makes more than 1 / 0.35 of its lone rate."""
CAPACITY = sum(1 / (CROWDING * seconds) for seconds in SECONDS_A_TOKEN.values())
MODEL, SEEDS = Model("m"), 3


class Shuffle:
    """`simple-shuffle`, and the base of the others. `running` holds each server's requests."""

    def __init__(self, running, rng):
        self.running, self.rng = running, rng

    def choose(self, request, now):
        return self.rng.choice(list(self.running))

    def finished(self, request, server, seconds, now):
        pass

    def _least(self, cost):
        return min(self.running, key=lambda server: (cost(server), self.rng.random()))


class LeastBusy(Shuffle):
    def choose(self, request, now):
        return self._least(lambda server: len(self.running[server]))


class LowestLatency(Shuffle):
    """`latency-based-routing`: the least mean time a token over a server's last ten requests; 0 before its first."""

    def __init__(self, running, rng):
        super().__init__(running, rng)
        self.recent = {server: deque(maxlen=10) for server in running}

    def choose(self, request, now):
        return self._least(lambda server: fmean(self.recent[server] or [0]))

    def finished(self, request, server, seconds, now):
        self.recent[server].append(seconds / request.tokens)


class TrueSpeeds(Shuffle):
    """What `rank` would do if it had nothing to learn."""

    def choose(self, request, now):
        return self._least(lambda server: SECONDS_A_TOKEN[server] * (1 + CROWDING * len(self.running[server])))


class Tasktime(Shuffle):
    """It starts knowing nothing, and is never told a request's output length beforehand."""

    def __init__(self, running, rng):
        super().__init__(running, rng)
        self.estimator, self.traffic, self.runs = Estimator(), Traffic(), {}

    def choose(self, request, now):
        job = LlmWorkload(input_tokens=request.prompt, max_new_tokens=4096)
        servers = self.rng.sample(list(self.running), len(self.running))
        candidates = [Candidate(name, Gpu(name, 80), self.traffic.preview(name, MODEL, at=now)) for name in servers]
        server = self.estimator.rank(MODEL, job, candidates)[0].worker
        self.runs[request] = self.traffic.start(server, MODEL, job, at=now)
        return server

    def finished(self, request, server, seconds, now):
        done = LlmWorkload(input_tokens=request.prompt, completion_tokens=request.tokens, max_new_tokens=4096)
        conditions = self.traffic.finish(self.runs.pop(request), at=now)
        how = {"gpu": Gpu(server, 80), "worker": server, "conditions": conditions}
        self.estimator.observe(MODEL, done, duration_seconds=seconds, **how)


RIVALS = {"simple-shuffle": Shuffle, "least-busy": LeastBusy, "latency-based-routing": LowestLatency}
ROUTERS = {"tasktime": Tasktime, "true speeds": TrueSpeeds, **RIVALS}


class Request:
    def __init__(self, prompt, tokens, at):
        self.prompt, self.tokens, self.at, self.tokens_left = prompt, tokens, at, tokens


def simulate(strategy, sizes, load, burst, seed):
    """Each request's time to finish. Bursts arrive as a Poisson process."""
    rng, now, arrivals = random.Random(seed), 0.0, deque()
    bursts_a_second = load * CAPACITY / fmean(tokens for _, tokens in sizes) / burst
    for number, size in enumerate(sizes):
        now += 0 if number % burst else rng.expovariate(bursts_a_second)
        arrivals.append(Request(*size, now))
    running, times, now = {server: [] for server in SECONDS_A_TOKEN}, [], 0.0
    router = strategy(running, rng)
    while arrivals or any(running.values()):
        pace = {name: SECONDS_A_TOKEN[name] * (1 + CROWDING * (len(held) - 1)) for name, held in running.items()}
        ends = [min(r.tokens_left for r in held) * pace[name] for name, held in running.items() if held]
        step = min([*ends, arrivals[0].at - now if arrivals else float("inf")])
        now += step
        for name, held in running.items():
            for request in list(held):
                request.tokens_left -= step / pace[name]
                if request.tokens_left < 1e-6:
                    held.remove(request)
                    times.append(now - request.at)
                    router.finished(request, name, times[-1], now)
        while arrivals and arrivals[0].at <= now + 1e-9:
            running[router.choose(arrivals[0], now)].append(arrivals.popleft())
    return times


def run(folder):
    with (folder / "load_poisson.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["status"] == "success"]
    sizes = [(int(row["input_tokens"]), max(int(row["completion_tokens"]), 1)) for row in rows]
    table, ratios = [], {"tasktime": [], "true speeds": []}
    for load, burst in [(load, burst) for burst in (1, 30) for load in (0.2, 0.5, 0.8)]:
        scores = {}
        for name, strategy in ROUTERS.items():
            times = [seconds for seed in range(SEEDS) for seconds in simulate(strategy, sizes, load, burst, seed)]
            scores[name] = fmean(times), quantiles(times, n=100)[-1]
        best = [min(scores[name][which] for name in RIVALS) for which in (0, 1)]
        for name, found in ratios.items():
            found.append([ours / theirs for ours, theirs in zip(scores[name], best, strict=True)])
        table.append([f"{load:.0%}", burst, *(f"{mean:.3g} / {p99:.3g}" for mean, p99 in scores.values())])
    show(["Load", "Burst", *ROUTERS], table)
    ours, ideal = ([geometric_mean(column) for column in zip(*found, strict=True)] for found in ratios.values())
    return show_targets(
        [
            Target("mean time to finish / the best rival's", ours[0], 0.88),
            Target("99th percentile / the best rival's", ours[1], 0.65),
            Target("the mean, given the true speeds", ideal[0]),
            Target("the 99th percentile, given the true speeds", ideal[1]),
        ]
    )
