"""Where a job finishes first."""

import pytest

from tasktime import Candidate, Conditions, Estimator, Gpu, InvalidInput, LlmWorkload, Model

MODEL, JOB = Model("m"), LlmWorkload(input_tokens=100, completion_tokens=100)
FAST, SLOW, NEW = Gpu("fast", 80), Gpu("slow", 24), Gpu("new", 48)


def teach(estimator, gpu, seconds, times=20, model=MODEL, **how):
    for _ in range(times):
        estimator.observe(model, JOB, gpu=gpu, duration_seconds=seconds, **how)


@pytest.fixture
def estimator():
    estimator = Estimator()
    teach(estimator, SLOW, 30), teach(estimator, FAST, 10)
    return estimator


def order(estimator, *candidates):
    return [placement.worker for placement in estimator.rank(MODEL, JOB, candidates)]


def test_the_time_until_a_worker_is_free_counts(estimator):
    slow, fast = estimator.rank(MODEL, JOB, [Candidate("fast", FAST, free_in_seconds=25), Candidate("slow", SLOW)])
    assert (slow.worker, fast.starts_in_seconds, fast.basis.samples) == ("slow", 25, 20)
    assert (slow.finishes_in_seconds, fast.finishes_in_seconds) == pytest.approx((30, 35), rel=0.01)
    assert order(estimator, Candidate("slow", SLOW), Candidate("fast", FAST, free_in_seconds=15)) == ["fast", "slow"]


def test_a_model_load_counts(estimator):
    teach(estimator, FAST, 50, times=4, conditions=Conditions(model_switched=True))
    cold = Candidate("fast", FAST, Conditions(model_switched=True))
    assert order(estimator, cold, Candidate("slow", SLOW)) == ["slow", "fast"]


def test_a_guess_does_not_outrank_a_measurement_that_is_about_as_good(estimator):
    assert order(estimator, Candidate("new", NEW), Candidate("fast", FAST, free_in_seconds=1)) == ["fast", "new"]


def test_a_gloomy_guess_is_put_to_the_test_once_the_best_worker_is_busy_and_then_gives_way(estimator):
    new, busy = Candidate("new", NEW), Candidate("fast", FAST, free_in_seconds=10)
    teach(estimator, NEW, 100, times=1)  # its first task loaded the model, and nobody said so
    assert order(estimator, busy, new) == ["new", "fast"]
    teach(estimator, NEW, 100, times=9)
    assert order(estimator, busy, new) == ["fast", "new"]


def test_of_two_like_workers_the_one_that_has_run_less_goes_first(estimator):
    teach(estimator, FAST, 10, worker="old")
    assert order(estimator, Candidate("old", FAST), Candidate("new", FAST))[0] == "new"


def test_a_schedule_spreads_a_burst_by_speed_and_changes_nothing(estimator):
    before = estimator.records()
    placements = estimator.schedule([(MODEL, JOB)] * 40, [Candidate("slow", SLOW), Candidate("fast", FAST)])
    on_slow = [placement for placement in placements if placement.worker == "slow"]
    assert [placement.starts_in_seconds for placement in on_slow] == pytest.approx(range(0, 300, 30), rel=0.01)
    assert max(placement.finishes_in_seconds for placement in placements) == pytest.approx(300, rel=0.01)
    assert estimator.records() == before


def test_a_schedule_keeps_each_model_where_it_is_loaded():
    estimator, other = Estimator(), Model("other")
    for model in (MODEL, other):
        teach(estimator, FAST, 10, model=model, conditions=Conditions(model_switched=False))
        teach(estimator, FAST, 50, times=4, model=model, conditions=Conditions(model_switched=True))
    jobs = [(model, JOB) for model in (MODEL, other, other, MODEL, MODEL, other)]
    placements = estimator.schedule(jobs, [Candidate("a", FAST), Candidate("b", FAST)])
    assert "".join(placement.worker for placement in placements) == "abbaab"


@pytest.mark.parametrize(
    "candidates", [["a"], [Candidate("a", FAST)] * 2, [Candidate(f"{n}", FAST) for n in range(1001)]]
)
def test_bad_candidates_are_refused(estimator, candidates):
    with pytest.raises(InvalidInput, match="candidates"):
        estimator.rank(MODEL, JOB, candidates)


def test_a_schedule_of_too_many_pairs_is_told_the_limit_that_it_passed():
    with pytest.raises(InvalidInput, match="jobs times candidates at most 100,000"):
        Estimator().schedule([(MODEL, JOB)] * 101, [Candidate(str(number), FAST) for number in range(1000)])
