"""`timed(stream=True)` against a real service. Where the clock matters, the test moves it."""

import asyncio
import pickle
import uuid
from contextlib import closing

import httpx
import openai
import pytest

from tasktime import Conditions, Gpu, LlmWorkload, Model
from tasktime.client import AsyncClient, Client, stopwatch
from tests.client.batching_server import BatchingServer
from tests.client.gateway import silences, teach_early_stops

GPU, MODEL, JOB = Gpu("RTX 4090", 24), Model("Qwen"), LlmWorkload(input_tokens=100, max_new_tokens=50)
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "stream": True}
FIRST, GAP, PASSED = (f"outcome.{name}" for name in ("first_token_seconds", "longest_gap_seconds", "limit_passed"))


@pytest.fixture
def worker():
    return uuid.uuid4().hex


@pytest.fixture
def box():
    with closing(BatchingServer(0.002)) as running:
        yield running


class Caller:
    """An enforced stream that gives output when the test says so."""

    @classmethod
    async def start(cls, client, worker):
        self, entered = cls(), asyncio.Event()
        self._ends = asyncio.Event()

        async def call():
            async with client.timed(MODEL, JOB, gpu=GPU, worker=worker, enforce=True, stream=True) as self.run:
                entered.set()
                await self._ends.wait()
                self.run.completion_tokens = 5

        self._task = asyncio.create_task(call())
        await entered.wait()
        return self

    async def finish(self):
        self._ends.set()
        await self._task

    async def error(self):
        with pytest.raises(TimeoutError) as raised:
            await asyncio.wait_for(self._task, 60)
        return str(raised.value)


def play(gateway, scene, **options):
    async def main():
        async with AsyncClient(gateway.url, **options) as client:
            await scene(client)

    asyncio.run(main())


async def beat(clock, caller, gaps):
    """After each gap there is output, and time for the watchers to look."""
    for gap in gaps:
        clock.now += gap
        caller.run.progress()
        await asyncio.sleep(0.05)


def test_a_sample_carries_the_silences_and_no_chunk_calls_the_service(connect, gateway, worker, clock):
    with connect(gateway.url).timed(MODEL, JOB, gpu=GPU, worker=worker, stream=True) as run:
        for gap in (3, 1, 2, *[0] * 100):
            clock.now += gap
            run.progress()
        run.completion_tokens = 5
    gateway.samples(1, duration_seconds=6, **{FIRST: 3, GAP: 2})
    assert len(gateway.seen) == 2


@pytest.mark.parametrize(
    ("gaps", "silent", "passed"), [([], 9, "first_token"), ([1, 1], 9, "stall"), ([1, 1], 0.5, "whole_task")]
)
def test_a_timeout_of_the_callers_own_is_named_for_what_it_cut_short(connect, gateway, clock, gaps, silent, passed):
    with pytest.raises(httpx.ReadTimeout), connect(gateway.url).timed(MODEL, JOB, gpu=GPU, stream=True) as run:
        for gap in gaps:
            clock.now += gap
            run.progress()
        clock.now += silent
        raise httpx.ReadTimeout("slow")
    gateway.samples(1, **{PASSED: passed})


def test_a_call_that_is_no_stream_is_as_it_was(connect, gateway):
    with pytest.raises(TimeoutError), connect(gateway.url).timed(MODEL, JOB, gpu=GPU) as run:
        run.progress()
        assert pickle.loads(pickle.dumps(run)) == run
        raise TimeoutError
    assert FIRST not in gateway.samples(1, **{PASSED: "whole_task"})[0]


def test_a_read_timeout_is_short_only_for_a_request_that_cannot_be_queued(connect, gateway, worker):
    gateway.limits = silences(12, 15) | {"timeout_seconds": 500}
    client, where = connect(gateway.url), {"gpu": GPU, "stream": True}
    with client.timed(MODEL, JOB, worker=worker, **where) as first:
        assert first.read_timeout_seconds == 15
        with client.timed(MODEL, JOB, worker=worker, **where) as second, client.timed(MODEL, JOB, **where) as nowhere:
            assert [run.read_timeout_seconds for run in (first, second, nowhere)] == [500] * 3


@pytest.mark.parametrize("named", [True, False], ids=["a worker", "none"])
@pytest.mark.parametrize(
    ("gaps", "silent", "passed", "words"),
    [
        ([], 101, "first_token", "No first token came in 101.0 s; the limit is 100.0 s"),
        ([1, 0.01], 2, "stall", "The stream stalled for 2.0 s; the limit is 0.1 s"),
        ([1, 0.08, 0.08], 0, "stall", "The stream slowed to a trickle"),
        ([1, *[0.03] * 4], 0.09, "stall", "The stream stalled for 0.1 s, after falling behind; the limit is 0.1 s"),
        ([1], 200, "whole_task", "The stream outlasted max_timeout_seconds, which is 200 s"),
    ],
)
@pytest.mark.parametrize(("usual", "said"), [(4, "4.0"), (0.031, "0.031")])
def test_the_error_says_which_limit_passed(gateway, worker, clock, named, gaps, silent, passed, words, usual, said):
    gateway.limits = silences(100, 0.1, 0.02) | {"max_timeout_seconds": 200, "predicted_seconds": usual}

    async def scene(client):
        caller = await Caller.start(client, worker if named else None)
        await beat(clock, caller, gaps)
        clock.now += silent
        error = await caller.error()
        assert error.startswith(words) and error.endswith(f"Such a call usually takes {said} s in all.")

    play(gateway, scene)
    gateway.samples(1, status="timeout", **{PASSED: passed})


def test_honest_progress_outlasts_the_whole_tasks_deadline(gateway, worker, clock):
    gateway.limits = silences(100, 0.2) | {"timeout_seconds": 1}

    async def scene(client):
        caller = await Caller.start(client, worker)
        await beat(clock, caller, [50, *[0.1] * 12])
        await caller.finish()

    play(gateway, scene)
    gateway.samples(1, status="success")
    assert len(gateway.bodies("/v2/deadlines")) == 1


@pytest.mark.parametrize("overtaken", [False, True], ids=["in order", "sent together and overtaken"])
def test_waiting_behind_progress_is_no_silence_and_a_timeout_ahead_is_no_progress(gateway, worker, clock, overtaken):
    gateway.limits = silences(3, 0.2)

    async def scene(client):
        served = await Caller.start(client, worker)
        clock.now += 0 if overtaken else 2.5
        waiting = await Caller.start(client, worker)
        if overtaken:
            served, waiting = waiting, served
        await beat(clock, served, [0.125] * 32)
        clock.now += 1
        assert "stalled" in await served.error()
        clock.now += 2.25
        assert "No first token came in 7.2 s" in await waiting.error()

    play(gateway, scene)
    gateway.samples(1, queued_seconds=4, **{PASSED: "first_token"})


@pytest.mark.parametrize("trouble", ["is_away", "is_old"])
def test_with_no_limits_on_silence_each_may_last_as_long_as_the_whole_task(gateway, worker, clock, trouble):
    gateway.limits = {"timeout_seconds": 1}

    async def scene(client):
        await (await Caller.start(client, None)).finish()  # its deadline is remembered
        setattr(gateway, trouble, True)
        caller = await Caller.start(client, None)
        assert caller.run.read_timeout_seconds == 1
        await beat(clock, caller, [0.75] * 4)
        clock.now += 2
        assert "stalled for 2.0 s; the limit is 1.0 s" in await caller.error()
        gateway.is_away = False

    play(gateway, scene)
    gateway.samples(1, status="timeout", duration_seconds=5)


def test_an_old_service_is_told_only_what_it_knows(connect, gateway, worker, caplog):
    gateway.is_old, tools = True, Conditions(has_tools=True)
    with connect(gateway.url).timed(MODEL, JOB, gpu=GPU, worker=worker, conditions=tools, stream=True) as run:
        assert run.read_timeout_seconds == run.deadline.timeout_seconds
        run.progress()
        run.completion_tokens = 5
    gateway.samples(1, status="success")
    assert not caplog.records


def test_a_large_budget_is_scored_against_the_time_that_was_expected(connect, gateway, server, worker, clock):
    whole_budget, client, model = teach_early_stops(server, worker, GPU), connect(gateway.url), Model(worker)
    for _ in range(30):
        with client.timed(model, LlmWorkload(input_tokens=20, max_new_tokens=4096), gpu=GPU) as run:
            clock.now += 0.2
            run.completion_tokens = 20
    assert whole_budget > 10
    assert all(sample["estimated_seconds"] == pytest.approx(0.2, rel=0.2) for sample in gateway.samples(30))
    assert next(record.error for record in client.records() if record.model == model) < 0.4


@pytest.mark.parametrize(("model", "passed"), [("fine", None), ("mute", "first_token"), ("stalled", "stall")])
class TestTheOpenAiSdk:
    @pytest.fixture(autouse=True)
    def _reported(self, gateway, model, passed):
        gateway.limits = silences(60) if model == "fine" else silences(1) if model == "mute" else silences(3, 1)
        yield
        (sample,) = gateway.samples(1, status="timeout" if passed else "success")
        assert sample.get(PASSED) == passed and (FIRST in sample) == (model != "mute")

    @staticmethod
    def note(run, chunk):
        if chunk.choices and chunk.choices[0].delta.content:
            run.progress()
        if chunk.usage:
            run.completion_tokens = chunk.usage.completion_tokens

    def test_in_a_thread(self, gateway, box, worker, model):
        with Client(gateway.url) as client, openai.OpenAI(base_url=box.url, api_key="x", max_retries=0) as llm:
            create = llm.chat.completions.create
            list(create(model="first", **CHAT))  # loads much of the SDK
            try:
                with client.timed(MODEL, JOB, gpu=GPU, worker=worker, stream=True) as run:
                    for chunk in create(model=model, timeout=run.read_timeout_seconds, **CHAT):
                        self.note(run, chunk)
            except Exception as error:
                assert stopwatch.is_timeout(error)

    def test_in_asyncio(self, gateway, box, worker, model, passed):
        gateway.limits |= {"first_token_timeout_seconds": 60} if passed == "stall" else {}

        async def scene(client):
            async with openai.AsyncOpenAI(base_url=box.url, api_key="x", max_retries=0) as llm:
                create = llm.chat.completions.create
                assert [chunk async for chunk in await create(model="first", **CHAT)]
                try:
                    async with client.timed(MODEL, JOB, gpu=GPU, worker=worker, enforce=True, stream=True) as run:
                        async for chunk in await create(model=model, **CHAT):
                            self.note(run, chunk)
                except TimeoutError as error:
                    assert "usually takes" in str(error)

        play(gateway, scene)
