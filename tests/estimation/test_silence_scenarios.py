"""Streams that hang, and honest ones that look as if they had. The limits must tell them apart on 9 seeds of 10."""

import itertools
import math

import pytest
from msgspec.structs import replace

from tasktime import Conditions, Estimator, LlmWorkload, Settings, Traffic, Workload
from tasktime.domain.sample import Outcome, Sample
from tests.estimation.world import GPU, MODEL, World, on_most_seeds, on_two_seeds, within

TOKEN_SECONDS = 0.02


def prefill_seconds(tokens):
    return 0.1 + tokens / 4000 + (tokens / 20_000) ** 2


class Streams:
    """One worker, one stream at a time, each ended when `Traffic.due` passes."""

    def __init__(self, world, **settings):
        self.world, self.traffic, self.now = world, Traffic(), 0.0
        self.estimator = Estimator(Settings(**settings))

    def deadline(self, tokens=500, **conditions):
        job = LlmWorkload(input_tokens=tokens)
        return self.estimator.deadline(MODEL, job, gpu=GPU, worker="box", conditions=Conditions(**conditions))

    def run(self, tokens=None, *, wait=0.0, gaps=None, pause=1.0, **stated):
        """Returns for how long it was held if it was ended, and `None` if it finished."""
        random, began = self.world.random, self.now + pause
        job = LlmWorkload(input_tokens=tokens or random.randint(100, 1000))
        run = self.traffic.start("box", MODEL, job, at=began)
        where = {"gpu": GPU, "worker": "box"}
        deadline = self.estimator.deadline(MODEL, job, conditions=replace(run.conditions, **stated), **where)
        gaps = gaps or [self.world.noisy(TOKEN_SECONDS) for _ in range(random.randint(10, 40))]
        first = self.world.noisy(prefill_seconds(job.input_tokens)) + wait
        self.now, outputs, killed = began, 0, False
        for gap in itertools.chain([first], gaps):
            if killed := self.now + gap > (due := self.traffic.due(run, deadline)):
                self.now = due
                break
            self.now, outputs = self.now + gap, outputs + 1
            self.traffic.progress(run, at=self.now)
        where["conditions"] = replace(self.traffic.finish(run, at=self.now, timed_out=killed), **stated)
        where["first_token_seconds"] = first if outputs else None
        if killed:
            self.estimator.observe_timeout(MODEL, job, after_seconds=self.now - began, **where)
            return self.now - began
        done = replace(job, completion_tokens=outputs)
        self.estimator.observe(MODEL, done, duration_seconds=self.now - began, longest_gap_seconds=max(gaps), **where)
        return None

    def warm(self, count=60, **more):
        assert [self.run(**more) for _ in range(count)] == [None] * count
        return self


@on_most_seeds
def test_a_hung_stream_is_ended_at_the_least_silence_and_a_second_attempt_gets_longer(world):
    streams = Streams(world).warm()
    assert [streams.run(wait=math.inf) for _ in range(2)] == pytest.approx([10, 15])
    assert streams.run() is None
    assert streams.run(gaps=[0.02, math.inf]) == pytest.approx(10.3, abs=0.3)
    assert streams.run() is None
    assert (streams.deadline().first_token_timeout_seconds, streams.deadline().stall_timeout_seconds) == (10, 10)


def test_before_anything_is_learned_the_limits_are_minutes(world):
    deadline = Streams(world).deadline()
    assert deadline.timeout_seconds == 7200
    assert 240 < deadline.first_token_timeout_seconds < 600 and deadline.stall_timeout_seconds == 60


@pytest.mark.parametrize("tasks", [0, 3])
def test_until_then_a_load_that_is_announced_is_not_allowed_for_twice(world, tasks):
    streams = Streams(world).warm(tasks)
    loading, loaded = (streams.deadline(model_switched=each).first_token_timeout_seconds for each in (True, False))
    assert loading == loaded


@on_most_seeds
def test_a_silent_tool_call_is_spared_and_lengthens_no_other_limit(world):
    streams = Streams(world).warm()
    unlearned = streams.deadline(has_tools=True)
    assert unlearned.stall_timeout_seconds == unlearned.first_token_timeout_seconds == unlearned.timeout_seconds
    killed = 0
    for _ in range(300):
        silence = world.random.uniform(20, 45) if world.random.random() < 0.2 else TOKEN_SECONDS
        killed += streams.run(gaps=[TOKEN_SECONDS] * 10 + [silence], has_tools=True) is not None
    assert killed <= 1
    assert 45 < streams.deadline(has_tools=True).stall_timeout_seconds < 600
    assert streams.deadline().stall_timeout_seconds == 10


@on_most_seeds
def test_a_trickle_is_ended_and_a_long_honest_stream_is_not(world):
    streams = Streams(world).warm()
    assert streams.run(gaps=[5.0] * 1000) < 20
    streams.warm(1)
    assert streams.run(gaps=[2 * TOKEN_SECONDS] * 20_000) is None
    assert streams.deadline().timeout_seconds < 800


def test_only_the_maximum_ends_a_stream_that_makes_progress(world):
    assert Streams(world, max_timeout_seconds=100).warm().run(gaps=[TOKEN_SECONDS] * 9000) == pytest.approx(100)


@on_most_seeds
def test_a_long_prompt_after_short_ones_is_spared_and_then_learned(world):
    streams = Streams(world).warm()
    assert prefill_seconds(100_000) == pytest.approx(50.1)
    for _ in range(30):
        assert streams.run(100_000) is None
        streams.warm(3)
    assert 55 < streams.deadline(100_000).first_token_timeout_seconds < 300
    assert streams.deadline(100_000, cached_tokens=99_500).first_token_timeout_seconds == 10
    assert streams.deadline().first_token_timeout_seconds == 10
    estimate = streams.estimator.estimate(MODEL, LlmWorkload(input_tokens=100_000), gpu=GPU)
    assert within(estimate.first_token_seconds, 50.1, 0.3)


@on_two_seeds
def test_preempted_requests_come_to_be_spared(world):
    streams = Streams(world).warm()
    gaps = [[0.02] * 5 + [world.random.uniform(15, 30) if world.random.random() < 0.03 else 0.02] for _ in range(2000)]
    killed = [streams.run(gaps=each) is not None for each in gaps]
    assert sum(killed[1000:]) <= 2


@on_two_seeds
def test_hangs_do_not_lengthen_the_limits(world):
    streams = Streams(world).warm()
    held = [streams.run(wait=math.inf if number % 50 == 0 else 0) for number in range(3000)]
    assert sorted(filter(None, held))[-3] == pytest.approx(10)


@pytest.mark.parametrize("how", [{"model_switched": True}, {"pause": 600}])
@on_most_seeds
def test_a_model_load_is_covered_only_where_one_may_come(world, how):
    streams = Streams(world).warm()
    for _ in range(15):
        assert streams.run(wait=world.noisy(40), **how) is None
        streams.warm(5)
    assert streams.deadline(model_switched=False).first_token_timeout_seconds == 10


@on_most_seeds
def test_the_first_token_tells_input_from_output_where_jobs_are_alike(world):
    job = LlmWorkload(input_tokens=8000, completion_tokens=200)
    for _ in range(50):
        first = world.noisy(6)
        world.completed(job, first + world.noisy(4), first_token_seconds=first)
    assert within(world.estimator.coefficients("llm", MODEL, gpu=GPU)["seconds_per_output_token"], 0.02, 0.1)
    assert within(world.estimator.records()[0].first_token_seconds, 6, 0.1)


def test_the_relay_policy_gives_the_whole_deadline_for_both(world):
    deadline = World(0, policy="relay").estimator.deadline(MODEL, LlmWorkload(), gpu=GPU)
    assert deadline.first_token_timeout_seconds == deadline.stall_timeout_seconds == deadline.timeout_seconds


@on_most_seeds
def test_one_slow_warm_up_does_not_set_the_limits(world):
    streams = Streams(world)
    streams.run(5, wait=30)
    assert streams.warm().deadline().first_token_timeout_seconds == 10
    assert streams.estimator.estimate(MODEL, LlmWorkload(input_tokens=5), gpu=GPU).first_token_seconds < 0.5


def test_a_heartbeats_first_rise_is_not_taken_for_an_exact_first_token(world):
    engine = world.estimator._engine()
    for _ in range(100):
        job = LlmWorkload(input_tokens=500, completion_tokens=world.random.randint(300, 600))
        late = {"outcome": Outcome(first_token_seconds=5), "source": "tasks"}
        engine.learn(Sample(model=MODEL, workload=job, gpu=GPU, duration_seconds=job.completion_tokens / 50, **late))
    assert within(world.estimate(LlmWorkload(input_tokens=500, completion_tokens=4000)), 80, 0.1)


def test_a_type_that_nothing_is_known_of_gets_the_maximum_for_its_silences_too():
    deadline = Estimator().deadline(MODEL, Workload.of("speech", audio_seconds=30), gpu=GPU)
    assert deadline.first_token_timeout_seconds == deadline.stall_timeout_seconds == deadline.timeout_seconds == 7200
