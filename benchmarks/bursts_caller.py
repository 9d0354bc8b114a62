"""One caller of benchmarks/bursts.py. It wraps each request in `timed`.

It reads lines of JSON: a request's start, and later its end. It writes one when it has the deadline, and one when
the request has ended or been killed.
"""

import asyncio
import json
import sys
import threading
import time
from concurrent.futures import Future

import tasktime.client
from tasktime import Gpu, LlmWorkload, Model

GPU, MODEL, WORKER = Gpu("CPU", vram=24), Model("served"), "ollama"
printing = threading.Lock()


def tell(number, **news):
    with printing:
        print(json.dumps({"number": number, **news}), flush=True)


def with_fixed_deadline(client, number, job, reply):
    try:
        with client.timed(MODEL, job, gpu=GPU, worker=WORKER) as run:
            began = time.monotonic()
            tell(number, timeout_seconds=run.timeout_seconds, answered=run.deadline is not None)
            run.completion_tokens = reply.result(run.timeout_seconds)
        tell(number, killed_after=None)
    except TimeoutError:
        tell(number, killed_after=time.monotonic() - began)


async def with_moving_deadline(client, number, job, reply):
    try:
        async with client.timed(MODEL, job, gpu=GPU, worker=WORKER, enforce=True) as run:
            began = time.monotonic()
            tell(number, timeout_seconds=run.timeout_seconds, answered=run.deadline is not None)
            run.completion_tokens = await asyncio.shield(asyncio.wrap_future(reply))
        tell(number, killed_after=None)
    except TimeoutError:
        tell(number, killed_after=time.monotonic() - began)


def main(url, enforce):
    client = tasktime.client.AsyncClient(url) if enforce else tasktime.client.Client(url)
    loop, replies = asyncio.new_event_loop(), {}
    threading.Thread(target=loop.run_forever, daemon=True).start()
    for order in map(json.loads, sys.stdin):
        number = order["number"]
        if "completion_tokens" in order:
            replies.pop(number).set_result(order["completion_tokens"])
            continue
        replies[number] = Future()
        arguments = client, number, LlmWorkload(**order["job"]), replies[number]
        if enforce:
            asyncio.run_coroutine_threadsafe(with_moving_deadline(*arguments), loop)
        else:
            threading.Thread(target=with_fixed_deadline, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1], enforce="--enforce" in sys.argv)
