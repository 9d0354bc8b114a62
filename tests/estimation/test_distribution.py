"""What an estimate's distribution answers, and that the range and the deadline are read from it."""

import math
import statistics

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tasktime import Conditions, Estimate, Estimator, InvalidInput, LlmWorkload, Settings
from tasktime.domain.distribution import Distribution
from tests.estimation.world import GPU, MODEL, World, llm, true_seconds

ASKED = LlmWorkload(text_input_bytes=2000, max_new_tokens=4096)
LAW = stats.fisk(c=3, scale=10)
SHARES = (0.1, 0.5, 0.9, 0.99)
EXACT = Distribution(SHARES, tuple(LAW.ppf(SHARES).tolist()))


def taught(**settings):
    world = World(0, **settings)
    for _ in range(400):
        job = llm(2000, round(world.random.lognormvariate(5.3, 0.6)), max_new_tokens=4096)
        world.completed(job, world.noisy(true_seconds(job)))
    return world


@given(st.floats(1e-6, 1 - 1e-6))
def test_a_log_logistic_law_is_followed_exactly_between_and_beyond_its_points(share):
    seconds = EXACT.quantile(share)
    assert seconds == pytest.approx(LAW.ppf(share))
    assert EXACT.chance_within(seconds) == pytest.approx(share, rel=1e-6)


@pytest.mark.parametrize("elapsed", [0, 3, 10, 30, 300])
def test_the_time_left_is_the_median_of_the_jobs_that_lasted_as_long(elapsed):
    assert EXACT.remaining_seconds(elapsed) == pytest.approx(LAW.isf(LAW.sf(elapsed) / 2) - elapsed, rel=1e-4)


def test_progress_takes_over_from_the_distribution():
    assert EXACT.remaining_seconds(12, progress=0.4) == pytest.approx(18)
    assert EXACT.remaining_seconds(12, progress=1) == 0
    assert EXACT.remaining_seconds(12) < EXACT.remaining_seconds(12, progress=0.01) < 12 * 99
    assert EXACT.remaining_seconds(1e9) > 1e8


@pytest.mark.parametrize("rate", [0.1, 0.01, 0.002, 0.001, 1e-5])
@pytest.mark.parametrize("more", [{}, {"cover_full_budget": True}])
@pytest.mark.parametrize("timed_out", [False, True])
@pytest.mark.parametrize("conditions", [None, Conditions(in_flight=4)])
def test_the_range_and_the_deadline_are_quantiles(rate, more, timed_out, conditions):
    world = taught(target_miss_rate=rate, **more)
    if timed_out:
        world.run(llm(max_new_tokens=4096), slowdown=math.inf, live=True)
    estimate = world.estimator.estimate(MODEL, ASKED, gpu=GPU, conditions=conditions)
    assert (estimate.low_seconds, estimate.high_seconds) == (estimate.quantile(0.1), estimate.quantile(0.9))
    assert estimate.quantile(1 - rate) == pytest.approx(world.deadline(ASKED, conditions=conditions))
    assert list(estimate.distribution.seconds) == sorted(estimate.distribution.seconds)


def test_an_estimate_answers_alike_after_a_trip_through_json():
    estimate = taught().estimator.estimate(MODEL, ASKED, gpu=GPU)
    assert msgspec.json.decode(msgspec.json.encode(estimate), type=Estimate) == estimate
    truth = [true_seconds(llm(tokens=round(math.exp(5.3 + 0.6 * statistics.NormalDist().inv_cdf(s))))) for s in SHARES]
    assert [estimate.quantile(share) for share in SHARES[:3]] == pytest.approx(truth[:3], rel=0.1)
    assert estimate.chance_within(truth[1]) == pytest.approx(0.5, abs=0.07)
    assert (estimate.chance_within(0), estimate.chance_within(1e9)) == (0, pytest.approx(1))


def test_the_relay_policy_knows_only_its_estimate():
    estimate = Estimator(Settings(policy="relay")).estimate(MODEL, llm(), gpu=GPU)
    seconds = estimate.seconds
    assert estimate.quantile(0.01) == pytest.approx(seconds) == estimate.quantile(0.99)
    assert (estimate.chance_within(seconds - 1), estimate.chance_within(seconds + 1)) == (0, 1)
    assert estimate.remaining_seconds(10) == pytest.approx(seconds - 10)


@pytest.mark.parametrize(
    ("method", "arguments", "field"),
    [
        ("quantile", [95], "share"),
        ("quantile", [0], "share"),
        ("chance_within", [-1], "seconds"),
        ("remaining_seconds", [math.nan], "elapsed_seconds"),
        ("remaining_seconds", [1, 40], "progress"),
    ],
)
def test_a_bad_argument_is_refused_by_name(method, arguments, field):
    with pytest.raises(InvalidInput) as refusal:
        getattr(Estimator().estimate(MODEL, llm(), gpu=GPU), method)(*arguments)
    assert refusal.value.field_name == field


def test_a_deadline_predicts_the_usual_time_and_not_the_budgets():
    estimator = taught().estimator
    estimate = estimator.estimate(MODEL, ASKED, gpu=GPU)
    assert (
        estimator.deadline(MODEL, ASKED, gpu=GPU).predicted_seconds == estimate.typical_seconds < estimate.seconds / 10
    )
