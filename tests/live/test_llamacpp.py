"""Enforced streams on a real llama.cpp that serves one request at a time, through the real OpenAI SDK."""

import asyncio
import os
import signal
import time

import openai
import pytest

from tasktime import Gpu, LlmWorkload, Model, Settings
from tasktime.client import AsyncClient, fail_open
from tests.support.environment import missing
from tests.support.llamacpp import llama_server

pytestmark = [pytest.mark.live, pytest.mark.slow, pytest.mark.xdist_group("ollama")]
MODEL, GPU, CALLERS = Model("smollm2-135m"), Gpu("CPU", 24), 8
LEAST_SILENCE = Settings().min_silence_seconds


def test_no_queued_request_is_killed_and_a_stopped_server_frees_every_caller(serve, monkeypatch):
    """With `-s` it prints the times that it saw."""
    monkeypatch.setattr(fail_open, "QUICK_SECONDS", 30)
    gguf = os.environ.get("TEST_GGUF") or missing("TEST_GGUF, a small model for llama.cpp")
    service, runs = serve(), []

    async def ask(client, llm, tokens, on_output):
        job, hello = LlmWorkload(input_tokens=31, max_new_tokens=tokens), [{"role": "user", "content": "Count."}]
        options = {"stream_options": {"include_usage": True}, "extra_body": {"ignore_eos": True}, "temperature": 0}
        async with client.timed(MODEL, job, gpu=GPU, worker=str(llm.base_url), enforce=True, stream=True) as run:
            runs.append(run)
            began, first = time.monotonic(), None
            reply = await llm.chat.completions.create(
                model="any", messages=hello, max_tokens=tokens, stream=True, **options
            )
            async for chunk in reply:
                if chunk.choices and chunk.choices[0].delta.content:
                    run.progress()
                    first = first or time.monotonic() - began
                    on_output()
                if chunk.usage:
                    run.completion_tokens = chunk.usage.completion_tokens
        return first / run.deadline.first_token_timeout_seconds

    async def main(url, process):
        async with (
            AsyncClient(service.url) as client,
            openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0, timeout=600) as llm,
        ):

            def burst(tokens, on_output=lambda: None, **options):
                runs.clear()
                return asyncio.gather(*(ask(client, llm, tokens, on_output) for _ in range(CALLERS)), **options)

            def longest_limit():
                return max(max(r.deadline.first_token_timeout_seconds, r.deadline.stall_timeout_seconds) for r in runs)

            for _ in range(20):
                await burst(3)
                if longest_limit() < 2 * LEAST_SILENCE:
                    break
            tokens = 32
            for _ in range(4):
                if (waited := max(await burst(tokens))) > 1.2:  # a fixed limit would have killed the last
                    break
                tokens = min(round(tokens * 1.5 / waited), 900)
            assert [record.timeouts for record in await client.records()] == [0]

            stopped_at = []

            def stop():
                if len(runs) == CALLERS and not stopped_at:
                    process.send_signal(signal.SIGSTOP)
                    stopped_at.append(time.monotonic())

            errors = await burst(900, stop, return_exceptions=True)
            print(f"Waited {waited:.1f} limits. Freed in {time.monotonic() - stopped_at[0]:.1f} s.", *errors, sep="\n")
            process.send_signal(signal.SIGCONT)
            assert longest_limit() < 2 * LEAST_SILENCE and all(type(error) is TimeoutError for error in errors)
            (record,) = await client.records()
            assert record.timeouts_by_limit == {"stall": 1, "first_token": CALLERS - 1}

    with llama_server(gguf, slots=1) as running:
        asyncio.run(main(*running))
