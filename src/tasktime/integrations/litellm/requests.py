"""Reading a job from the arguments of a LiteLLM call, before any token has been counted."""

from collections.abc import Mapping
from typing import Any

from litellm import provider_list

from tasktime.domain.identity import Model
from tasktime.domain.workload import LlmWorkload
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
    return Model(rest if rest and provider in provider_list else name)


def workload_of(arguments: Arguments) -> LlmWorkload:
    tokens = _tokens([arguments.get(name) for name in _INPUTS])
    return LlmWorkload(input_tokens=round(tokens), max_new_tokens=output_budget(dict(arguments)))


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
