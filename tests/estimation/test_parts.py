"""The small objects that a deadline is made of, each by itself."""

import math
import random

import pytest

from tasktime import Conditions
from tasktime.estimation.adaptive.crowding import ALONE, Crowding, Load
from tasktime.estimation.adaptive.extent import Extent
from tasktime.estimation.adaptive.noise import Noise
from tasktime.estimation.adaptive.past import Past
from tasktime.estimation.adaptive.quantile import Quantile
from tasktime.estimation.adaptive.widening import Widening
from tasktime.estimation.backoff import Backoff
from tasktime.estimation.tuning import TUNING, Tuning
from tasktime.estimation.workers import Pace


def test_there_are_at_most_25_constants():
    assert len(Tuning.__struct_fields__) <= 25


@pytest.mark.parametrize("miss_rate", [0.1, 0.01])
@pytest.mark.parametrize("draw", [lambda r: r.paretovariate(3), lambda r: r.uniform(1, 8)], ids=["heavy", "bounded"])
def test_a_quantile_holds_the_miss_rate_whatever_the_noise(miss_rate, draw):
    quantile, numbers, misses = Quantile(), random.Random(1), 0
    for _ in range(20_000):
        if draw(numbers) > quantile.factor(TUNING):
            quantile.missed()
            misses += 1
        else:
            quantile.met(miss_rate)
    assert misses / 20_000 == pytest.approx(miss_rate, rel=0.1)


def test_the_first_miss_is_free():
    quantile = Quantile()
    quantile.missed()
    assert quantile.factor(TUNING) == 1
    quantile.missed()
    assert quantile.factor(TUNING) == TUNING.quantile_step


def test_timeouts_widen_until_they_prove_to_be_hangs_and_finished_tasks_keep_what_they_needed():
    widening, factors = Widening(), []
    widening.finished(1.1, 0.01, TUNING)
    widening.finished(2.0, 0.01, TUNING)
    for _ in range(30):
        widening.timed_out(1.0, TUNING)
        factors.append(widening.factor(TUNING))
    assert max(factors) >= TUNING.widest
    assert factors[10:] == pytest.approx([2.0] * 20)


def test_a_finished_task_that_no_widening_would_have_saved_widens_nothing():
    widening = Widening()
    for _ in range(5):
        widening.finished(1000, 0.01, TUNING)
    assert widening.factor(TUNING) == 1


def test_a_backoff_triples_once_for_tasks_that_time_out_together_and_ends_when_one_fits():
    backoff, factors = Backoff(), []
    for overrun, timed_out in [(1, True), (1, True), (3, True), (2, False), (1e6, False), (0.9, False), (2, False)]:
        backoff.learn(overrun, timed_out, TUNING)
        factors.append(backoff.factor)
    assert factors == [3, 3, 9, 6, 6, 1, 6]


@pytest.mark.parametrize("news", [1, 0.2])
def test_noise_finds_the_spread_and_a_range_for_eight_tasks_in_ten(news):
    noise, numbers, within = Noise.unknown(TUNING), random.Random(1), 0
    for _ in range(3000):
        low, high = noise.range(1)
        error = numbers.gauss(0, 0.2)
        within += low <= math.exp(error) <= high
        noise.learn(error, error, news, TUNING)
    assert noise.spread == pytest.approx(0.2 * math.sqrt(2 / math.pi), rel=0.3)
    assert within / 3000 == pytest.approx(0.8, abs=0.05)


def test_the_cushion_grows_with_a_stricter_target_and_with_load():
    noise = Noise(0.2, [])
    assert noise.cushion(0.01, False, TUNING) == pytest.approx(0.8)
    assert noise.cushion(0.01, False, TUNING) < noise.cushion(0.01, True, TUNING) < noise.cushion(0.001, True, TUNING)


def test_a_load_is_forecast_to_rise_only_as_far_as_the_task_lasts_and_the_usual_load():
    crowding, rising = Crowding(usual=30, peak=50), Conditions(in_flight=10, in_flight_growth=2)
    assert [crowding.likely(rising, seconds).beside for seconds in (1, 5, 100)] == [12, 20, 30]
    assert crowding.likely(Conditions(in_flight=10), 100) == Load(10, 10)
    assert crowding.likely(Conditions(), 100) == Load(30, 30)


def test_the_highest_load_leaves_room_only_where_tasks_overlap():
    assert Crowding().highest(Conditions(in_flight=0), 5, TUNING) == ALONE
    assert Crowding().highest(Conditions(in_flight=9), 5, TUNING) == Load(15, 15)
    assert Crowding(peak=50).highest(Conditions(in_flight=9, in_flight_growth=1000), 5, TUNING) == Load(100, 100)
    assert Crowding(peak=50).highest(Conditions(), 5, TUNING).beside > 50


def test_bursts_that_overtake_quiet_tasks_widen_the_room_for_arrivals():
    crowding, quiet = Crowding(), Conditions(in_flight=0)
    for tasks in range(8):
        crowding.learn(Load(0, 20), quiet, 5, tasks, 0.01, TUNING)
    assert crowding.highest(quiet, 5, TUNING).beside == 20


def test_beyond_the_load_seen_tasks_wait_for_one_another():
    crowding = Crowding()
    crowding.include(Load(9, 9))
    assert crowding.within_seen(Load(29, 29)) == (Load(9, 9), 3)


def test_an_extent_says_how_far_a_job_lies_outside_it():
    extent = Extent.of((1.0, 100.0, 0.0))
    extent.include((1.0, 400.0, 0.0))
    assert extent.holds((1, 250, 0)) and not extent.holds((1, 250, 1))
    assert (extent.times_beyond((1, 1200, 5)), extent.lowered((1, 1200, 5))) == (3, (1, 400, 0))
    assert extent.raised((1, 10, 0)) == (1, 100, 0)


def test_the_past_keeps_few_weights_and_still_one_of_about_any_age():
    past = Past()
    for tasks in range(1, 5001):
        past.add((float(tasks),))
        assert len(past.weights) <= 20
    for tasks_ago in (1, 7, 50, 200):
        assert tasks_ago <= 5000 - round(5000 / past.change((1.0,), tasks_ago)) <= 2 * tasks_ago


@pytest.mark.parametrize(
    ("ratios", "slowdown"),
    [
        ([4, 4, 4], 1),
        ([1, 1, 9, 1, 1], 1),
        ([0.9, 1.1, 0.8, 1.2, 1], 1),
        ([1, 4, 5, 4, 6], 4),
        ([0.5, 0.4, 0.5, 3], 0.5),
    ],
)
def test_a_workers_slowdown_is_what_all_but_one_of_its_latest_tasks_agree_on(ratios, slowdown):
    pace = Pace()
    for ratio in ratios:
        pace.add(ratio, TUNING.tasks_judged)
    assert pace.slowdown == slowdown
