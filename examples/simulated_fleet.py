"""A simulated fleet, for looking at the dashboard without a GPU. It runs until Ctrl-C.

    tasktime serve --db simulated.db --min-timeout-seconds 5
    python examples/simulated_fleet.py http://127.0.0.1:8765

Its workers only sleep. One is slow, one often fails, one sometimes hangs, and one batches requests. Set TASKTIME_TOKEN
if the service has one. Use a store of its own, since what it teaches is made up.
"""

import argparse
import hashlib
import os
import random
import threading
import time
from typing import NamedTuple

import httpx

CHAT, PAINT = "qwen3-8b", "sdxl-turbo"
LOAD_SECONDS, HANG_SECONDS = 2.0, 30.0
MOST_WAITING = 15


class Worker(NamedTuple):
    name: str
    gpu_name: str
    gpu_vram: int
    models: tuple[str, ...]
    slowness: float = 1.0
    fails: float = 0.0
    hangs: float = 0.0
    slots: int = 1


WORKERS = [
    Worker("rack-1", "RTX 4090", 24, (CHAT,)),
    Worker("rack-2", "RTX 4090", 24, (CHAT,), fails=0.15),
    Worker("rack-3", "RTX 4090", 24, (CHAT,), hangs=0.05),
    Worker("rack-4", "RTX 4090", 24, (CHAT,), slowness=4),
    Worker("batcher", "H100", 80, (CHAT,), slowness=0.5, slots=6),
    Worker("studio", "L40S", 48, (CHAT, PAINT), slowness=1.2),
]


def post(service: httpx.Client, path: str, **body):
    """The answer, or None if the service is away or the task has moved on."""
    try:
        return service.post(path, json=body).raise_for_status().json()["data"]
    except httpx.HTTPError:
        time.sleep(1)
        return None


def submit(service: httpx.Client, rng: random.Random) -> None:
    """Queue tasks in bursts of many sizes, so that the load varies."""
    while True:
        queue = {"queued_task_count": MOST_WAITING}
        try:
            queue = service.get("/v2/tasks/queued/priority").raise_for_status().json()["data"]
        except httpx.HTTPError as error:
            print(f"The service does not answer: {error}", flush=True)
        for _ in range(rng.choice([1, 2, 4, 16]) if queue["queued_task_count"] < MOST_WAITING else 0):
            if rng.random() < 0.04:
                job = {"task_type": "sd", "model": PAINT, "num_images": rng.randint(1, 4), "steps": rng.randint(2, 8)}
            else:
                sizes = {"input_tokens": rng.randint(100, 4000), "max_new_tokens": rng.choice([50, 100, 200])}
                job = {"task_type": "llm", "model": CHAT, **sizes}
            reference = f"order-{rng.randrange(100_000):05}"
            post(service, "/v2/tasks", **job, min_vram=16, max_attempts=rng.choice([1, 2]), reference=reference)
        time.sleep(rng.uniform(0.5, 2.5))


def work(service: httpx.Client, worker: Worker, running: set[str], rng: random.Random) -> None:
    """One slot of a worker. `running` holds the tasks of all its slots."""
    offer = {field: getattr(worker, field) for field in ("gpu_name", "gpu_vram", "models")}
    while True:
        if not (task := post(service, "/v2/tasks/claim", worker=worker.name, wait_seconds=10, **offer)):
            continue
        path, sizes, attempt = f"/v2/tasks/{task['task_id']}", task["workload"], task["attempt"]
        if task["task_type"] == "llm":
            tokens = round(sizes["max_new_tokens"] * rng.uniform(0.6, 1))
            seconds = 0.1 + sizes["input_tokens"] / 8000 + tokens / 150
        else:
            tokens, seconds = None, 0.3 + 0.08 * sizes["num_images"] * sizes["steps"]
        seconds *= worker.slowness * (1 + 0.35 * len(running)) * rng.lognormvariate(0, 0.05)
        running.add(path)
        time.sleep(HANG_SECONDS if rng.random() < worker.hangs else seconds + LOAD_SECONDS * task["model_switched"])
        running.discard(path)
        if rng.random() < worker.fails:
            post(service, f"{path}/fail", attempt=attempt)
        elif rng.random() < worker.fails:
            post(service, f"{path}/score", attempt=attempt, score=hashlib.sha256(b"wrong").hexdigest())
            threading.Timer(8, post, [service, f"{path}/validate"], {"outcome": "invalid"}).start()
        else:
            post(service, f"{path}/finish", attempt=attempt, completion_tokens=tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the service")
    parser.add_argument("--seconds", type=float, help="stop after this long")
    options = parser.parse_args()
    token = os.environ.get("TASKTIME_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    service = httpx.Client(base_url=options.url, headers=headers, timeout=30)
    threading.Thread(target=submit, args=(service, random.Random(0)), daemon=True).start()
    for worker in WORKERS:
        running = set()
        for slot in range(worker.slots):
            rng = random.Random(f"{worker.name} {slot}")
            threading.Thread(target=work, args=(service, worker, running, rng), daemon=True).start()
    print(f"{len(WORKERS)} workers are at work. Open {options.url}/queue", flush=True)
    try:
        threading.Event().wait(options.seconds)
    except KeyboardInterrupt:
        print("Stopped.")


if __name__ == "__main__":
    main()
