"""The runs of a history: when each ran, and which of its nodes did work."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from tasktime.sources.formats.comfyui.canvas import Canvases
from tasktime.sources.formats.comfyui.graph import Graph, Node
from tasktime.sources.formats.comfyui.passes import Pass, job_fields
from tasktime.sources.formats.comfyui.sampling import Sampling
from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import has_keys


class Event(Struct):
    timestamp: Annotated[float, Meta(ge=1e11)] | None = None
    """Unix milliseconds."""
    nodes: list[str | int] = []


class Status(Struct):
    status_str: str = ""
    messages: list[tuple[str, Event]] = []


class Prompt(Struct, array_like=True):
    number: Any
    prompt_id: str
    graph: dict[str, Node]
    extra_data: Any = None
    outputs: list[str | int] | None = None


class Run(Struct):
    prompt: Prompt
    status: Status


def recognises(value: object) -> bool:
    return isinstance(value, dict) and has_keys(next(iter(value.values()), None), "prompt", "status")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, dict[str, Any], lambda line, runs: each([(line, run) for run in runs.values()], Run, _rows))


def _rows(line: int, run: Run) -> Iterator[Item]:
    events = dict(run.status.messages)
    started, ended = (events.get(name, Event()).timestamp for name in ("execution_start", "execution_success"))
    if run.status.status_str == "error" or {"execution_error", "execution_interrupted"} & events.keys():
        yield Skip(line, FAILED, bad=False)
        return
    if started is None or ended is None:
        yield Skip(line, "no execution_start and execution_success times; this ComfyUI is too old to record them")
        return
    try:
        passes = _passes(line, run.prompt, events.get("execution_cached", Event()).nodes)
    except RecursionError:
        passes = Skip(line, "the run's links form a loop, or too long a chain")
    if isinstance(passes, Skip):
        yield passes
        return
    times = {"duration_seconds": (ended - started) / 1000, "started_at": started / 1000, "finished_at": ended / 1000}
    yield Row(line, job_fields(passes) | times | {"sample_id": run.prompt.prompt_id})


def _passes(line: int, prompt: Prompt, cached_keys: list[str | int]) -> list[Pass] | Skip:
    """ComfyUI runs only the nodes that an output needs, and of those only the ones that it has not cached."""
    graph = Graph(prompt.graph)
    sampling, canvases = Sampling(graph), Canvases(graph)
    needed = graph.needed_for(_named(graph, prompt.outputs or []) or graph.nodes.values())
    cached = set(_named(graph, cached_keys))
    executed = [node for node in needed if node not in cached]
    if unsized := next(filter(sampling.cannot_be_sized, executed), None):
        reason = "a node samples tiles or regions whose sizes the history does not show"
        return Skip(line, reason, bad=False, example=unsized.class_type[:40])
    if not any(map(sampling.is_sampler, needed)):
        return Skip(line, "no sampler node was recognised in the run", bad=False)
    samplers = [node for node in executed if sampling.is_sampler(node)]
    if not samplers:
        return Skip(line, "the sampler's result was cached", bad=False)
    passes = [Pass(sampling.checkpoint(node), canvases.of(node), sampling.steps(node)) for node in samplers]
    passes = [one for one in passes if one.steps != 0]
    if not passes:
        return Skip(line, "no sampler ran any steps", bad=False)
    if any(one.canvas.sized_by and one.canvas.sized_by.is_a("audio", "3d") for one in passes):
        return Skip(line, "the run samples sound or a 3D shape, not pictures", bad=False)
    if len({one.is_video for one in passes}) > 1:
        return Skip(line, "the run samples both images and video, and has only one time for both", bad=False)
    return passes


def _named(graph: Graph, keys: list[str | int]) -> list[Node]:
    return [graph.nodes[str(key)] for key in keys if str(key) in graph.nodes]
