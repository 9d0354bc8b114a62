"""Reading a job and its server from the arguments of a LiteLLM call, before any token has been counted."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import litellm

from tasktime.codec.flat import read_gpu
from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.workload import LlmWorkload
from tasktime.sources.defaults import Defaults
from tasktime.sources.values import output_budget

Arguments = Mapping[str, Any]

# Prose has about 4 bytes a token, and code or other scripts fewer, so this errs toward a longer deadline.
FEWEST_BYTES_PER_TOKEN = 2
TOKENS_PER_IMAGE = 2000

_INPUTS = ("system", "instructions", "messages", "input", "prompt", "suffix", "tools")
"""Between them, these hold the input of a chat, a completion, a response and an Anthropic message."""
_IMAGE_TYPES = ("image", "image_url", "input_image")


def model_of(name: str) -> Model:
    """A model is named without its provider's prefix."""
    provider, _, rest = name.partition("/")
    return Model(rest if rest and provider in litellm.provider_list else name)


def workload_of(arguments: Arguments) -> LlmWorkload:
    tokens = _tokens([arguments.get(name) for name in _INPUTS])
    return LlmWorkload(input_tokens=round(tokens), max_new_tokens=output_budget(dict(arguments)))


def conditions_of(arguments: Arguments) -> Conditions:
    return Conditions(has_tools=True) if arguments.get("tools") or arguments.get("functions") else UNKNOWN


def own_read_timeout(arguments: Arguments) -> Any:
    """The limit that LiteLLM would put on each silence of a stream."""
    stated = (arguments.get(name) for name in ("stream_timeout", "timeout", "request_timeout"))
    return next(filter(None, stated), None) or litellm.request_timeout  # type: ignore[attr-defined]


def own_timeout(arguments: Arguments) -> float | None:
    timeout = arguments.get("timeout")
    return timeout if isinstance(timeout, int | float) and timeout > 0 else None


def _tokens(value: object) -> float:
    """A server counts an image among the input tokens, so this does too."""
    if value is None:
        return 0
    if isinstance(value, str):
        return len(value.encode(errors="replace")) / FEWEST_BYTES_PER_TOKEN
    if hasattr(value, "model_dump"):  # an earlier answer, passed back as LiteLLM's own object
        return _tokens(value.model_dump(exclude_none=True))
    if isinstance(value, Mapping):
        return TOKENS_PER_IMAGE if value.get("type") in _IMAGE_TYPES else _tokens(list(value.items()))
    if isinstance(value, list | tuple):
        return sum(_tokens(item) for item in value)
    return 1  # a number, which in a prompt is one token's id


class Server(NamedTuple):
    """What stands behind a deployment."""

    gpu: Gpu
    worker: str | None
    name: str | None
    """What its load is counted under: the worker, else the address."""


class Servers:
    """With `named_by_address`, a server that has no worker's name takes its address as one."""

    def __init__(self, defaults: Defaults, *, named_by_address: bool) -> None:
        self._defaults, self._named_by_address = defaults, named_by_address

    def behind(self, arguments: Arguments) -> Server | None:
        """`None` if its GPU is unknown."""
        api_base = arguments.get("api_base") or arguments.get("base_url")
        fields = self._defaults.behind(api_base, (arguments.get("model_info") or {}).get("id"))
        gpu = read_gpu(fields)
        if gpu is None:
            return None
        address = urlsplit(api_base or "").netloc.rpartition("@")[2].lower()
        name = fields.get("worker") or address or None
        return Server(gpu, name if self._named_by_address else fields.get("worker"), name)
