"""An API that queues images in Celery, and tells its callers "ready in about N s".

It needs Redis, `tasktime serve` and the extra `celery`. From the checkout's root, each in its own terminal:

    celery -A examples.image_api worker --concurrency 1
    granian --interface asgi --port 8000 examples.image_api:api

    curl -X POST 'http://127.0.0.1:8000/images?steps=40'
    curl http://127.0.0.1:8000/images/ID

The task only sleeps where a diffusion pipeline would work. The API keeps its list of open orders in memory, so
run it as one process.
"""

import asyncio
import math
import os
import time
from dataclasses import dataclass
from typing import Annotated

from celery import Celery
from litestar import Litestar, get, post
from litestar.exceptions import NotFoundException
from litestar.params import Parameter

from tasktime import Candidate, Gpu, Model, SdWorkload
from tasktime.client import AsyncClient, Unavailable
from tasktime.integrations.celery import TimedTask

REDIS_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")
MODEL, GPU, WORKER = Model("example-diffusion"), Gpu("Example GPU", vram=24), "example-worker"

app = Celery(broker=REDIS_URL, backend=REDIS_URL)


def workload(steps: int) -> SdWorkload:
    return SdWorkload(num_images=1, steps=steps)


class Render(TimedTask):
    gpu, worker = GPU, WORKER

    def job(self, steps):
        return MODEL, workload(steps)


@app.task(base=Render, bind=True)
def render(self, steps: int) -> None:
    for step in range(steps):
        self.update_state(state="PROGRESS", meta={"progress": step / steps})
        time.sleep(0.05)


@dataclass
class Status:
    id: str
    text: str
    progress: float
    ready_in_seconds: float | None = None


tasktime = AsyncClient(retries=0, request_timeout_seconds=1)
open_orders: dict[str, int] = {}
"""The steps of each image that is not known to have ended, in the order in which the worker takes them."""


def progress_of(image_id: str) -> float:
    """From 0 to 1. A task that has failed is over too."""
    result = render.AsyncResult(image_id)
    info = result.info
    if isinstance(info, dict):
        return info["progress"]
    return 1.0 if result.ready() else 0.0


def orders_up_to(image_id: str) -> list[int]:
    """The steps that are left of each open order up to this one, and of this one."""
    left = []
    for each, steps in open_orders.copy().items():
        if (progress := progress_of(each)) < 1:
            left.append(math.ceil(steps * (1 - progress)))
        else:
            open_orders.pop(each, None)
        if each == image_id:
            return left
    return []


async def status_of(image_id: str) -> Status:
    left = await asyncio.to_thread(orders_up_to, image_id)
    progress = await asyncio.to_thread(progress_of, image_id)
    if progress == 1:
        succeeded = await asyncio.to_thread(lambda: render.AsyncResult(image_id).successful())
        return Status(image_id, "ready" if succeeded else "failed", progress)
    if not left:
        raise NotFoundException("no image has that id")
    try:
        plan = await tasktime.schedule([(MODEL, workload(steps)) for steps in left], [Candidate(WORKER, GPU)])
    except Unavailable:
        return Status(image_id, "on its way", progress)
    seconds = plan[-1].finishes_in_seconds
    return Status(image_id, f"ready in about {math.ceil(seconds)} s", progress, round(seconds, 1))


@post("/images")
async def order_image(steps: Annotated[int, Parameter(ge=1, le=1000)]) -> Status:
    result = await asyncio.to_thread(render.delay, steps)
    open_orders[result.id] = steps
    return await status_of(result.id)


@get("/images/{image_id:str}")
async def show_image(image_id: str) -> Status:
    return await status_of(image_id)


api = Litestar([order_image, show_image], on_shutdown=[tasktime.close])
