"""What 500 waiting claims cost the service, and how soon one of them gets a new task."""

import asyncio
import json
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from benchmarks.processes import load, serving, store
from benchmarks.tables import Target, show_targets

WAITING, ROUNDS = 500, 60
TASK = {"task_type": "llm", "model": "m", "max_new_tokens": 100, "min_vram": 8}
READ = "'/v2/models/llm/execution-time?model=model-0&min_vram=8'"


async def _post(port, path, body):
    """On a bare connection, so that 500 of them cost this process next to nothing."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    content = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(content)}"
    writer.write(f"{head}\r\n\r\n{content}".encode())
    reply = await reader.read()
    writer.close()
    return json.loads(reply.partition(b"\r\n\r\n")[2])["data"]


def _claim(port, number, **more):
    return _post(port, "/v2/tasks/claim", {"worker": f"w{number}", "gpu_name": "G", "gpu_vram": 24, **more})


def _reads(folder, server):
    """Seconds for a read from memory under load, and for one from the database."""
    with httpx.Client(base_url=server.url) as http:
        listing = median(http.get("/v2/tasks?limit=5").elapsed.total_seconds() for _ in range(300))
    return 1 / max(load(folder, server, READ).per_second for _ in range(3)), listing


async def _measure(folder, server):
    port, plain, handed = httpx.URL(server.url).port, [], []
    for number in range(ROUNDS):
        await _post(port, "/v2/tasks", TASK)
        began = time.perf_counter()
        task = await _claim(port, number)
        plain.append(time.perf_counter() - began)
        await _post(port, f"/v2/tasks/{task['task_id']}/fail", {})
    idle = await asyncio.to_thread(_reads, folder, server)

    claims = {asyncio.create_task(_claim(port, number, wait_seconds=60)) for number in range(WAITING + ROUNDS)}
    await asyncio.sleep(5)
    busy = await asyncio.to_thread(_reads, folder, server)
    for _ in range(ROUNDS):
        began, creating = time.perf_counter(), asyncio.create_task(_post(port, "/v2/tasks", TASK))
        (served,), claims = await asyncio.wait(claims, return_when=asyncio.FIRST_COMPLETED)
        handed.append(time.perf_counter() - began)
        await creating
        await _post(port, f"/v2/tasks/{served.result()['task_id']}/fail", {})
    print(f"A plain claim takes {1000 * median(plain):.1f} ms.\n")
    return [
        Target(
            "from sending a task to a waiting worker's having it / a plain claim", median(handed) / median(plain), 5
        ),
        Target("a read from memory with 500 claims waiting / with none", busy[0] / idle[0], 1.5),
        Target("a read from the database with 500 claims waiting / with none", busy[1] / idle[1], 1.5),
    ]


def run():
    with tempfile.TemporaryDirectory() as name, serving(store(Path(name), 100, 10)) as server:
        return show_targets(asyncio.run(_measure(Path(name), server)))
