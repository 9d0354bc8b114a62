"""Our routing beside LiteLLM's, through the real proxy: python -m tests.client.compare_routing

Three stand-in servers take 4, 8 and 16 ms a token. Each strategy gets the same requests, at half of the servers'
capacity, after a warm-up that is not scored. Every request has the same budget, so none can know an output's length.
"""

import asyncio
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx

from benchmarks.tables import show
from tests.client.batching_server import SLOWDOWN_PER_REQUEST, BatchingServer
from tests.client.litellm_proxy import Proxy, deployment
from tests.support.server import Server

SPEEDS, MEAN_TOKENS, BUDGET = (0.004, 0.008, 0.016), 100, 512
PER_SECOND = 0.5 * sum(1 / seconds / SLOWDOWN_PER_REQUEST for seconds in SPEEDS) / MEAN_TOKENS
STRATEGIES = ("tasktime", "simple-shuffle", "least-busy", "latency-based-routing")


async def finish_times(proxy, seed, count, burst):
    rng = random.Random(seed)

    async def ask(tokens):
        body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": BUDGET, "seed": tokens}
        began = time.monotonic()
        (await http.post("/v1/chat/completions", json=body)).raise_for_status()
        return time.monotonic() - began

    options = {"base_url": proxy.http.base_url, "headers": proxy.http.headers, "timeout": 600}
    async with httpx.AsyncClient(**options, limits=httpx.Limits(max_connections=None)) as http:
        asked = []
        while len(asked) < count:
            lengths = [min(1 + round(rng.gammavariate(3, MEAN_TOKENS / 3)), BUDGET) for _ in range(burst)]
            asked += [asyncio.create_task(ask(tokens)) for tokens in lengths]
            await asyncio.sleep(rng.expovariate(PER_SECOND) if burst == 1 else burst / PER_SECOND)
        return await asyncio.gather(*asked)


def measure(strategy):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = [stack.enter_context(closing(BatchingServer(seconds))) for seconds in SPEEDS]
        deployments = [deployment("m", "openai/m", server) for server in servers]
        if strategy == "tasktime":
            proxy = Proxy(folder, stack.enter_context(closing(Server(folder))).url, deployments)
        else:
            proxy = Proxy(folder, None, deployments, routing_strategy=strategy)
        stack.callback(proxy.close)
        asyncio.run(finish_times(proxy, 0, 60, 1))
        row = [strategy]
        for seed, burst in ((1, 1), (2, 30)):
            times = asyncio.run(finish_times(proxy, seed, 150, burst))
            row += [statistics.fmean(times), statistics.quantiles(times, n=20)[-1]]
        return [*row, " / ".join(str(len(server.asked)) for server in servers)]


if __name__ == "__main__":
    titles = ["Strategy", "One by one: mean s", "95th percentile", "Bursts of 30: mean s", "95th percentile", "Shares"]
    show(titles, [measure(strategy) for strategy in STRATEGIES])
