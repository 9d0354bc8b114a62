"""The callback inside the real LiteLLM, calling a real Ollama."""

import asyncio
import csv
import importlib.util
import io

import pytest

from tasktime import Gpu
from tests.support.environment import eventually, free_port, missing

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("ollama")]
GPU = Gpu("CPU", 24)


@pytest.fixture
def litellm(monkeypatch):
    if not importlib.util.find_spec("litellm"):
        missing("the extra litellm")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    yield litellm
    litellm.logging_callback_manager._reset_all_callbacks()


@pytest.fixture
def call(ollama):
    messages = [{"role": "user", "content": "Tell a very long story about a swordfish."}]
    return {"model": "ollama_chat/smollm2-135m", "api_base": ollama, "messages": messages, "max_tokens": 8}


def install(litellm, url, **options):
    from tasktime.client.litellm import TasktimeCallback

    litellm.callbacks = [callback := TasktimeCallback(url, gpu=GPU, **options)]
    return callback


def test_each_kind_of_call_is_reported_once_with_its_tokens_and_without_its_prompt(litellm, call, serve, tasktime):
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

    asyncio.run(asynchronously())
    exported = tasktime("export").out
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert {(row["model"], row["input_tokens"], row["max_new_tokens"]) for row in rows} == {
        ("smollm2-135m", str(usage.prompt_tokens), "8")
    }
    assert len(rows) == 3 and "swordfish" not in exported


def test_our_deadline_becomes_the_timeout_and_the_timeout_is_reported(litellm, call, serve):
    server = serve(min_timeout_seconds=1, max_timeout_seconds=1)
    install(litellm, server.url, set_timeouts=True)
    long_prompt = [{"role": "user", "content": "river stone harbour " * 1200}]

    async def too_slow():
        with pytest.raises(litellm.Timeout):
            await litellm.acompletion(**call | {"model": "ollama_chat/smollm2-360m", "messages": long_prompt})
        await asyncio.to_thread(eventually, lambda: [r["timeouts"] for r in server.get("/v2/records")] == [1])

    asyncio.run(too_slow())


def test_a_call_without_max_tokens_gets_the_maximum_and_a_shorter_timeout_of_its_own_stands(litellm, call, serve):
    callback = install(litellm, serve().url)
    assert callback.timeout_for(**call) == 62
    assert (callback.timeout_for(**call | {"max_tokens": None}), callback.timeout_for(**call, timeout=5)) == (7200, 5)


def test_a_call_goes_through_while_the_service_is_down(litellm, call):
    callback = install(litellm, f"http://127.0.0.1:{free_port()}", set_timeouts=True)
    assert asyncio.run(litellm.acompletion(**call)).usage.completion_tokens > 0
    callback.close()
