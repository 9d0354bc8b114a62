"""A record's live scores, under both policies."""

import pytest

from tasktime import Settings
from tasktime.domain.sample import Outcome, Sample
from tasktime.estimation.engine import Engine
from tests.estimation.world import GPU, MODEL, llm


@pytest.fixture(params=["adaptive", "relay"])
def engine(request):
    return Engine(Settings(policy=request.param))


def learn(engine, seconds, times=1, **more):
    for _ in range(times):
        engine.learn(Sample(model=MODEL, workload=llm(max_new_tokens=250), gpu=GPU, duration_seconds=seconds, **more))
    return engine.record(0)


def test_timeouts_and_finished_tasks_are_counted_over_the_same_tasks(engine):
    learn(engine, 10, times=9)
    assert learn(engine, 200, timed_out=True).miss_rate is None
    learn(engine, 10, times=10)
    assert learn(engine, 200, timed_out=True).miss_rate == pytest.approx(0.1)


def test_a_task_is_scored_against_what_it_was_really_told(engine):
    learn(engine, 10, times=10)
    record = learn(engine, 10, outcome=Outcome(estimated_seconds=5, timeout_seconds=8))
    assert (record.miss_rate, record.error) == pytest.approx((1, 0.693), abs=1e-3)
    assert learn(engine, 100, outcome=Outcome(timeout_seconds=120)).miss_rate == 0.5


@pytest.mark.parametrize("told", [{}, {"timeout_seconds": 60}])
def test_a_timeout_well_short_of_our_deadline_is_no_miss_of_ours(engine, told):
    learn(engine, 10, times=12)
    record = learn(engine, 30, timed_out=True, outcome=Outcome(**told))
    assert (record.timeouts, record.miss_rate) == (1, 0)


def test_tasks_that_time_out_together_all_count(engine):
    learn(engine, 10, times=15)
    assert learn(engine, 200, times=5, timed_out=True).miss_rate == pytest.approx(0.5)
