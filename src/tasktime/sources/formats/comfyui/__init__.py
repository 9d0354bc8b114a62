"""ComfyUI's `/history`. Custom nodes rename classes, so nodes are known mostly by their inputs and links."""

from tasktime.sources.formats.comfyui.history import read, recognises

__all__ = ["read", "recognises"]
