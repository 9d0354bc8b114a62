"""The callback inside the real LiteLLM: its SDK calling a real Ollama, and its proxy calling stand-in servers."""

import asyncio
import csv
import gc
import importlib.util
import io
import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tasktime import Gpu, LlmWorkload, Model
from tasktime.client import Client, stopwatch
from tests.client.batching_server import CACHED_TOKENS, BatchingServer
from tests.client.gateway import Gateway, silences, teach_early_stops
from tests.client.litellm_proxy import Proxy, deployment
from tests.support.environment import eventually, free_port, missing
from tests.support.server import Server

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("ollama")]
GPU = Gpu("CPU", 24)
DEADLINE = 2
HELLO = [{"role": "user", "content": "Hello"}]
ROUTES = {
    "chat/completions": lambda tokens: {"messages": HELLO, "max_tokens": tokens},
    "completions": lambda tokens: {"prompt": "Hello", "max_tokens": tokens},
    "responses": lambda tokens: {"input": "Hello", "max_output_tokens": tokens},
    "messages": lambda tokens: {"messages": HELLO, "max_tokens": tokens},
}


@pytest.fixture
def litellm(monkeypatch):
    if not importlib.util.find_spec("litellm"):
        missing("the extra litellm")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    yield litellm
    litellm.logging_callback_manager._reset_all_callbacks()


def run(calling):
    """LiteLLM gives a log event that one loop had no time for to the next loop's callbacks, perhaps another test's."""
    from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

    try:
        return asyncio.run(calling)
    finally:
        asyncio.run(GLOBAL_LOGGING_WORKER.flush())


def install(litellm, url, **options):
    from tasktime.client.litellm import TasktimeCallback

    litellm.callbacks = [callback := TasktimeCallback(url, gpu=GPU, **options)]
    return callback


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Its every deadline is `DEADLINE`."""
    limits = {"min_timeout_seconds": DEADLINE, "max_timeout_seconds": DEADLINE}
    with closing(Server(tmp_path_factory.mktemp("service"), **limits)) as running:
        yield running


def address(server):
    return f"127.0.0.1:{server.server_port}"


def teach(service, model, *servers):
    """Tell the service how fast these servers are."""
    samples = [
        {"task_type": "llm", "model": model, "gpu_name": "Stand-in", "gpu_vram": 24, "worker": address(server)}
        | {"input_tokens": 20, "completion_tokens": tokens, "in_flight": others, "model_switched": False}
        | {"duration_seconds": tokens * server.seconds_per_token * (1 + 0.35 * others)}
        for others in (0, 3, 1, 9, 0, 6, 14)
        for tokens in (5, 40, 20, 10)
        for server in servers
    ]
    service.post("/v2/samples", samples)


@pytest.mark.slow
class TestWithOllama:
    @pytest.fixture
    def call(self, ollama):
        messages = [{"role": "user", "content": "Tell a very long story about a swordfish."}]
        return {"model": "ollama_chat/smollm2-135m", "api_base": ollama, "messages": messages, "max_tokens": 8}

    def test_each_kind_of_call_is_reported_once_with_its_tokens_and_without_its_prompt(
        self, litellm, call, serve, tasktime
    ):
        server = serve()
        install(litellm, server.url)
        usage = litellm.completion(**call).usage
        list(litellm.completion(**call, stream=True))
        router = litellm.Router(
            model_list=[{"model_name": "alias", "litellm_params": {k: call[k] for k in ("model", "api_base")}}]
        )

        async def asynchronously():
            await router.acompletion(model="alias", messages=call["messages"], max_tokens=8)
            await asyncio.to_thread(eventually, lambda: server.learned() == 3)

        run(asynchronously())
        exported = tasktime("export").out
        rows = list(csv.DictReader(io.StringIO(exported)))
        assert {(row["model"], row["input_tokens"], row["max_new_tokens"]) for row in rows} == {
            ("smollm2-135m", str(usage.prompt_tokens), "8")
        }
        assert len(rows) == 3 and all(row["in_flight"] for row in rows) and "swordfish" not in exported

    def test_our_deadline_becomes_the_timeout_and_the_timeout_is_reported(self, litellm, call, serve):
        server = serve(min_timeout_seconds=1, max_timeout_seconds=1)
        install(litellm, server.url, set_timeouts=True)
        long_prompt = [{"role": "user", "content": "river stone harbour " * 1200}]

        async def too_slow():
            with pytest.raises(litellm.Timeout):
                await litellm.acompletion(**call | {"model": "ollama_chat/smollm2-360m", "messages": long_prompt})
            await asyncio.to_thread(eventually, lambda: [r["timeouts"] for r in server.get("/v2/records")] == [1])

        run(too_slow())


class TestTheSdk:
    @pytest.fixture
    def gateway(self, service):
        with closing(Gateway(service.url)) as running:
            yield running

    @pytest.fixture
    def box(self):
        with closing(BatchingServer(0.002)) as running:
            yield running

    @pytest.fixture
    def call(self, box):
        return {"model": "openai/sdk", "api_base": box.url, "api_key": "x", "messages": HELLO, "max_tokens": 8}

    def test_a_call_without_max_tokens_gets_the_maximum_and_a_shorter_timeout_of_its_own_stands(
        self, litellm, call, serve
    ):
        callback = install(litellm, serve().url)
        assert 60 <= callback.timeout_for(**call) < 7200
        assert callback.timeout_for(**call | {"max_tokens": None}) == 7200
        assert callback.timeout_for(**call, timeout=5) == 5

    def test_a_call_goes_through_while_the_service_is_down(self, litellm, call, monkeypatch):
        monkeypatch.setenv("TASKTIME_REPORT_TOKEN", "the only token here")
        callback = install(litellm, f"http://127.0.0.1:{free_port()}", set_timeouts=True, route=True)
        assert run(litellm.acompletion(**call)).usage.completion_tokens == 8
        callback.close()

    def test_a_script_that_ends_with_its_call_reports_it(self, litellm, call, serve):
        server = serve()
        script = f"""
import asyncio, litellm, tasktime, tasktime.integrations.litellm as ours
litellm.callbacks = [ours.TasktimeCallback({server.url!r}, gpu=tasktime.Gpu("CPU", 24))]
asyncio.run(litellm.acompletion(**{call!r}))
"""
        subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
        eventually(lambda: server.learned() == 1)

    def test_a_direct_call_is_held_for_one_deadline_and_not_retried_inside_the_sdk(self, litellm, call, box, gateway):
        install(litellm, gateway.url, set_timeouts=True)
        with pytest.raises(litellm.Timeout):
            run(litellm.acompletion(**call | {"model": "openai/hung"}))
        assert box.asked == ["hung"]
        gateway.samples(1, status="timeout", duration_seconds=DEADLINE, timeout_seconds=DEADLINE)

    def test_retries_inside_the_sdk_are_not_learned_as_one_long_timeout(self, litellm, call, box, gateway):
        install(litellm, gateway.url)
        with pytest.raises(litellm.Timeout):
            litellm.completion(**call | {"model": "openai/hung"}, timeout=0.3, max_retries=1)
        assert box.asked == ["hung", "hung"]
        gateway.samples(1, status="timeout", duration_seconds=0.3)

    def test_timed_calls_count_as_load_and_calls_that_were_given_up_do_not(self, litellm, call, box, gateway):
        callback = install(litellm, gateway.url, worker=(worker := address(box)))

        def is_idle():
            gc.collect()
            callback.timeout_for(**call)
            return stopwatch.preview(worker, Model("sdk")).in_flight == 0

        async def give_up():
            hung = asyncio.create_task(litellm.acompletion(**call | {"model": "openai/hung"}))
            await asyncio.to_thread(eventually, lambda: "hung" in box.asked)
            assert stopwatch.preview(worker, Model("sdk")).in_flight == 1
            hung.cancel()
            await asyncio.wait([hung])

        run(give_up())
        next(litellm.completion(**call | {"max_tokens": 500}, stream=True))
        eventually(is_idle)
        with Client(gateway.url) as client, client.timed(Model("sdk"), LlmWorkload(), gpu=GPU, worker=worker):
            litellm.completion(**call)
        gateway.samples(1, in_flight=1, completion_tokens=8)

    def test_a_cache_hit_that_arrives_as_a_span_is_not_learned(self, litellm, call, service, monkeypatch):
        from litellm.integrations.opentelemetry import OpenTelemetry

        provider = TracerProvider(resource=Resource({"tasktime.gpu_name": "CPU", "tasktime.gpu_vram": 24}))
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{service.url}/v1/traces")))
        provider.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
        litellm.callbacks = [OpenTelemetry(tracer_provider=provider)]
        monkeypatch.setattr(litellm, "cache", litellm.Cache())

        def with_usage():
            return [span for span in spans.get_finished_spans() if "gen_ai.usage.output_tokens" in span.attributes]

        async def thrice():
            for count in (1, 2, 3):
                await litellm.acompletion(**call | {"model": "openai/traced"})
                await asyncio.to_thread(eventually, lambda count=count: len(with_usage()) == count)

        run(thrice())
        assert [record["samples"] for record in service.get("/v2/records") if "traced" in record["model"]] == [1]

    def test_a_router_spreads_a_burst_and_forgets_it_afterwards(self, litellm, gateway):
        with closing(BatchingServer(0.01)) as one, closing(BatchingServer(0.01)) as two:
            install(litellm, gateway.url, route=True)
            router = litellm.Router(model_list=[deployment("pair", "openai/pair", box) for box in (one, two)])

            async def burst(size):
                await asyncio.gather(*(router.acompletion("pair", HELLO, max_tokens=30) for _ in range(size)))

            for size in (1, 8, 1):  # the first call loads much of LiteLLM
                run(burst(size))
        counted = [sum(c["in_flight"] for c in body["candidates"]) for body in gateway.bodies("/v2/rankings")]
        assert counted[:4] == [0, 0, 1, 2] and counted[-1] == 0
        assert min(len(one.asked), len(two.asked)) >= 2


@pytest.fixture
def gateway(litellm, server, monkeypatch):
    monkeypatch.setattr("tasktime.client.fail_open.QUICK_SECONDS", 30)
    monkeypatch.setattr("tasktime.integrations.litellm.routing.QUICK_SECONDS", 30)
    with closing(Gateway(server.url)) as running:
        yield running


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tasktime.client"]


class TestDeadlines:
    """The callback knows the server by its address alone, and each call hangs until a limit ends it."""

    @pytest.fixture
    def box(self):
        with closing(BatchingServer(0.002)) as running:
            yield running

    @pytest.fixture
    def call(self, litellm, gateway, box, monkeypatch):
        from tasktime.client.litellm import TasktimeCallback

        call = {"model": "hosted_vllm/hung", "api_base": box.url, "api_key": "x", "messages": HELLO, "max_tokens": 8}
        for provider in ("openai", "hosted_vllm"):  # a first call loads much of LiteLLM
            run(litellm.acompletion(**call | {"model": f"{provider}/first"}))
        box.asked.clear()
        monkeypatch.setenv("TASKTIME_ENDPOINTS", json.dumps({address(box): {"gpu_name": "CPU", "gpu_vram": 24}}))
        litellm.callbacks = [TasktimeCallback(gateway.url, set_timeouts=True)]
        gateway.limits = {"timeout_seconds": 1}
        return call

    @staticmethod
    def times_out(calling):
        with pytest.raises(Exception, match=r"(?i)timeout|timed out"):
            run(asyncio.wait_for(calling, 15))  # this limit's error has no text

    @pytest.mark.parametrize("place", ["a credential", "HOSTED_VLLM_API_BASE", "litellm.api_base"])
    def test_the_address_is_found_where_litellm_finds_it(self, litellm, call, gateway, place, monkeypatch):
        url = call.pop("api_base")
        if place == "a credential":
            stored = litellm.CredentialItem(
                credential_name="c", credential_values={"api_base": url}, credential_info={}
            )
            monkeypatch.setattr(litellm, "credential_list", [stored])
            call["litellm_credential_name"] = "c"
        else:
            (monkeypatch.setattr if "." in place else monkeypatch.setenv)(place, url)
        self.times_out(litellm.acompletion(**call))
        gateway.samples(1, status="timeout", timeout_seconds=1)

    def test_arguments_need_no_names(self, litellm, call, gateway):
        model, messages = call.pop("model"), [{"role": "user", "content": "word " * 2000}]
        del call["messages"]
        self.times_out(litellm.acompletion(model, messages, **call))
        assert gateway.samples(1, status="timeout", model="hung")[0]["input_tokens"] > 2500
        assert run(litellm.acompletion("hosted_vllm/well", HELLO, None, None, 30, **call)).choices

    def test_an_image_counts_as_input_though_only_its_address_is_sent(self, litellm, call, gateway):
        image = {"type": "image_url", "image_url": {"url": "https://example.invalid/fish.png"}}
        litellm.callbacks[0].timeout_for(**call | {"messages": [{"role": "user", "content": [image]}]})
        assert 2000 <= gateway.bodies("/v2/deadlines")[0]["input_tokens"] < 2100

    def test_nor_do_those_of_a_response(self, litellm, call, box, gateway):
        self.times_out(litellm.aresponses("word " * 2000, "openai/hung", api_base=box.url, api_key="x"))
        assert gateway.samples(1, status="timeout", model="hung")[0]["input_tokens"] > 2500

    def test_an_embedding_gets_one(self, litellm, call, box, gateway):
        self.times_out(litellm.aembedding("hosted_vllm/hung", ["Hello"], api_base=box.url, api_key="x"))
        gateway.samples(1, status="timeout", task_type="embedding")
        assert box.asked == ["hung"]

    @pytest.mark.parametrize("own", ["request_timeout", "litellm.request_timeout", "httpx"])
    def test_a_shorter_limit_is_never_lengthened(self, litellm, call, gateway, own, monkeypatch):
        gateway.limits = {"timeout_seconds": 3600}
        if "." in own:
            monkeypatch.setattr(own, 0.3)
        else:
            call |= {"timeout": httpx.Timeout(0.3)} if own == "httpx" else {own: 0.3}
        self.times_out(litellm.acompletion(**call))
        assert litellm.callbacks[0].timeout_for(**call) == call.get("timeout", 0.3)

    def test_a_longer_httpx_timeout_is_shortened(self, litellm, call):
        self.times_out(litellm.acompletion(**call, timeout=httpx.Timeout(3600)))

    def test_so_is_the_timeout_of_a_stream_that_a_router_makes_from_a_whole_answer(self, litellm, call, box):
        router = litellm.Router([deployment("faked", "openai/hung", box, fake_stream=True)], num_retries=0)
        self.times_out(router.acompletion("faked", HELLO, max_tokens=8, stream=True))

    def test_num_retries_is_kept_and_not_multiplied(self, litellm, call, box):
        self.times_out(litellm.acompletion(**call | {"model": "openai/hung"}, num_retries=1))
        assert box.asked == ["hung"] * 2

    @pytest.mark.parametrize("cause", ["synchronous", "by name", "the service gave none"])
    def test_a_call_that_gets_none_is_logged_once(self, litellm, call, box, gateway, caplog, cause):
        call["model"], gateway.is_away = "openai/well", "service" in cause
        for _ in range(2):
            if cause == "synchronous":
                litellm.completion(**call)
            elif cause == "by name":
                run(litellm.aembedding("openai/well", "swordfish", None, None, 30, box.url, api_key="x"))
            else:
                run(litellm.acompletion(**call))
        gateway.is_away = False
        (warning,) = [text for text in warnings_of(caplog) if "no deadline" in text]
        assert cause in warning
        litellm.callbacks[0].close()
        assert "swordfish" not in str(gateway.seen)

    def test_a_call_to_an_unknown_server_is_left_alone_with_one_hint(self, litellm, call, gateway, caplog):
        with closing(BatchingServer(0.002)) as other:
            for _ in range(2):
                run(litellm.acompletion(**call | {"model": "openai/well", "api_base": other.url}))
        (warning,) = warnings_of(caplog)
        assert "list the server under [endpoints]" in warning and not gateway.seen


class TestRouting:
    """Left to itself, the callback would send each lone request to the fast server."""

    @pytest.fixture
    def pair(self, litellm, server, gateway):
        from tasktime.client.litellm import TasktimeCallback

        with closing(BatchingServer(0.001)) as fast, closing(BatchingServer(0.004)) as slow:
            model = f"pair-{fast.server_port}"
            teach(server, model, fast, slow)
            gateway.passes_samples = False
            litellm.callbacks = [callback := TasktimeCallback(gateway.url, gpu=Gpu("Stand-in", 24), route=True)]

            def router(of_fast=None, of_slow=None, **settings):
                both = ((fast, of_fast), (slow, of_slow))
                models = [
                    deployment("pair", server=box, **{"model": f"openai/{model}"} | (own or {}))
                    | {"model_info": {"id": f"id-{box.server_port}"}}
                    for box, own in both
                ]
                return litellm.Router(models, **{"num_retries": 0, "disable_cooldowns": True} | settings)

            yield SimpleNamespace(fast=fast, slow=slow, model=model, router=router)
            callback.close()

    @staticmethod
    def in_turn(router, count, messages=HELLO, model="pair"):
        """How many failed. Each call is logged before the next."""
        from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

        async def calls():
            answers = []
            for _ in range(count):
                answers += await asyncio.gather(
                    router.acompletion(model, messages, max_tokens=8), return_exceptions=True
                )
                await asyncio.sleep(0.01)
                await GLOBAL_LOGGING_WORKER.flush()
            return sum(isinstance(answer, Exception) for answer in answers)

        return run(calls())

    @pytest.mark.parametrize(
        "settings",
        [
            {"enable_pre_call_checks": True},
            {"routing_strategy": "usage-based-routing-v2"},
            {"optional_pre_call_checks": ["enforce_model_rate_limits"]},
        ],
        ids=["before the draw", "in it", "after it"],
    )
    def test_a_deployment_is_preferred_until_its_rate_limit_is_reached(self, pair, settings):
        assert self.in_turn(pair.router({"rpm": 3}, **settings), 6) == 0
        assert (len(pair.fast.asked), len(pair.slow.asked)) == (2, 4)

    def test_tokens_count_as_they_turned_out(self, pair):
        router = pair.router({"tpm": 2000}, routing_strategy="usage-based-routing-v2")
        assert self.in_turn(router, 6, [{"role": "user", "content": "word " * 400}]) == 0  # about 530 tokens each
        assert (len(pair.fast.asked), len(pair.slow.asked)) == (2, 4)

    @pytest.mark.parametrize("limit", ["rpm", "max_parallel_requests"])
    def test_a_burst_keeps_within_a_limit(self, pair, limit):
        router, pair.fast.seconds_per_token = pair.router({limit: 2}), 60

        async def burst():
            calls = asyncio.gather(*(router.acompletion("pair", HELLO, max_tokens=8) for _ in range(6)))
            await asyncio.to_thread(eventually, lambda: len(pair.fast.asked + pair.slow.asked) == 6)
            calls.cancel()

        run(burst())
        assert 1 <= len(pair.fast.asked) <= 2

    def test_litellm_chooses_when_it_has_refused_our_choice(self, pair):
        """Requests that name a deployment by its id use up its limit unseen, as another process's do."""
        router = pair.router({"rpm": 4}, routing_strategy="usage-based-routing-v2", num_retries=1)
        assert self.in_turn(router, 3, model=f"id-{pair.fast.server_port}") == 0
        assert self.in_turn(router, 1) == 0 and len(pair.slow.asked) == 1

    def test_a_deployment_with_no_weight_gets_nothing(self, pair):
        assert self.in_turn(pair.router({"weight": 0}, {"weight": 1}), 5) == 0 and not pair.fast.asked

    def test_equal_weights_leave_the_choice_to_us(self, pair):
        assert self.in_turn(pair.router({"weight": 2}, {"weight": 2}), 6) == 0 and not pair.slow.asked

    def test_a_burst_of_embeddings_spreads_and_is_reported(self, pair, gateway):
        router, pair.fast.seconds_per_token, pair.slow.seconds_per_token = pair.router(), 0.03, 0.03

        async def burst():
            await asyncio.gather(*(router.aembedding("pair", ["Hello"]) for _ in range(12)))
            return await asyncio.to_thread(gateway.samples, 12, task_type="embedding")

        assert max(sample["in_flight"] for sample in run(burst())) > 0
        assert {body["task_type"] for body in gateway.bodies("/v2/rankings")} == {"embedding"}
        assert min(len(pair.fast.asked), len(pair.slow.asked)) >= 3

    def test_calls_that_are_not_followed_are_left_to_litellm(self, pair, gateway):
        router = pair.router()
        for calling in (router.aimage_generation("A fish", "pair"), router.arerank("pair", query="a", documents=["b"])):
            with suppress(Exception):  # the stand-in has no such answers
                run(calling)
        assert pair.fast.asked + pair.slow.asked and not gateway.bodies("/v2/rankings")

    def test_the_router_is_told_where_a_conversation_is_cached(self, pair, gateway):
        router, opening = pair.router(), [{"role": "user", "content": "word " * 2000}]

        def guesses(messages):
            self.in_turn(router, 1, messages)
            return [each["cached_tokens"] for each in gateway.bodies("/v2/rankings")[-1]["candidates"]]

        assert guesses(opening) == [0, 0]
        first, other = guesses([*opening, {"role": "assistant", "content": "la"}, *HELLO])
        assert 2000 < first < 2600 and other == 0
        assert guesses(opening)[0] < 0.9 * first  # the server said that it had next to nothing
        assert "word" not in str(gateway.seen)

    @pytest.mark.parametrize("case", ["today's service", "an old service", "a model's name of its own"])
    def test_a_server_that_fails_loses_its_share_and_wins_it_back(self, pair, server, gateway, case):
        gateway.is_old, pair.fast.is_failing = "old" in case, True
        pair.slow.seconds_per_token, own = 0.001, {}
        if "name" in case:
            teach(server, name := f"{pair.model}-q8", SimpleNamespace(**vars(pair.slow) | {"seconds_per_token": 0.003}))
            own = {"model": f"openai/{name}"}
        router = pair.router(of_slow=own)
        assert 1 <= self.in_turn(router, 12) <= 4
        pair.fast.is_failing = False
        pair.fast.asked.clear()
        eventually(lambda: self.in_turn(router, 5) == 0 and len(pair.fast.asked) >= 3)


@pytest.mark.slow
class TestStreams:
    """The whole task's deadline is an hour, so only a limit on silence can end these."""

    @pytest.fixture
    def gateway(self, gateway):
        gateway.limits = {"timeout_seconds": 3600} | silences(DEADLINE)
        return gateway

    @pytest.fixture
    def box(self):
        with closing(BatchingServer(0.002)) as running:
            yield running

    @pytest.fixture
    def call(self, litellm, gateway, box):
        """A program's first stream loads much of LiteLLM, which may outlast a limit."""
        call = {"model": "openai/first", "api_base": box.url, "api_key": "x", "messages": HELLO, "max_tokens": 8}
        run(self.read(litellm.acompletion(**call, stream=True)))
        box.asked.clear()
        install(litellm, gateway.url, set_timeouts=True)
        return call | {"model": "openai/streamed", "stream": True}

    @staticmethod
    async def read(opening, gateway=None, samples=0):
        """LiteLLM logs from the event loop, so that must outlive the call."""
        try:
            async with asyncio.timeout(120) as limit:
                return [chunk async for chunk in await opening]
        finally:
            assert not limit.expired()
            if gateway:
                await asyncio.to_thread(gateway.samples, samples)

    @pytest.mark.parametrize("hang", ["hung", "mute"], ids=["before the headers", "after them"])
    def test_a_hang_before_the_first_token_leads_to_the_fallback(self, litellm, call, box, gateway, hang):
        models = [deployment(name, f"openai/{name}", box, stream_timeout=3600) for name in (hang, "spare")]
        router = litellm.Router(model_list=models, fallbacks=[{hang: ["spare"]}], num_retries=0)
        chunks = run(self.read(router.acompletion(hang, HELLO, max_tokens=8, stream=True), gateway, 2))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "la " * 8
        assert box.asked == [hang, "spare"]
        (hung,), (spare,) = gateway.samples(1, status="timeout"), gateway.samples(1, status="success")
        assert (hung["model"], hung["outcome.limit_passed"]) == (hang, "first_token")
        assert 0 < spare["outcome.first_token_seconds"] < spare["duration_seconds"]

    @pytest.mark.parametrize("hang", ["hung", "mute"])
    def test_or_to_a_retry(self, litellm, call, box, gateway, hang):
        router = litellm.Router(model_list=[deployment("only", f"openai/{hang}", box)], num_retries=1)
        with pytest.raises(Exception, match=r"(?i)time"):
            run(self.read(router.acompletion("only", HELLO, max_tokens=8, stream=True), gateway, 2))
        assert box.asked == [hang] * 2
        gateway.samples(2, status="timeout", **{"outcome.limit_passed": "first_token"})

    @pytest.mark.parametrize("route", ["completions", "responses", "messages"])
    def test_the_other_routes_get_the_limit_too(self, litellm, call, gateway, route):
        functions = {"completions": litellm.atext_completion, "responses": litellm.aresponses}
        function = functions.get(route, litellm.anthropic.messages.acreate)
        streams = {"litellm_provider": "openai", "mode": "chat", "supports_native_streaming": True}
        litellm.register_model({"openai/mute": streams})  # else LiteLLM asks for a whole response
        where = {"model": "openai/mute", "api_base": call["api_base"], "api_key": "x", "stream": True}
        with suppress(Exception):  # some routes raise, and some send an error event
            run(self.read(function(**where, **ROUTES[route](8)), gateway, 1))
        assert gateway.samples(1, status="timeout")[0]["outcome.limit_passed"] in ("first_token", "stall")

    @pytest.mark.parametrize("route", ["chat/completions", "messages"])
    def test_a_longer_stream_timeout_does_not_win_on_anthropics_api(self, litellm, call, box, gateway, route):
        router = litellm.Router([deployment("a", "anthropic/hung", box, stream_timeout=3600)], num_retries=0)
        function = router.aanthropic_messages if route == "messages" else router.acompletion
        with pytest.raises(Exception, match=r"(?i)time"):
            run(self.read(function(model="a", stream=True, **ROUTES[route](8)), gateway, 1))
        gateway.samples(1, status="timeout", duration_seconds=DEADLINE, **{"outcome.limit_passed": "first_token"})

    def test_a_stall_is_told_from_a_hang(self, litellm, call, gateway):
        with pytest.raises(Exception, match=r"(?i)time"):
            run(self.read(litellm.acompletion(**call | {"model": "openai/stalled"}), gateway, 1))
        (sample,) = gateway.samples(1, **{"outcome.limit_passed": "stall"})
        assert 0 < sample["outcome.first_token_seconds"] < sample["duration_seconds"]

    @pytest.mark.parametrize("own", ["timeout", "stream_timeout", "request_timeout", "litellm.request_timeout"])
    def test_an_operators_shorter_limit_wins(self, litellm, call, gateway, own, monkeypatch):
        gateway.limits |= silences(3600)
        monkeypatch.setattr(own, 0.5) if "." in own else call.update({own: 0.5})
        with pytest.raises(litellm.Timeout):
            run(self.read(litellm.acompletion(**call | {"model": "openai/hung"})))

    def test_a_stream_that_may_have_to_wait_gets_the_whole_deadline(self, litellm, call, box, gateway):
        (callback,) = litellm.callbacks
        assert callback.timeout_for(**call) == DEADLINE
        with Client(gateway.url) as client, client.timed(Model("m"), LlmWorkload(), gpu=GPU, worker=address(box)):
            assert callback.timeout_for(**call) == 3600

    @pytest.mark.parametrize("is_old", [False, True])
    def test_tools_are_stated_to_a_service_that_knows_of_them(self, litellm, call, gateway, is_old):
        gateway.is_old = is_old
        tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
        run(self.read(litellm.acompletion(**call, tools=tools), gateway, 1))
        (sample,) = gateway.samples(1, status="success", timeout_seconds=3600)
        assert gateway.bodies("/v2/deadlines")[0]["has_tools"] and sample.get("has_tools", False) != is_old

    def test_a_large_budget_is_scored_against_the_time_that_was_expected(self, litellm, call, gateway, server):
        whole_budget = teach_early_stops(server, "early", GPU)
        early = call | {"model": "openai/early", "max_tokens": 4096, "seed": 20}
        run(self.read(litellm.acompletion(**early), gateway, 1))
        (sample,) = gateway.samples(1, max_new_tokens=4096, completion_tokens=20)
        assert sample["estimated_seconds"] < whole_budget / 20


@pytest.mark.slow
class TestTheProxy:
    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, service, tmp_path_factory):
        """One proxy serves all of these tests, and each has models of its own."""
        with ExitStack() as stack:
            gateway = stack.enter_context(closing(Gateway(service.url)))
            box, fast, slow = (stack.enter_context(closing(BatchingServer(s))) for s in (0.002, 0.004, 0.012))
            streams = stack.enter_context(closing(BatchingServer(0.01)))
            dead = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}/v1")
            plain = ["whole", "long", "waited", "hung", "hung-first", "hung-second", "third", "mute", "spare"]
            pairs = ["pair", *(f"lone-{number}" for number in range(len(ROUTES)))]
            deployments = [
                *(deployment(name, f"openai/{name}", box) for name in plain),
                deployment("left", "openai/left", streams),
                deployment("stalled", "openai/stalled", stack.enter_context(closing(BatchingServer(0.002)))),
                *(deployment(name, f"openai/{name}", each) for name in (*pairs, "away") for each in (fast, slow)),
                deployment("ordered", "openai/pair", fast, order=2),
                deployment("ordered", "openai/pair", fast, order=2, rpm=99),
                deployment("ordered", "openai/ordered", slow, order=1),
                deployment("limited", "openai/limited", fast, rpm=3),
                deployment("limited", "openai/limited", slow),
                *(deployment("embedder", "openai/embedder", each) for each in (streams, slow)),
                deployment("claude", "anthropic/hung-claude", box, stream_timeout=3600),
                *(deployment("half-dead", "openai/half-dead", each) for each in (dead, box)),
            ]
            for model in (*pairs, "limited"):
                teach(service, model, fast, slow)
            fallbacks = [{"hung-first": ["hung-second", "third"]}, {"mute": ["spare"]}]
            settings = {"fallbacks": fallbacks, "enable_pre_call_checks": True}
            proxy = Proxy(tmp_path_factory.mktemp("proxy"), gateway.url, deployments, **settings)
            stack.callback(proxy.close)

            def post(route, model, tokens=16, **body):
                return proxy.http.post(f"/v1/{route}", json=ROUTES[route](tokens) | {"model": model} | body)

            for route in ROUTES:  # a route's first call loads more of LiteLLM, which may outlast a deadline
                post(route, "long")
            yield SimpleNamespace(gateway=gateway, proxy=proxy, post=post, box=box, fast=fast, slow=slow)

    def test_every_route_is_reported_once_with_its_tokens_and_what_it_was_told(self, rig):
        for route in ROUTES:
            for stream in (False, True):
                assert rig.post(route, "whole", stream=stream).status_code == 200
        told = {"max_new_tokens": 16, "timeout_seconds": DEADLINE, "worker": address(rig.box)}
        samples = rig.gateway.samples(8, model="whole", status="success", completion_tokens=16, **told)
        assert all(sample["duration_seconds"] >= 16 * rig.box.seconds_per_token for sample in samples)
        assert {sample["cached_tokens"] for sample in samples} == {CACHED_TOKENS}
        assert "Hello" not in str(rig.gateway.seen) and "not reported" not in rig.proxy.log.read_text()

    def test_every_route_gets_a_deadline_and_counts_as_load(self, rig):
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda route: rig.post(route, "hung"), ROUTES))
        assert [reply.status_code for reply in replies] == [408] * 4 and rig.box.asked.count("hung") == 4
        samples = rig.gateway.samples(4, model="hung", status="timeout", duration_seconds=DEADLINE)
        assert sorted(sample["in_flight"] for sample in samples) == [0, 1, 2, 3]

    @pytest.mark.parametrize(
        ("route", "field"), [("messages", "system"), ("responses", "instructions"), ("completions", "prompt")]
    )
    def test_all_of_the_input_counts_toward_the_deadline(self, rig, route, field):
        assert rig.post(route, "long", **{field: "word " * 20_000}).status_code == 200
        assert 25_000 < rig.gateway.bodies("/v2/deadlines")[-1]["input_tokens"] < 51_000

    def test_each_attempt_of_a_fallback_is_reported(self, rig):
        assert rig.post("chat/completions", "hung-first").status_code == 200
        for model, status in [("hung-first", "timeout"), ("hung-second", "timeout"), ("third", "success")]:
            rig.gateway.samples(1, model=model, status=status)

    def test_a_stream_that_hangs_before_its_first_token_leads_to_the_fallback(self, rig, monkeypatch):
        monkeypatch.setattr(rig.gateway, "limits", {"timeout_seconds": 3600})
        assert rig.post("chat/completions", "mute", stream=True).text.count("la ") == 16
        assert rig.gateway.samples(1, model="spare")[0]["status"] == "success"

    def test_a_stream_that_its_caller_leaves_teaches_nothing_and_stops_counting(self, rig):
        for route, body in ROUTES.items():
            request = body(60) | {"model": "left", "stream": True}
            with rig.proxy.http.stream("POST", f"/v1/{route}", json=request) as reply:
                assert len(list(zip(range(10), reply.iter_lines(), strict=False))) == 10

        def is_alone():
            assert rig.post("chat/completions", "left", 2).status_code == 200
            return rig.gateway.bodies("/v2/deadlines")[-1]["in_flight"] == 0

        eventually(is_alone, 10)
        rig.post("chat/completions", "left", 90)  # it ends after any of the four would have
        rig.gateway.samples(1, model="left", max_new_tokens=90)
        rig.gateway.samples(0, model="left", max_new_tokens=60)

    def test_a_stream_that_falls_silent_is_a_timeout(self, rig):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda route: rig.post(route, "stalled", stream=True), ROUTES))
        assert [sample["status"] for sample in rig.gateway.samples(4, model="stalled")] == ["timeout"] * 4

    @pytest.mark.parametrize("route", ROUTES)
    def test_the_wait_for_our_deadline_is_not_learned_as_work(self, rig, route):
        rig.gateway.delay_seconds, tokens = 0.4, 20 + len(route)
        began = time.monotonic()
        rig.post(route, "waited", tokens)
        whole, rig.gateway.delay_seconds = time.monotonic() - began, 0
        (sample,) = rig.gateway.samples(1, model="waited", completion_tokens=tokens)
        assert sample["duration_seconds"] <= whole - 0.4

    def test_a_lone_request_goes_to_the_fast_server_and_a_burst_spreads(self, rig):
        for number, route in enumerate(ROUTES):
            rig.post(route, f"lone-{number}")
            assert f"lone-{number}" in rig.fast.asked
        with ThreadPoolExecutor(24) as pool:
            list(pool.map(lambda _: rig.post("chat/completions", "pair", 40), range(24)))
        assert rig.fast.asked.count("pair") > rig.slow.asked.count("pair") > 0

    def test_litellms_own_rules_still_apply(self, rig):
        assert rig.post("chat/completions", "ordered").status_code == 200
        assert "ordered" in rig.slow.asked

    def test_and_so_do_its_rate_limits(self, rig):
        assert {rig.post("chat/completions", "limited").status_code for _ in range(6)} == {200}
        assert 1 <= rig.fast.asked.count("limited") <= 3

    def test_a_burst_of_embeddings_spreads(self, rig):
        body = {"model": "embedder", "input": "word " * 400}
        with ThreadPoolExecutor(30) as pool:
            list(pool.map(lambda _: rig.proxy.http.post("/v1/embeddings", json=body).raise_for_status(), range(30)))
        samples = rig.gateway.samples(30, model="embedder", task_type="embedding")
        assert DEADLINE in [sample.get("timeout_seconds") for sample in samples]  # a busy service may be late for some
        assert rig.gateway.bodies("/v2/rankings")[-1]["input_tokens"] == 500
        assert 5 <= rig.slow.asked.count("embedder") <= 25

    def test_our_limit_ends_a_stream_on_anthropics_api(self, rig):
        rig.post("messages", "claude", stream=True)
        rig.gateway.samples(1, model="hung-claude", status="timeout")

    def test_a_server_that_fails_is_passed_over(self, rig):
        statuses = Counter(rig.post("chat/completions", "half-dead").status_code for _ in range(6))
        assert statuses[200] >= 4

    def test_litellm_chooses_while_the_service_is_away_and_the_timings_follow(self, rig):
        rig.gateway.is_away = True
        statuses = {rig.post("chat/completions", "away", 2).status_code for _ in range(24)}
        rig.gateway.is_away = False
        assert statuses == {200} and "away" in rig.fast.asked and "away" in rig.slow.asked
        rig.gateway.samples(24, model="away")
        eventually(
            lambda: (
                rig.post("completions", "long", 7) and rig.gateway.bodies("/v2/deadlines")[-1]["max_new_tokens"] == 7
            )
        )
