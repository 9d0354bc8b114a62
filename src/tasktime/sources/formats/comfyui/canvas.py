"""The size of what a sampler works on, found by following its latent back through every resize and repeat."""

import math
import re
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from tasktime.sources.formats.comfyui.arithmetic import MEGAPIXEL
from tasktime.sources.formats.comfyui.graph import Graph, Node

LATENT_LINKS = ("image_embeds", "latent_image", "latent", "latents", "samples", "video_latent", "av_latent")
PICTURE_LINKS = ("pixels", "image", "images")
_FIRST_OF_TWO = ("samples1", "image1", "samples_to", "destination")
_LINKS = (*LATENT_LINKS, *_FIRST_OF_TWO, *PICTURE_LINKS, "input", "embeds", "pipe", "base_ctx")

_WIDTH = ("width", "empty_latent_width", "image_width", "target_width", "generation_width", "custom_width")
_HEIGHT = tuple(name.replace("width", "height") for name in _WIDTH)
_FRAMES = ("length", "num_frames", "video_frames", "frames", "video_length")
_FACTORS = "scale_by upscale_by scale_factor upscale_factor rescale_factor scale upscale factor multiplier".split()
_RESIZING = ("scale", "resize", "upsampl", "crop", "stitch")
_KEEPS_PROPORTION = (True, "true", "resize", "keep proportion")
_WRITTEN_SIZE = re.compile(r"(\d{2,5}) ?[x×] ?(\d{2,5})")
_FACTOR_IN_NAME = re.compile(r"(?<![\d.])(\d(?:\.\d)?)x|x(\d(?:\.\d)?)(?!\d)", re.IGNORECASE)
_LATENT_CELL = 8


class Canvas(Struct, frozen=True):
    """`None` is a number that the graph does not show, such as the size of a loaded picture."""

    width: int | None = None
    height: int | None = None
    batch: int | None = 1
    frames: int | None = 1
    sized_by: Node | None = None
    """The node that set an unknown size. Two unknown sizes are the same only if this is."""


class Canvases:
    """The canvas that each node of one graph puts out."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.of = cache(self._work_out)

    def _work_out(self, node: Node) -> Canvas:
        source = self._graph.source(node, *_LINKS)
        canvas = self.of(source.node) if source else Canvas(sized_by=node)
        if node.first_of(_FRAMES) and "batch_index" not in node.inputs:
            canvas = replace(canvas, frames=self._count(node, _FRAMES), batch=self._batch_size(node))
        elif source is None:
            canvas = self._origin(node, canvas)
        else:
            canvas = self._rebatched(node, canvas)
        size = self._size(node, canvas)
        if size is not None:
            return replace(canvas, width=size[0], height=size[1], sized_by=None)
        is_resize = node.is_a(*_RESIZING) and not node.is_a("guides")  # cropping guides takes frames off again
        changes_size = is_resize or node.first_of(_WIDTH) or "left" in node.inputs
        return replace(canvas, width=None, height=None, sized_by=node) if changes_size else canvas

    def _origin(self, node: Node, canvas: Canvas) -> Canvas:
        """Where the trail ends at a node that neither makes nor loads one picture, their number is unknown."""
        if node.is_a("loadvideo", "videocomponents"):
            return replace(canvas, frames=None)
        makes_pictures = node.first_of((*_WIDTH, "dimensions", "resolution", "batch_size"))
        loads_one = isinstance(node.inputs.get("image"), str) or (node.is_a("loadimage") and not node.is_a("images"))
        return replace(canvas, batch=self._batch_size(node) if makes_pictures or loads_one else None)

    def _batch_size(self, node: Node) -> int | None:
        return self._count(node, ("batch_size",)) if "batch_size" in node.inputs else 1

    def _rebatched(self, node: Node, canvas: Canvas) -> Canvas:
        graph, batch = self._graph, canvas.batch
        if "batch_index" in node.inputs and "length" in node.inputs:
            first, length = graph.count(node, "batch_index") or 0, graph.count(node, "length")
            if canvas.frames != 1:  # frames picked from a decoded video are pictures
                return replace(canvas, batch=length, frames=1)
            return replace(canvas, batch=batch and length and min(length, max(batch - first, 1)))
        if node.is_a("repeat", "duplicate"):
            times = graph.count(node, "amount", "multiply_by", "repeats", "count")
            return replace(canvas, batch=batch and times and batch * times)
        if node.is_a("batch") and (second := graph.source(node, "samples2", "image2")):
            more = self.of(second.node).batch
            return replace(canvas, batch=batch and more and batch + more)
        return canvas

    def _size(self, node: Node, before: Canvas) -> tuple[int, int] | None:
        """The size that the node sets, if it sets one and the graph shows it."""
        graph = self._graph
        if written := _WRITTEN_SIZE.search(str(graph.value(node, node.first_of(("dimensions", "resolution")) or ""))):
            return int(written[1]), int(written[2])
        if node.first_of(_WIDTH):
            return self._stated_size(node, before)
        if megapixels := 1 if node.is_a("kontextimagescale") else graph.number(node, "megapixels"):
            # Only the area decides the work, so a picture of unknown shape counts as a square.
            width, height = before.width or 1, before.height or 1
            return _scaled(width, height, math.sqrt(abs(megapixels) * MEGAPIXEL / (width * height)))
        if not (before.width and before.height):
            return None
        if longest := graph.number(node, "largest_size", "longer_size"):
            return _scaled(before.width, before.height, longest / max(before.width, before.height))
        if "left" in node.inputs:
            left, right, top, bottom = (graph.count(node, side) or 0 for side in ("left", "right", "top", "bottom"))
            return before.width + left + right, before.height + top + bottom
        factor = self._factor(node) if node.is_a(*_RESIZING) else None
        if factor and graph.source(node, *LATENT_LINKS):
            width, height = _scaled(before.width // _LATENT_CELL, before.height // _LATENT_CELL, factor)
            return width * _LATENT_CELL, height * _LATENT_CELL
        return _scaled(before.width, before.height, factor) if factor else None

    def _stated_size(self, node: Node, before: Canvas) -> tuple[int, int] | None:
        """A side of 0 follows the other in proportion."""
        width, height = self._count(node, _WIDTH), self._count(node, _HEIGHT)
        fits_inside = any(node.inputs.get(name) in _KEEPS_PROPORTION for name in ("keep_proportion", "method"))
        if width is None or height is None:
            return None
        if width and height and not fits_inside:
            return width, height
        if not (before.width and before.height):
            return None
        factors = [new / old for new, old in ((width, before.width), (height, before.height)) if new]
        return _scaled(before.width, before.height, min(factors, default=1))

    def _factor(self, node: Node) -> float | None:
        """An upscaling model's factor is known only from its name, as in `4x_crisp.pth`."""
        if node.first_of(_FACTORS):
            return self._graph.number(node, *_FACTORS)
        loader = self._graph.source(node, "upscale_model")
        name = str(self._graph.value(loader.node, "model_name")) if loader else ""
        found = None if "temporal" in name else _FACTOR_IN_NAME.search(name)
        return float(found[1] or found[2]) if found else None

    def _count(self, node: Node, names: tuple[str, ...]) -> int | None:
        """A number may also be measured from a picture, or be what a resize came to."""
        source = self._graph.source(node, node.first_of(names) or "")
        if not (source and self._graph.source(source.node, *PICTURE_LINKS)):
            return self._graph.count(node, *names)
        if not source.node.is_a("size", *_RESIZING):
            return None
        measured = self.of(source.node)
        if names in (_WIDTH, _HEIGHT):
            return measured.width if names == _WIDTH else measured.height
        return measured.batch and measured.frames and measured.batch * measured.frames


def _scaled(width: int, height: int, factor: float) -> tuple[int, int]:
    return round(width * factor), round(height * factor)
