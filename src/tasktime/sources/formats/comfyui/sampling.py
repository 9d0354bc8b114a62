"""Which nodes sample, with which model, and for how many steps."""

import re
from functools import cache
from typing import NamedTuple

from tasktime.sources.formats.comfyui.canvas import LATENT_LINKS, PICTURE_LINKS
from tasktime.sources.formats.comfyui.graph import Graph, Node

_MODEL_LINKS = ("model", "guider", "unet", "model1", "model_high_noise", "pipe", "basic_pipe", "pipeline", "base_ctx")
_STEPS = ("steps", "num_inference_steps", "steps_total", "total_steps")
_CHECKPOINT = ("ckpt_name", "unet_name", "gguf_name", "base_ckpt_name", "model_name", "model_path", "model")
_WEIGHTS_FILE = (".safetensors", ".gguf", ".ckpt", ".sft", ".pt", ".pth")
_ADD_ON = re.compile("vae|clip|lora|encoder|control")
_SAMPLES_IN_PIECES = re.compile(r"detailer|ultimatesd|iterative.*upscale|hi(gh)?res.?fix|supir|seedvr|tiled.?k?sampl")
_SIGMA = re.compile(r"\d*\.?\d+(?:e-?\d+)?")
_SHORTENED_BY_DENOISE = ("alignyoursteps", "gitsscheduler", "optimalsteps")


class Checkpoint(NamedTuple):
    name: str | None
    animated: bool = False
    """A motion module makes the pictures of a batch the frames of one video."""


class Sampling:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.checkpoint = cache(self._find_checkpoint)
        self._scheduled = cache(self._count_scheduled)

    def is_sampler(self, node: Node) -> bool:
        has_canvas = self._graph.source(node, *LATENT_LINKS) or node.is_a("sampler")
        return bool(has_canvas) and self._takes_steps(node) and not node.is_a("scheduler")

    def cannot_be_sized(self, node: Node) -> bool:
        """Whether it samples tiles or found regions, whose number and size the graph does not show."""
        if _SAMPLES_IN_PIECES.search(node.class_type.lower()):
            return True
        if "tile_width" in node.inputs and self._graph.source(node, *_MODEL_LINKS):
            return True
        return self._takes_steps(node) and not self.is_sampler(node) and bool(self._graph.source(node, *PICTURE_LINKS))

    def steps(self, sampler: Node) -> int | None:
        """The part of its schedule that this sampler runs."""
        graph = self._graph
        scheduler = graph.source(sampler, "scheduler")
        node = scheduler.node if scheduler and "start_step" in scheduler.node.inputs else sampler
        sigmas = graph.source(node, "sigmas")
        total = self._scheduled(*sigmas) if sigmas else graph.count(node, *_STEPS)
        first = self._bound(node, 0, "start_at_step", "start_step")
        last = self._bound(node, -1, "end_at_step", "end_step")
        if total is None or first is None or last is None:
            return None
        if graph.number(node, "denoise") == 0:  # any other denoise runs all its steps, on a longer schedule
            return 0
        strength = graph.number(node, "denoise_strength")
        if strength is not None and strength < 1:  # the wrappers of video models leave out the first steps
            first = total - int(total * strength) - ("start_step" in node.inputs)
        last = total if last < 0 else min(last, total)
        return max(last - max(first, 0), 0)

    def _takes_steps(self, node: Node) -> bool:
        return bool(node.first_of((*_STEPS, "sigmas")) and self._graph.source(node, *_MODEL_LINKS))

    def _bound(self, node: Node, otherwise: int, *names: str) -> int | None:
        return self._graph.count(node, *names) if node.first_of(names) else otherwise

    def _count_scheduled(self, node: Node, slot: int) -> int | None:
        """The steps in a node's sigmas. A split puts out the first part of a schedule, and then the rest."""
        graph = self._graph
        source, denoise = graph.source(node, "sigmas"), graph.number(node, "denoise")
        if source is None:
            if isinstance(written := node.inputs.get("sigmas"), str):
                return len(_SIGMA.findall(written)) - 1
            steps = graph.count(node, *_STEPS)
            if steps and denoise is not None and (denoise == 0 or node.is_a(*_SHORTENED_BY_DENOISE)):
                return round(steps * denoise)
            return steps
        whole = self._scheduled(*source)
        if whole is None or node.first_of(_STEPS):  # it adds steps wherever the sigmas have certain values
            return None
        if not node.is_a("split"):
            return whole
        at = graph.count(node, "step") if denoise is None else whole - round(whole * denoise)
        if at is None:
            return None
        return min(at, whole) if slot == 0 else max(whole - at, 0)

    def _find_checkpoint(self, node: Node) -> Checkpoint:
        """LoRAs and other add-ons take a model and pass it on, so the checkpoint is at the far end of the chain."""
        if source := self._graph.source(node, *_MODEL_LINKS):
            found = self.checkpoint(source.node)
            if found.name:
                return Checkpoint(found.name, found.animated or node.is_a("animatediff", "ade_"))
        for key in _CHECKPOINT:
            if isinstance(name := self._graph.value(node, key), str):
                return Checkpoint(name)
        for key, name in node.inputs.items():
            if isinstance(name, str) and name.lower().endswith(_WEIGHTS_FILE) and not _ADD_ON.search(key.lower()):
                return Checkpoint(name)
        return Checkpoint(None)
