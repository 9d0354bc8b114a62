"""Reading a job and its server from the arguments of a LiteLLM call, before any token has been counted."""

import inspect
import json
import os
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import litellm
from litellm.litellm_core_utils.credential_accessor import CredentialAccessor

from tasktime.codec.flat import read_gpu
from tasktime.domain.conditions import UNKNOWN, Conditions
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.workload import LlmWorkload, Workload
from tasktime.measuring.prompts import FIELDS, Prompt
from tasktime.sources.defaults import Defaults
from tasktime.sources.values import output_budget

Arguments = Mapping[str, Any]

ASYNC_CALLS = ("acompletion", "atext_completion", "aresponses", "anthropic_messages", "aembedding")
SYNC_CALLS = ("completion", "text_completion", "responses", "embedding")
"""The kinds of call whose size is known beforehand, by LiteLLM's names."""

_PASSED_ON_TO = {"aembedding": "embedding", "atext_completion": "text_completion"}
"""These have no parameters of their own."""
_NO_PROMPT = [{"role": "user", "content": "prompt"}]
"""What LiteLLM's router gives as the messages of a request for an image, speech or a transcript."""


class Job(NamedTuple):
    prompt: Prompt
    budget: int | None
    is_embedding: bool

    @classmethod
    def of(cls, arguments: Arguments, call_type: str) -> Self:
        prompt = Prompt.of({name: _json(arguments[name]) for name in FIELDS if arguments.get(name)})
        return cls(prompt, output_budget(dict(arguments)), call_type.endswith("embedding"))

    @classmethod
    def being_routed(cls, arguments: Arguments, messages: Any) -> Self | None:
        """`None` for a kind of call that is not followed. LiteLLM's router does not say which kind it is routing."""
        logging_object, function = arguments.get("litellm_logging_obj"), arguments.get("original_generic_function")
        call_type = getattr(function, "__name__", None) or getattr(logging_object, "call_type", None)
        if call_type is None and messages != _NO_PROMPT and "query" not in arguments:
            call_type = "aembedding" if messages is None else "acompletion"
        if call_type not in ASYNC_CALLS:
            return None
        stated = {"messages": messages} if messages else {"input": arguments.get("input") or _input(logging_object)}
        return cls.of({**arguments, **stated}, call_type)

    def workload(self, input_tokens: int) -> Workload:
        if self.is_embedding:
            return Workload.of("embedding", input_tokens=input_tokens)
        return LlmWorkload(input_tokens=input_tokens, max_new_tokens=self.budget)


def positional(call_type: str) -> dict[str, Any]:
    """The arguments that the call was given without names.

    A hook is handed only the keywords. The rest are with LiteLLM's wrapper, which is up the stack, awaiting the hook.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    given = next((frame.f_locals.get("args") for frame in frames if frame.f_code.co_name == "wrapper_async"), None)
    if not given:
        return {}
    names = inspect.signature(getattr(litellm, _PASSED_ON_TO.get(call_type, call_type))).parameters
    return dict(zip(names, given, strict=False))


def model_of(name: str) -> Model:
    """A model is named without its provider's prefix."""
    provider, _, rest = name.partition("/")
    return Model(rest if rest and provider in litellm.provider_list else name)


def provider_of(arguments: Arguments) -> str:
    return arguments.get("custom_llm_provider") or str(arguments.get("model")).partition("/")[0]


def conditions_of(arguments: Arguments) -> Conditions:
    return Conditions(has_tools=True) if arguments.get("tools") or arguments.get("functions") else UNKNOWN


def _input(logging_object: Any) -> Any:
    return getattr(logging_object, "model_call_details", {}).get("input")


def _json(value: object) -> bytes:
    def plain(item: Any) -> Any:  # an earlier answer may be passed back as LiteLLM's own object
        return item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else str(item)

    return json.dumps(value, default=plain, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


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
        api_base = _api_base(arguments)
        fields = self._defaults.behind(api_base, deployment_id(arguments))
        gpu = read_gpu(fields)
        if gpu is None:
            return None
        address = urlsplit(api_base or "").netloc.rpartition("@")[2].lower()
        name = fields.get("worker") or address or None
        return Server(gpu, name if self._named_by_address else fields.get("worker"), name)


def deployment_id(arguments: Arguments) -> str | None:
    found: str | None = (arguments.get("model_info") or {}).get("id")
    return found


def _api_base(arguments: Arguments) -> str | None:
    """LiteLLM looks in these places only after it has called our hook."""
    credential = CredentialAccessor.get_credential_values(arguments.get("litellm_credential_name") or "")
    provider = provider_of(arguments).removeprefix("text-completion-").removesuffix("_chat").upper()
    places = (
        *(stated.get(name) for stated in (arguments, credential) for name in ("api_base", "base_url")),
        litellm.api_base,
        *(os.environ.get(f"{provider}_{name}") for name in ("BASE_URL", "API_BASE")),
        provider == "OLLAMA" and "http://localhost:11434",
    )
    return next((str(place) for place in places if place), None)
