"""When `Traffic` says that a stream is overdue."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from tasktime import Estimator, InvalidInput, LlmWorkload, Traffic
from tests.estimation.world import GPU, MODEL

JOB = LlmWorkload(input_tokens=100)
UNLEARNED = Estimator().deadline(MODEL, JOB, gpu=GPU)
DEADLINE = replace(UNLEARNED, first_token_timeout_seconds=10, stall_timeout_seconds=5, trickle_seconds=1)


def started(count, worker="box"):
    traffic = Traffic()
    return traffic, [traffic.start(worker, MODEL, JOB, at=0) for _ in range(count)]


def test_a_run_is_due_after_its_first_limit_and_then_after_each_output():
    traffic, (run,) = started(1)
    due = [traffic.due(run, DEADLINE)]
    for at in (3, 3.5, 4):
        traffic.progress(run, at=at)
        due.append(traffic.due(run, DEADLINE))
    assert due == [10, 8, 8.5, 9]


def test_only_runs_ahead_on_the_same_worker_restart_the_clock_and_only_before_the_first_output():
    traffic, (ahead, run, behind) = started(3)
    traffic.progress(traffic.start("other", MODEL, JOB, at=0), at=1)
    traffic.progress(behind, at=2)
    assert traffic.due(run, DEADLINE) == 10
    traffic.progress(ahead, at=4)
    assert traffic.due(run, DEADLINE) == 14
    traffic.progress(run, at=13)
    traffic.finish(ahead, at=15)
    assert traffic.due(run, DEADLINE) == 18
    assert traffic.finish(run, at=16).queued_seconds == 4


@pytest.mark.parametrize(("timed_out", "due"), [(False, 19), (True, 10)])
def test_a_run_that_times_out_is_no_sign_of_life(timed_out, due):
    traffic, (ahead, run) = started(2)
    traffic.finish(ahead, at=9, timed_out=timed_out)
    assert traffic.due(run, DEADLINE) == due


@pytest.mark.parametrize(("later", "due"), [(0, 5 + 2), (9, 5 + 8)])
def test_slow_outputs_are_a_trickle_unless_more_load_explains_them(later, due):
    traffic, (run, *_) = started(1 + later)
    for at in (0, 4, 8):
        traffic.progress(run, at=at)
    assert traffic.due(run, DEADLINE) == due


def test_a_deadline_with_no_silences_is_the_whole_tasks():
    traffic, (run,) = started(1)
    assert traffic.due(run, replace(DEADLINE, first_token_timeout_seconds=None, timeout_seconds=77)) == 77
    with pytest.raises(InvalidInput, match="deadline"):
        traffic.due(run, 30)


@pytest.mark.parametrize("seed", range(20))
def test_the_clock_and_the_longest_silence_are_those_of_looking_at_every_run(seed):
    draw, traffic, runs = random.Random(seed), Traffic(), {}
    traffic.progress(traffic.start("box", MODEL, JOB, at=0), at=0)
    for now in range(1, 300):
        if not runs or draw.random() < 0.3:
            runs[traffic.start("box", MODEL, JOB, at=now)] = {"signs": [now], "first": None}
            continue
        run, ends = draw.choice(list(runs)), draw.random() < 0.4
        for other, state in runs.items():
            if other.number > run.number and not state["first"]:
                state["signs"].append(now)
        if not ends:
            traffic.progress(run, at=now)
            runs[run]["first"] = runs[run]["first"] or now
        else:
            queued, state = traffic.finish(run, at=now).queued_seconds or 0, runs.pop(run)
            times = [*state["signs"], state["first"]] if state["first"] else [0, 0]
            assert queued == times[-1] - times[0] - max(b - a for a, b in pairwise(times))
        waiting = {each: state["signs"][-1] + 10 for each, state in runs.items() if not state["first"]}
        assert {each: traffic.due(each, DEADLINE) for each in waiting} == waiting
