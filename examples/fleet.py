"""A small fleet: worker processes claim tasks from tasktime and run them on a real Ollama.

    python examples/fleet.py http://127.0.0.1:11434 MODEL_A MODEL_B

Start Ollama with OLLAMA_MAX_LOADED_MODELS=1, so that a change of model is a real load. The script runs its own
`tasktime serve` on a fresh store. It shows the estimates converge, a model switch lengthen a deadline, and a
stopped worker's task expire.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time

import httpx

from tasktime import Gpu, LlmWorkload, Model
from tasktime.client import Client, Conflict

WORDS = "river stone harbour lantern meadow winter engine garden letter market bridge forest".split()
GPU = Gpu("Example GPU", vram=24)


def prompt_of(reference: str) -> str:
    """tasktime keeps no prompts. A real fleet would fetch the payload by its reference; this makes it up."""
    rng = random.Random(reference)
    return f"{reference}. Notes: {' '.join(rng.choices(WORDS, k=rng.randint(10, 120)))}.\nOnce upon a time"


def work(name: str, url: str, token: str, ollama: str, card, results) -> None:
    """A worker. Its token lets it claim and score, and never validate."""
    with Client(url, token=token) as tasktime, httpx.Client(base_url=ollama) as server:
        while True:
            with card:  # the workers share one machine, so they take turns on it
                loaded = [model["name"].removesuffix(":latest") for model in server.get("/api/ps").json()["models"]]
                if task := tasktime.claim(worker=name, gpu=GPU, loaded_models=loaded):
                    options = {"num_predict": task.workload["max_new_tokens"], "num_thread": 1}
                    body = {"model": task.model, "prompt": prompt_of(task.reference), "raw": True, "stream": False}
                    try:
                        reply = server.post(
                            "/api/generate", json=body | {"options": options}, timeout=task.timeout_seconds
                        )
                        answer = reply.raise_for_status().json()
                        usage = {"completion_tokens": answer.get("eval_count", 0)}
                        result = json.dumps({"text": answer["response"], "usage": usage}).encode()
                        tasktime.score(task.task_id, hashlib.sha256(result).hexdigest())
                    except (httpx.HTTPError, Conflict):
                        result = None  # its deadline ends the task, and the timeout is learned from
                    results.put((task.task_id, result))
            time.sleep(0.05)


def submit(tasktime: Client, model: str, rng: random.Random):
    reference = secrets.token_hex(4)
    job = LlmWorkload(text_input_bytes=len(prompt_of(reference)), max_new_tokens=rng.choice([4, 8, 16, 32]))
    return tasktime.create_task(Model(model), job, fee=10**18, min_vram=8, reference=reference)


def converge(tasktime: Client, models: list[str], results, rounds: int) -> None:
    """The scheduler: it queues tasks, and vouches for their results."""
    rng = random.Random(1)
    for number in range(1, rounds + 1):
        errors = []
        for model in models:
            for _ in range(4):
                submit(tasktime, model, rng)
            for _ in range(4):
                task_id, result = results.get(timeout=600)
                if result:
                    task = tasktime.validate(task_id, "valid")
                    job = LlmWorkload(
                        **task.workload, model_switched=task.model_switched, **json.loads(result)["usage"]
                    )
                    estimate = tasktime.estimate(Model(model), job, gpu=GPU).seconds
                    errors.append(abs(estimate / task.duration_seconds - 1))
                    tasktime.upload_result(task_id, result)  # only now is it learned
        print(f"Round {number}: estimates were off by {statistics.fmean(errors):.0%}", flush=True)


def show_switch(tasktime: Client, model: str) -> None:
    warm, cold = (
        tasktime.deadline(
            Model(model), LlmWorkload(text_input_bytes=400, max_new_tokens=16, model_switched=switched), gpu=GPU
        )
        for switched in (False, True)
    )
    print(f"Deadline for {model}: {warm.unclamped_seconds:.1f} s loaded, {cold.unclamped_seconds:.1f} s after a switch")


def show_expiry(tasktime: Client, model: str, workers) -> None:
    task = submit(tasktime, model, random.Random(2))
    while task.status == "queued":
        task = tasktime.task(task.task_id)
    for worker in workers:
        worker.kill()
    print(f"Stopped {task.worker} in the middle of a task with a deadline of {task.timeout_seconds} s", flush=True)
    while task.status == "started":
        time.sleep(0.1)
        task = tasktime.task(task.task_id)
    print(f"The task is {task.status} ({task.reason}), {task.ended_at - task.started_at:.1f} s after its start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ollama")
    parser.add_argument("models", nargs=2)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    models = [model.removesuffix(":latest") for model in args.models]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, token, worker_token = f"http://127.0.0.1:{port}", secrets.token_hex(), secrets.token_hex()
    environment = os.environ | {"TASKTIME_TOKEN": token, "TASKTIME_WORKER_TOKEN": worker_token}
    card, results = multiprocessing.Lock(), multiprocessing.Queue()
    workers = [
        multiprocessing.Process(
            target=work, args=(f"worker-{n}", url, worker_token, args.ollama, card, results), daemon=True
        )
        for n in (1, 2, 3)
    ]
    with tempfile.TemporaryDirectory() as folder, Client(url, token=token, retries=10) as tasktime:
        flags = ["--db", f"{folder}/fleet.db", "--port", str(port), "--min-timeout-seconds", "1"]
        service = subprocess.Popen([sys.executable, "-m", "tasktime", "serve", *flags], env=environment)
        try:
            tasktime.records()  # its retries wait for the service to start
            for worker in workers:
                worker.start()
            converge(tasktime, models, results, args.rounds)
            show_switch(tasktime, models[0])
            show_expiry(tasktime, models[0], workers)
        finally:
            service.terminate()
            service.wait()


if __name__ == "__main__":
    main()
