"""ComfyUI's `/history`. Custom nodes rename classes, so nodes are known by their inputs and links."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each, has_keys

_LATENT_LINKS = ("latent_image", "latent", "latents", "samples", "image_embeds", "pipe", "pixels", "image")
_MODEL_LINKS = ("model", "guider", "unet", "pipe", "basic_pipe")
_STEPS = ("steps", "num_inference_steps", "steps_total")
_WIDTH, _HEIGHT = (
    ("width", "empty_latent_width", "image_width"),
    ("height", "empty_latent_height", "image_height"),
)
_FRAMES = ("length", "num_frames", "video_frames", "frames")
_CHECKPOINT = ("ckpt_name", "unet_name", "base_ckpt_name", "model_name", "model_path", "model")


class Node(Struct):
    class_type: str = ""
    inputs: dict[str, Any] = {}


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


class Run(Struct):
    prompt: Prompt
    status: Status


def recognises(value: object) -> bool:
    return isinstance(value, dict) and has_keys(next(iter(value.values()), None), "prompt", "status")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, dict[str, Any], lambda line, runs: each([(line, run) for run in runs.values()], Run, _rows))


def _rows(line: int, run: Run) -> Iterator[Item]:
    events, graph = dict(run.status.messages), run.prompt.graph
    started, ended = (events.get(name, Event()).timestamp for name in ("execution_start", "execution_success"))
    samplers = [key for key, node in graph.items() if _is_sampler(node)]
    cached = {str(key) for key in events.get("execution_cached", Event()).nodes}
    if run.status.status_str == "error" or {"execution_error", "execution_interrupted"} & events.keys():
        yield Skip(line, FAILED, bad=False)
    elif started is None or ended is None:
        yield Skip(line, "no execution_start and execution_success times; this ComfyUI is too old to record them")
    elif not samplers:
        yield Skip(line, "no sampler node was recognised in the run", bad=False)
    elif cached.intersection(samplers):
        yield Skip(line, "the sampler's result was cached", bad=False)
    else:
        jobs = [_job(graph, graph[key]) for key in samplers]
        if any(job | {"model": None} != jobs[0] | {"model": None} for job in jobs):
            raise InvalidInput("", "the run has samplers of different sizes, and only one time for all")
        steps = [_steps(graph, graph[key]) for key in samplers]
        fields = jobs[0] | {
            "sample_id": run.prompt.prompt_id,
            "steps": None if None in steps else sum(filter(None, steps)),
            "duration_seconds": (ended - started) / 1000,
            "finished_at": ended / 1000,
        }
        yield Row(line, fields)


def _is_sampler(node: Node) -> bool:
    name = node.class_type.lower()
    has_model = any(isinstance(node.inputs.get(link), list) for link in _MODEL_LINKS)
    has_latent = any(isinstance(node.inputs.get(link), list) for link in _LATENT_LINKS[:5])
    has_steps = any(key in node.inputs for key in (*_STEPS, "sigmas"))
    return has_model and has_steps and (has_latent or "sampler" in name)


def _job(graph: dict[str, Node], sampler: Node) -> dict[str, Any]:
    sized = next((n for n in _upstream(graph, sampler, _LATENT_LINKS) if any(k in n.inputs for k in _WIDTH)), Node())
    names = (n.inputs.get(key) for n in _upstream(graph, sampler, _MODEL_LINKS) for key in _CHECKPOINT)
    frames, batch = _count(graph, sized, _FRAMES), _count(graph, sized, ("batch_size",)) or 1
    amount = (
        {"task_type": "video", "num_frames": frames * batch}
        if frames and frames > 1
        else {"task_type": "sd", "num_images": batch}
    )
    return amount | {
        "model": next((name for name in names if isinstance(name, str)), None),
        "image_width": _count(graph, sized, _WIDTH),
        "image_height": _count(graph, sized, _HEIGHT),
    }


def _steps(graph: dict[str, Node], sampler: Node) -> int | None:
    steps = next(filter(None, (_count(graph, n, _STEPS) for n in _upstream(graph, sampler, ("sigmas",)))), None)
    if steps is None:
        return None
    last = _count(graph, sampler, ("end_at_step",))
    return max(min(steps, steps if last is None else last) - (_count(graph, sampler, ("start_at_step",)) or 0), 0)


def _count(graph: dict[str, Node], node: Node, names: tuple[str, ...]) -> int | None:
    """The first of these inputs, given outright or by a link to a node that holds the number."""
    name = next((name for name in names if name in node.inputs), None)
    if name is None:
        return None
    value = node.inputs[name]
    if source := _linked(graph, value):
        numbers = [held for held in source.inputs.values() if type(held) is int]
        value = source.inputs.get(name, numbers[0] if len(source.inputs) == len(numbers) == 1 else None)
    if value is None or isinstance(value, list):
        return None
    with suppress(ValueError):  # ComfyUI takes "20" and 20.0 for 20
        value = convert(value, int, strict=False)
    return checks.count(name, value)


def _upstream(graph: dict[str, Node], start: Node, links: tuple[str, ...]) -> Iterator[Node]:
    """`start`, then the nodes that feed it through these inputs, nearest first."""
    found, seen = [start], {id(start)}
    for node in found:
        yield node
        for link in links:
            if (source := _linked(graph, node.inputs.get(link))) and id(source) not in seen:
                seen.add(id(source))
                found.append(source)


def _linked(graph: dict[str, Node], value: object) -> Node | None:
    return graph.get(str(value[0])) if isinstance(value, list) and value else None
