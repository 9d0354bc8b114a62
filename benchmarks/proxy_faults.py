"""Two real llama.cpp servers under steady streams. One is frozen for a minute, thawed, killed and restarted."""

import asyncio
import random
import re
import signal
import time
from contextlib import ExitStack
from statistics import median

import httpx

from benchmarks import proxies
from benchmarks.tables import Target, show, show_targets
from tests.support.environment import free_port
from tests.support.llamacpp import llama_server

TOKENS, BUSY = 24, 0.6
"""Requests arrive at random, at this share of what one server could answer one by one."""
WARM, FROZEN, THAWED, DEAD, BACK, COUNTED = 40, 60, 20, 10, 20, 40
"""The seconds of each stage. A server's share is counted in the first and the last."""
PATIENCE_SECONDS = 120
"""A thawed server tells its state only after the requests that piled up before it."""


def run(model, peers):
    commands = {
        "tasktime": proxies.tasktime,
        "LiteLLM": proxies.litellm(peers),
        "LiteLLM, tuned": proxies.litellm(peers, tuned=True),
        "vllm-router": proxies.vllm_router(peers),
        "vllm-router, tuned": proxies.vllm_router(peers, tuned=True),
    }
    with ExitStack() as stack:
        a_second = BUSY / asyncio.run(_usual_seconds(Server(model, stack)))
    rows = {}
    for name, command in commands.items():
        with ExitStack() as stack:
            servers = [Server(model, stack), Server(model, stack)]
            proxy = stack.enter_context(proxies.proxy(command, [server.url for server in servers]))
            rows[name] = asyncio.run(_play(proxy.url, servers, a_second))
    titles = ["Proxy", "Requests", "Errors before any output", "Errors after some", "Cut with no error"]
    titles += ["Waited over 5 s", "Longest wait, s", "Share before", "Share after"]
    show(titles, [[name, *row] for name, row in rows.items()])
    _, before_output, _, cut, _, _, before, after = rows["tasktime"]
    return show_targets(
        [
            Target("errors before any output, and answers cut with no error", before_output + cut, 0),
            Target("the server's share after / before", after / before, at_least=0.5),
        ]
    )


class Server:
    def __init__(self, model, stack):
        self._model, self._stack, self._port = model, stack, free_port()
        self.start()

    def start(self):
        running = llama_server(self._model, 4, "--alias", proxies.MODEL, "--metrics", port=self._port)
        self.url, self.process = self._stack.enter_context(running)

    def tokens(self):
        metrics = httpx.get(f"{self.url}/metrics", timeout=PATIENCE_SECONDS).text
        return float(re.search(r"^llamacpp:tokens_predicted_total (.+)", metrics, re.M)[1])

    async def until_busy(self):
        """So that a fault meets a stream that is under way, if the server is in use at all."""
        async with httpx.AsyncClient(base_url=self.url, timeout=PATIENCE_SECONDS) as http:
            for _ in range(200):
                slots = (await http.get("/slots")).json()
                if any(slot["is_processing"] and 2 < slot["next_token"][0]["n_decoded"] < TOKENS / 2 for slot in slots):
                    return
                await asyncio.sleep(0.05)


def _ask(http, url, number):
    return proxies.stream(http, url, f"Count upward from {number}, in words, for as long as you can.", TOKENS)


async def _usual_seconds(server):
    async with proxies.session() as http:
        times = []
        for number in range(9):
            times.append(-(await _ask(http, server.url, number)).began + time.monotonic())
    return median(times)


async def _play(url, servers, a_second):
    async def shares(seconds):
        before = await asyncio.to_thread(lambda: [server.tokens() for server in servers])
        await asyncio.sleep(seconds)
        made = await asyncio.to_thread(lambda: [server.tokens() - n for server, n in zip(servers, before, strict=True)])
        total = sum(made) or 1  # a proxy may have given up on both servers
        return {server: tokens / total for server, tokens in zip(servers, made, strict=True)}

    async def faults():
        before = await shares(WARM)
        victim = max(before, key=before.get)
        for fault, seconds in ((signal.SIGSTOP, FROZEN), (signal.SIGCONT, THAWED), (signal.SIGKILL, DEAD)):
            if fault != signal.SIGCONT:
                await victim.until_busy()
            victim.process.send_signal(fault)
            await asyncio.sleep(seconds)
        await asyncio.to_thread(victim.start)
        await asyncio.sleep(BACK)
        return before[victim], (await shares(COUNTED))[victim]

    async with proxies.session() as http:
        story, rng, calls = asyncio.create_task(faults()), random.Random(0), []
        while not story.done():
            calls.append(asyncio.create_task(_ask(http, url, len(calls))))
            await asyncio.sleep(rng.expovariate(a_second))
        ended = await asyncio.gather(*calls)
    errors, waits = [each for each in ended if each.end == "error"], [each.longest_wait for each in ended]
    counts = [sum(not each.tokens for each in errors), sum(each.tokens > 0 for each in errors)]
    counts += [sum(each.end == "cut" for each in ended), sum(wait > 5 for wait in waits)]
    return len(ended), *counts, max(waits), *story.result()
