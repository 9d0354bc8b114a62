"""`simulate` against a real llama.cpp with several slots: two rates that it did not learn from, and one too high.

Rates are shares of what the server served when it was kept full, so the run suits any machine. Every forecast is
made before its traffic is sent. A machine's speed wanders, so the rates take turns, and all meet its slow spells.
"""

import asyncio
import json
import os
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np

from benchmarks.tables import Target, show, show_targets
from tasktime import Candidate, Estimator, Gpu, LlmWorkload, Model, Traffic
from tests.support.llamacpp import llama_server

SLOTS, GPU, MODEL = 4, Gpu("CPU", 8), Model("small")
PROMPTS, ANSWERS = (2, 6), (2, 10)
"""In tokens. Jobs are short, so that a few minutes hold hundreds."""
GAUGED, LEARNED, CHECKED, TOO_HIGH = 0.04, {0.85: 0.1, 0.25: 0.12, 0.55: 0.16}, {0.4: 0.25, 0.7: 0.21}, (1.4, 0.06)
"""Each rate, with the share of the time that it gets."""
ROUNDS = 8
SEEDS = 10
"""A 95th percentile of so few requests hangs on a handful, so each forecast is pooled over this many seeds."""


class Server:
    def __init__(self, client, pid):
        self._client, self._pid, self._rng = client, pid, np.random.default_rng(0)
        self.cpu_shares = []
        """For each spell of traffic, the CPU time that the server got over the time that it had work."""

    def job(self):
        prompt, answer = (int(self._rng.integers(low, high + 1)) for low, high in (PROMPTS, ANSWERS))
        return LlmWorkload(input_tokens=prompt, completion_tokens=answer)

    def arrivals(self, per_second, seconds):
        times = np.sort(self._rng.uniform(0, seconds, round(per_second * seconds)))
        return [(at, MODEL, self.job()) for at in times.tolist()]

    async def ask(self, job, on_output=lambda: None):
        prompt = self._rng.integers(100, 10_000, job.input_tokens).tolist()
        body = {"prompt": prompt, "n_predict": job.completion_tokens, "stream": True, "ignore_eos": True}
        # It must say one word over and over, since the server fails an answer whose bytes are no text.
        body |= {"cache_prompt": False, "temperature": 0, "logit_bias": [[" the", 100]]}
        async with self._client.stream("POST", "/completion", json=body) as reply:
            reply.raise_for_status()
            async for line in reply.aiter_lines():
                if line.startswith("data:") and not json.loads(line[5:])["stop"]:
                    on_output()

    async def most_per_second(self, seconds):
        """With every slot taken all the time."""
        began, ends = time.monotonic(), []

        async def caller():
            while time.monotonic() < began + seconds:
                await self.ask(self.job())
                ends.append(time.monotonic())

        await asyncio.gather(*(caller() for _ in range(SLOTS + 1)))
        return len(ends) / (max(ends) - began)

    async def send(self, arrivals, estimator=None):
        """Each arrival's seconds. An `estimator` learns them as from a live caller with a `Traffic`."""
        traffic, began, cpu_before = Traffic(), time.monotonic(), self._cpu_seconds()

        async def one(at, model, job):
            await asyncio.sleep(began + at - time.monotonic())
            started, outputs = time.monotonic(), []
            run = traffic.start("server", model, job, at=started)

            def on_output():
                outputs.append(time.monotonic())
                traffic.progress(run, at=outputs[-1])

            await self.ask(job, on_output)
            met = traffic.finish(run, at=(ended := time.monotonic()))
            if estimator:
                first = outputs[0] - started if outputs else None
                estimator.observe(
                    model, job, gpu=GPU, duration_seconds=ended - started, conditions=met, first_token_seconds=first
                )
            return started, ended

        spans = await asyncio.gather(*(one(*arrival) for arrival in arrivals))
        if cpu_before is not None:
            self.cpu_shares.append((self._cpu_seconds() - cpu_before) / busy_seconds(spans))
        return [ended - started for started, ended in spans]

    def _cpu_seconds(self):
        """`None` where there is no /proc."""
        if not (stat := Path(f"/proc/{self._pid}/stat")).exists():
            return None
        return sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")


def busy_seconds(spans):
    moments = sorted({moment for span in spans for moment in span})
    return sum(to - since for since, to in pairwise(moments) if any(a <= since and to <= b for a, b in spans))


async def measure(url, pid, seconds):
    async with httpx.AsyncClient(
        base_url=url, timeout=seconds, limits=httpx.Limits(max_keepalive_connections=0)
    ) as client:
        server, estimator, rows, targets = Server(client, pid), Estimator(), [], []
        await server.ask(server.job())
        most = await server.most_per_second(GAUGED * seconds)
        forecasts, took = defaultdict(list), defaultdict(list)

        async def learn():
            for share, part in LEARNED.items():
                await server.send(server.arrivals(share * most, part * seconds / ROUNDS), estimator)

        async def check(share, part):
            arrivals = server.arrivals(share * most, part * seconds)
            fleet = [Candidate("server", GPU, slots=SLOTS)]
            forecasts[share] += [estimator.simulate(arrivals, fleet, seed=seed) for seed in range(SEEDS)]
            took[share] += await server.send(arrivals)

        for _ in range(ROUNDS):
            await learn()
            for share, part in CHECKED.items():
                await check(share, part / ROUNDS)
        await check(*TOO_HIGH)
    print(f"Kept full, it served {most:.2f} a second. Learned {estimator.records()[0].samples} tasks.\n")
    for share, real in took.items():
        played = forecasts[share]
        said = float(np.quantile([each for forecast in played for each in forecast.seconds], 0.95))
        p95, third, name = float(np.quantile(real, 0.95)), max(len(real) // 3, 1), f"at {share:.0%} of the most"
        busy = float(np.median([forecast.utilization for forecast in played]))
        rows.append([f"{share:.0%}", len(real), busy, said, p95])
        if share < 1:
            targets.append(Target(f"{name}: the 95th percentile is off by", abs(said / p95 - 1), 0.25))
        else:
            growth = float(np.median(real[-third:]) / np.median(real[:third]))
            targets.append(Target(f"{name}: the real last third's time over the first's", growth, at_least=1.5))
        wrong = sum(forecast.keeps_up != (share < 1) for forecast in played)
        targets.append(Target(f"{name}: forecasts that were wrong about keeping up", wrong, 0))
    show(["Share of the most", "Requests", "Said to be busy", "95% said, s", "95% real, s"], rows)
    if shares := server.cpu_shares:
        print(f"While it had work, the server got {min(shares):.0%} to {max(shares):.0%} of a core.")
        print("If those differ by more than a few points, other programs disturbed the run.\n")
    return show_targets(targets)


def run(model, seconds=480):
    with llama_server(model, SLOTS) as (url, process):
        return asyncio.run(measure(url, process.pid, seconds))
