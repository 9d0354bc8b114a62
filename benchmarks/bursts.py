"""Deadlines on a real Ollama with parallel slots and a prefix cache, under bursts: python -m benchmarks bursts MODEL

It needs `ollama` on the PATH, and the model in OLLAMA_MODELS.

Every caller wraps the same requests, so all meet the same server at the same moment. Each is a process with a service
of its own, which starts empty. When a caller's deadline passes, it gives the request up and reports a timeout, while
the request runs on for the others. A hung request is one that is never sent.
"""

import asyncio
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.processes import TASKTIME, running
from benchmarks.tables import show

SETTINGS = ["--min-timeout-seconds", "1", "--target-miss-rate", "0.01"]
SLOTS, FIRST_QUIET, QUIET, BURSTS = 4, 50, 6, (24, 8, 16, 32, 6, 20, 12)
SHARED_PREFIX_SHARE, BUDGETS = 0.9, (4, 8, 12, 16)
LONGEST_WATCH_SECONDS = 120
WORDS = "river stone harbour lantern meadow winter engine garden letter market bridge forest".split()


@dataclass
class Request:
    number: int
    phase: str
    prompt: str
    budget: int
    seconds: float | None = None


class Caller:
    def __init__(self, name, process, deadline_moves):
        self.name, self.process, self.deadline_moves = name, process, deadline_moves
        self.granted = defaultdict(asyncio.get_running_loop().create_future)
        self.killed_after = defaultdict(asyncio.get_running_loop().create_future)
        self.listening = asyncio.create_task(self._listen())

    def send(self, **order):
        self.process.stdin.write(json.dumps(order).encode() + b"\n")

    async def _listen(self):
        async for line in self.process.stdout:
            news = json.loads(line)
            if "timeout_seconds" in news:
                self.granted[news["number"]].set_result(news)
            else:
                self.killed_after[news["number"]].set_result(news["killed_after"])

    def was_killed(self, request):
        return self.killed_after[request.number].result() is not None

    def timeout(self, request):
        return self.granted[request.number].result()["timeout_seconds"]

    def held(self, hung):
        ended = self.killed_after[hung.number]
        if not self.deadline_moves:
            return self.timeout(hung)
        return round(ended.result()) if ended.done() else f"at least {max(self.timeout(hung), LONGEST_WATCH_SECONDS)}"


class Load:
    def __init__(self, http, model, callers):
        self.requests = []
        self._http, self._model, self._callers = http, model, callers
        self._rng = random.Random(1)
        self._prefix = self._words(200)

    async def run(self):
        await self._generate(self._prefix, 1)  # loads the model
        for _ in range(FIRST_QUIET):
            await self._honest("quiet")
        for number, size in enumerate(BURSTS):
            await self._burst(size, "later bursts" if number else "first burst")
            for _ in range(QUIET):
                await self._honest("quiet")
        await self._watch(await self._start("hung alone"))
        hung = await self._start("hung in a burst")
        await asyncio.gather(self._burst(16, "later bursts"), self._watch(hung))

    async def _burst(self, size, phase):
        await asyncio.gather(*(self._honest(phase) for _ in range(size)))

    async def _start(self, phase):
        prefix = self._prefix if self._rng.random() < SHARED_PREFIX_SHARE else self._words(200)
        prompt = f"{prefix} {self._words(self._rng.randint(3, 12))}.\nOnce upon a time"
        self.requests.append(request := Request(len(self.requests), phase, prompt, self._rng.choice(BUDGETS)))
        for caller in self._callers:
            caller.send(number=request.number, job={"text_input_bytes": len(prompt), "max_new_tokens": request.budget})
        await asyncio.gather(*(caller.granted[request.number] for caller in self._callers))
        return request

    async def _honest(self, phase):
        request = await self._start(phase)
        began = time.monotonic()
        tokens = await self._generate(request.prompt, request.budget)
        request.seconds = time.monotonic() - began
        for caller in self._callers:
            caller.send(number=request.number, completion_tokens=tokens)
        await asyncio.gather(*(caller.killed_after[request.number] for caller in self._callers))

    async def _watch(self, hung):
        """A fixed deadline is known at the start. One that moves has to be waited for."""
        endings = [caller.killed_after[hung.number] for caller in self._callers if caller.deadline_moves]
        await asyncio.wait(endings, timeout=LONGEST_WATCH_SECONDS)

    async def _generate(self, prompt, budget):
        options = {"num_predict": budget, "num_thread": 1, "num_ctx": 1024, "seed": 1}
        body = {"model": self._model, "prompt": prompt, "raw": True, "stream": False, "options": options}
        return (await self._http.post("/api/generate", json=body)).raise_for_status().json().get("eval_count", 0)

    def _words(self, count):
        return " ".join(self._rng.choices(WORDS, k=count))


@contextmanager
def ollama(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    settings = {"OLLAMA_HOST": address, "OLLAMA_NUM_PARALLEL": str(SLOTS), "OLLAMA_NO_CLOUD": "1"}
    with (folder / "ollama.log").open("wb") as log:
        process = subprocess.Popen(["ollama", "serve"], env=os.environ | settings, stdout=log, stderr=log)
    try:
        while process.poll() is None:
            with suppress(httpx.TransportError):
                httpx.get(f"http://{address}/api/tags")
                break
            time.sleep(0.1)
        yield f"http://{address}"
    finally:
        process.terminate()
        process.wait()


async def measure(model):
    with ExitStack() as stack:
        folder, callers = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for name, flags in [("`timed`, `enforce=True`", ["--enforce"]), ("`timed`", [])]:
            url = stack.enter_context(
                running([*TASKTIME, "serve", "--db", folder / f"{len(callers)}.db", *SETTINGS])
            ).url
            command = [sys.executable, "-m", "benchmarks.bursts_caller", url, *flags]
            process = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.callback(process.terminate)
            callers.append(Caller(name, process, deadline_moves=bool(flags)))
        async with httpx.AsyncClient(base_url=stack.enter_context(ollama(folder)), timeout=600) as http:
            await (load := Load(http, model, callers)).run()
    await asyncio.gather(*(caller.process.wait() for caller in callers))
    report(load.requests, callers)


def report(requests, callers):
    honest = [request for request in requests if request.seconds]
    hung = [request for request in requests if not request.seconds]
    phases = {phase: [r for r in honest if r.phase == phase] for phase in ("quiet", "first burst", "later bursts")}
    in_bursts = phases["first burst"] + phases["later bursts"]
    rows = []
    for caller in callers:
        killed = [sum(map(caller.was_killed, members)) for members in phases.values()]
        given = [statistics.median(map(caller.timeout, members)) for members in (phases["quiet"], in_bursts)]
        rows.append([caller.name, *killed, *given, *map(caller.held, hung)])
    for name, seconds in [
        ("3 times the longest before the first burst", 3 * max(r.seconds for r in honest[:FIRST_QUIET])),
        ("the longest of all, with hindsight", max(r.seconds for r in honest)),
    ]:
        killed = [sum(request.seconds > seconds for request in members) for members in phases.values()]
        rows.append([f"Fixed: {name}", *killed, *[seconds] * 4])
    titles = [f"Killed: {phase}, of {len(members)}" for phase, members in phases.items()]
    titles += ["Median first deadline: quiet, s", "in bursts, s", *(f"Held: {request.phase}, s" for request in hung)]
    show(["Deadline", *titles], rows)
    medians = [statistics.median(request.seconds for request in members) for members in (phases["quiet"], in_bursts)]
    print("The median request took {:.2g} s when quiet and {:.3g} s in a burst.".format(*medians))
    unanswered = [sum(not news.result()["answered"] for news in caller.granted.values()) for caller in callers]
    print(f"Deadlines that were fallbacks, as the service was slow to answer: {unanswered}")


def run(model):
    asyncio.run(measure(model))
    return []
