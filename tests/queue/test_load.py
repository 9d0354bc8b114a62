"""The queue counts each worker's load, and its deadlines move with it."""

import pytest

from tasktime import Conditions, LlmWorkload
from tasktime.domain.sample import Sample
from tests.queue.harness import GPU, JOB, MODEL

ALONE_SECONDS, BURST = 10, 36


def after_quiet_tasks(make, **settings):
    fleet = make(min_timeout_seconds=0, target_miss_rate=0.01, **settings)
    done = LlmWorkload(input_tokens=100, completion_tokens=50)
    quiet = Conditions(in_flight=0, model_switched=False)
    for number in range(200):
        seconds = ALONE_SECONDS * (0.95 + number % 5 / 40)
        fleet.engine.learn(
            Sample(model=MODEL, workload=done, gpu=GPU, duration_seconds=seconds, conditions=quiet, worker="w")
        )
    return fleet


def start_burst(fleet):
    names = [f"t{number}" for number in range(BURST)]
    for name in names:
        fleet.create(name, JOB), fleet.start(name)
    return names


def test_the_first_burst_on_a_batching_server_kills_nothing_and_is_learned_with_its_load(make):
    fleet = after_quiet_tasks(make)
    names, seconds = start_burst(fleet), ALONE_SECONDS * (1 + 0.35 * (BURST - 1))
    first_timeout = fleet.get("t0").run.timeout_seconds
    for _ in range(10):
        fleet.wait(seconds / 10)
    assert first_timeout < seconds < fleet.get("t0").run.timeout_seconds
    assert {fleet.finish(name, 50).status for name in names} == {"succeeded"}
    met = [(sample.conditions.in_flight, sample.conditions.mean_in_flight) for sample in fleet.log()]
    assert met == [(number, BURST - 1) for number in range(BURST)]


def test_a_task_that_hangs_in_a_burst_is_still_stopped(make):
    fleet = after_quiet_tasks(make)
    hung, *others = start_burst(fleet)
    fleet.wait(130)
    for name in others:
        fleet.finish(name, 50)
    for _ in range(20):
        fleet.wait(100)
    assert fleet.get(hung).reason == "execution_timeout"


@pytest.mark.parametrize("settings", [{"policy": "relay"}, {"max_timeout_seconds": 40}])
def test_a_deadline_moves_neither_under_relay_nor_past_the_maximum(make, settings):
    fleet = after_quiet_tasks(make, **settings)
    start_burst(fleet)
    longest = settings.get("max_timeout_seconds") or fleet.get("t0").run.timeout_seconds
    fleet.wait(longest - 1), fleet.wait(2)
    assert fleet.get("t0").reason == "execution_timeout"


def test_live_scores_use_the_deadline_that_was_issued_even_where_it_is_not_enforced(make):
    fleet = after_quiet_tasks(make, enforce_deadlines=False)
    fleet.create()
    timeout = fleet.start().run.timeout_seconds
    fleet.wait(timeout + 1), fleet.finish()
    (sample,) = fleet.log()
    fleet.engine.learn(sample)
    assert (sample.outcome.timeout_seconds, fleet.engine.history(0)[-1].timeout_seconds) == (timeout, timeout)
