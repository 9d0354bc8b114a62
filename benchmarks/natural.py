"""Requests through `timed` to a real Ollama, whose answers end when the model is done."""

import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean, median

import httpx

from benchmarks.bursts import ollama
from benchmarks.deadlines import GENEROUS, WARM_ROWS
from benchmarks.tables import Target, show_targets
from tasktime import Gpu, measure
from tasktime.client import Client
from tests.support.server import Server

REQUESTS, CALLERS = 500, 2
GPU = Gpu("CPU", vram=24)
ASKS = [
    "What colour is {}? Answer in one word.",
    "In one short sentence, what is {}?",
    "Is {} dangerous? Say yes or no.",
    "Translate '{}' into French.",
    "Give one word that goes with {}.",
    "Tell me a joke about {}.",
]
TOPICS = "rain,a volcano,chess,bread,the moon,a bicycle,copper,jazz,a glacier,tea,a lighthouse,algebra,an owl".split(
    ","
)


def bodies(model):
    rng = random.Random(1)
    for number in range(REQUESTS):
        messages = [{"role": "user", "content": rng.choice(ASKS).format(rng.choice(TOPICS))}]
        yield {"model": model, "messages": messages, "seed": number} | (
            {"max_tokens": GENEROUS.budget} if number % 2 else {}
        )


def call(client, url, body):
    """Its deadline, its duration, and its tokens unless it was killed."""
    try:
        with client.timed(*measure("llm", body), gpu=GPU, worker="ollama") as run:
            began = time.monotonic()
            options = {"seed": body["seed"], "num_predict": body.get("max_tokens", -1), "num_thread": 1}
            asked = {"model": body["model"], "messages": body["messages"], "stream": False, "options": options}
            reply = httpx.post(f"{url}/api/chat", json=asked, timeout=run.timeout_seconds)
            run.completion_tokens = reply.json()["eval_count"]
    except httpx.TimeoutException:
        pass
    return run.timeout_seconds, time.monotonic() - began, run.completion_tokens


def run(model):
    with (
        tempfile.TemporaryDirectory() as folder,
        ollama(Path(folder)) as url,
        closing(Server(Path(folder), min_timeout_seconds=1)) as service,
        Client(service.url) as client,
        ThreadPoolExecutor(CALLERS) as callers,
    ):
        calls = list(callers.map(lambda body: call(client, url, body), bodies(model)))
        (record,) = client.records()
    warm, lengths = calls[WARM_ROWS:], sorted(tokens for *_, tokens in calls if tokens)
    hindsight = max(seconds for _, seconds, _ in warm)
    plain, generous = (geometric_mean(deadline for deadline, *_ in warm[half::2]) / hindsight for half in (0, 1))
    print(f"Answers had {lengths[0]} to {lengths[-1]} tokens, and {median(lengths):g} at the median.")
    print(f"They took {median(call[1] for call in warm):.1f} s at the median, and {hindsight:.1f} s at most.\n")
    return show_targets(
        [
            Target("held, with no budget", plain),
            Target("held, with a generous budget", generous),
            Target(f"killed of {len(warm)} warm requests", sum(tokens is None for *_, tokens in warm), 2),
            Target(f"killed of the first {WARM_ROWS}", sum(tokens is None for *_, tokens in calls[:WARM_ROWS])),
            Target("the record's live error", record.error),
        ]
    )
