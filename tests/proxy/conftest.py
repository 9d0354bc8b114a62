from contextlib import ExitStack, closing
from itertools import count

import pytest

from tasktime.domain.identity import UNKNOWN_VRAM
from tests.support.environment import eventually
from tests.support.proxy import Proxy
from tests.support.stand_in import StandIn

_names = count()


@pytest.fixture
def stand_in():
    with ExitStack() as servers:
        yield lambda *models, **how: servers.enter_context(closing(StandIn(*models, **how)))


@pytest.fixture
def start_proxy(tmp_path):
    with ExitStack() as proxies:
        yield lambda *arguments, db=None, **how: proxies.enter_context(closing(Proxy(tmp_path, db, *arguments, **how)))


class Pair:
    """A proxy before two servers. Each test has a model of its own, which `a` runs faster."""

    def __init__(self, proxy, a, b):
        self.proxy, self.a, self.b, self.model = proxy, a, b, f"model-{next(_names)}"
        for server, seconds in ((a, 0.0), (b, 0.15)):
            server.fault, server.first_seconds, server.gap_seconds, server.tokens = None, seconds, 0.0, 5
            server.models, server.word, server.received = [self.model], "hi ", []
            server.outputs_in_a_write, server.fault_after = 1, 2

    def chat(self, path="/v1/chat/completions", **fields):
        return self.proxy.chat(path, **{"model": self.model} | fields)

    def records(self):
        return [record for record in self.proxy.get("/v2/records", limit=1000) if record["model"] == self.model]

    def samples(self):
        return sum(record["samples"] for record in self.records())

    def only(self, server):
        """Change to a model that only that server has. The proxy may already have seen the other list the old one."""
        self.model = f"model-{next(_names)}"
        self.a.models, self.b.models = ([self.model] if each is server else [] for each in (self.a, self.b))
        return server

    def taught(self, gap_seconds):
        """`a` alone, known to stream at just that pace. A pace that is timed here would vary with the machine."""
        self.only(self.a)
        job = {"task_type": "llm", "model": self.model, "input_tokens": 20, "completion_tokens": 11}
        times = {"first_token_seconds": 0.5, "longest_gap_seconds": gap_seconds}
        times["duration_seconds"] = 0.5 + 10 * gap_seconds
        sample = job | times | {"gpu_name": self.a.address, "gpu_vram": UNKNOWN_VRAM}
        self.proxy.post("/v2/samples", [sample] * 50)
        return self.a

    def warm(self):
        """Until `a` has learned its silences, and is first choice."""
        self.only(self.a)
        for _ in range(12):
            self.chat(stream=True)
        self.b.models = [self.model, f"also-{self.model}"]
        self.chat(model=f"also-{self.model}")  # which makes the proxy read the lists again
        eventually(lambda: self.samples() == 12)
        self.a.received, self.b.received = [], []
        return self


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    limits = ["--min-silence-seconds", "1", "--min-timeout-seconds", "1", "--max-request-bytes", "3000000"]
    with (
        closing(StandIn()) as a,
        closing(StandIn()) as b,
        closing(Proxy(tmp_path_factory.mktemp("proxy"), None, a.url, f"{b.url}/v1/", *limits)) as proxy,
    ):
        yield proxy, a, b


@pytest.fixture
def pair(running):
    return Pair(*running)
