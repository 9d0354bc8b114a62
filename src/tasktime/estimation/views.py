"""Searches and comparisons over an engine's records, for pages and commands."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from tasktime.domain.answers import Deadline, Estimate
from tasktime.domain.identity import Gpu
from tasktime.domain.question import Question
from tasktime.estimation.engine import Engine
from tasktime.estimation.records import Record

RECORD_ORDERS: dict[str, Callable[[Record], Any]] = {
    "name": lambda record: (record.task_type, record.model.name, record.gpu.name),
    "samples": lambda record: -record.samples,
    "error": lambda record: -record.scorecard.error,
    "miss_rate": lambda record: -record.scorecard.miss_rate,
}


class Outlook(NamedTuple):
    gpu: Gpu
    estimate: Estimate
    deadline: Deadline


def search(engine: Engine, text: str = "", order: str = "name") -> list[int]:
    """The numbers of the records whose names hold every word of the text."""
    records, words = list(engine.catalog.by_number.values()), text.lower().split()
    if words:
        named = ((r, f"{r.task_type} {r.gpu} {r.model}".lower()) for r in records)
        records = [record for record, name in named if all(word in name for word in words)]
    return [record.number for record in sorted(records, key=RECORD_ORDERS.get(order, RECORD_ORDERS["name"]))]


def model_names(engine: Engine, task_type: str) -> list[str]:
    return sorted({name for its_type, name, *_ in list(engine.catalog.by_family) if its_type == task_type})


def on_each_gpu(engine: Engine, question: Question) -> list[Outlook]:
    """The job on the question's GPU, or else on every known one that is large enough, fastest first."""
    known = [gpu for task_type, gpu in list(engine.catalog.by_gpu) if task_type == question.workload.task_type]
    gpus = [question.gpu] if question.gpu else [gpu for gpu in known if gpu.vram >= (question.min_vram or 0)]
    asked = [(gpu, replace(question, gpu=gpu)) for gpu in gpus]
    outlooks = [Outlook(gpu, engine.estimate(there), engine.deadline(there)) for gpu, there in asked]
    return sorted(outlooks, key=lambda outlook: outlook.estimate.seconds)
