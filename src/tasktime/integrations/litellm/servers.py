"""Which GPU and worker stand behind a LiteLLM deployment."""

from typing import NamedTuple
from urllib.parse import urlsplit

from tasktime.codec.flat import read_gpu
from tasktime.domain.identity import Gpu
from tasktime.integrations.litellm.requests import Arguments
from tasktime.sources.defaults import Defaults


class Server(NamedTuple):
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
