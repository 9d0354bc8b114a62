"""The small objects that a distribution is made of, each by itself."""

import math
import random

import numpy as np
import pytest

from tasktime import Conditions, Settings
from tasktime.estimation.adaptive.features import ALONE, Costs, Extent, Load
from tasktime.estimation.adaptive.record import Past
from tasktime.estimation.adaptive.unknowns import Crowding, Lengths, Levels, Luck, Window
from tasktime.estimation.timeouts import FIRST_TRIAL_AFTER, RAREST_TRIAL_AFTER, Backoff, Timeouts
from tasktime.estimation.workers import Pace

LEVELS = Levels.of(Settings(target_miss_rate=0.01))


@pytest.mark.parametrize("beyond", [0.5, 0.1, 0.01])
@pytest.mark.parametrize("draw", [lambda r: r.paretovariate(3), lambda r: r.uniform(1, 8)], ids=["heavy", "bounded"])
def test_a_window_holds_its_share_for_light_and_heavy_tails(beyond, draw):
    window, numbers, limit, over = Window(), random.Random(1), math.inf, 0
    for _ in range(20_000):
        over += (value := math.log(draw(numbers))) > limit
        if window.add(value, 250) and len(window) >= 10:
            limit = window.read(np.array([beyond])).item()
    assert over / 20_000 <= 1.15 * beyond
    assert beyond < 0.05 or over / 20_000 >= 0.85 * beyond


def test_one_value_moves_no_quantile_of_a_window_and_two_do():
    window, found = Window(), []
    for value in [1.0] * 100 + [20.0, 20.0]:
        window.add(value, 250)
        found.append(window.read(np.array([0.001])).item())
    assert found[-2] == pytest.approx(found[-3], rel=0.01) and found[-1] >= 20


def test_lengths_are_shown_by_like_or_larger_budgets_and_are_otherwise_a_guess():
    lengths = Lengths()
    for _ in range(20):
        lengths.add(300, 4096, 1, LEVELS)
    assert [lengths.for_budget(budget)[1] for budget in (200, 4096, 16_000, 16_384, None)] == [True] * 3 + [False] * 2
    assert lengths.for_budget(None)[0][LEVELS.median, 0] == pytest.approx(300, abs=1)


def timeouts_every(tasks, count, timeouts=None, had_trial_time=False):
    timeouts = timeouts or Timeouts()
    for _ in range(count):
        for _ in range(tasks):
            timeouts.finished(0.5, 0.001, overdue=False, shared=False)
        timeouts.timed_out(1.0, had_trial_time=had_trial_time, shared=False)
    return timeouts


def test_timeouts_within_the_miss_rate_or_in_one_run_start_no_trial():
    assert not timeouts_every(1000, 20).awaits_verdict
    assert not timeouts_every(0, 100).awaits_verdict


def test_a_trial_that_finds_a_hang_ends_and_makes_the_next_one_rare():
    timeouts = timeouts_every(50, FIRST_TRIAL_AFTER + 1)
    assert 100 < timeouts.trial_tasks_left <= 150
    timeouts_every(10, 1, timeouts, had_trial_time=True)
    assert (timeouts.trial_tasks_left, timeouts.trial_after, timeouts.found_hangs) == (0, RAREST_TRIAL_AFTER, True)


def test_a_task_that_only_a_trial_spared_stands_for_timeouts_before_it():
    timeouts = timeouts_every(50, FIRST_TRIAL_AFTER + 1)
    assert timeouts.finished(8, 0.001, overdue=True, shared=False) == 3
    assert Timeouts().finished(8, 0.001, overdue=True, shared=False) == 1


def test_a_backoff_triples_once_for_tasks_that_time_out_together_and_ends_when_one_fits():
    backoff, factors = Backoff(), []
    for overrun, timed_out in [(1, True), (1, True), (3, True), (2, False), (1e6, False), (0.9, False), (2, False)]:
        backoff.learn(overrun, timed_out)
        factors.append(backoff.factor)
    assert factors == [3, 3, 9, 6, 6, 1, 6]


@pytest.mark.parametrize("weight", [1, 0.2])
def test_the_spread_is_the_usual_absolute_error(weight):
    luck, numbers = Luck(), random.Random(1)
    for _ in range(3000):
        luck.learn_spread(numbers.gauss(0, 0.2), weight)
    assert luck.spread == pytest.approx(0.2 * math.sqrt(2 / math.pi), rel=0.3)


def test_a_load_is_forecast_to_rise_only_as_far_as_the_task_lasts_and_the_usual_load():
    crowding, rising = Crowding(usual=30, peak=50), Conditions(in_flight=10, in_flight_growth=2)
    assert [crowding.likely(rising, seconds).beside for seconds in (1, 5, 100)] == [12, 20, 30]
    assert crowding.likely(Conditions(in_flight=10), 100) == Load(10, 10)
    assert crowding.likely(Conditions(), 100) == Load(30, 30)


def test_the_highest_load_leaves_room_only_where_tasks_overlap():
    assert Crowding().highest(Conditions(in_flight=0), 5) == ALONE
    assert Crowding().highest(Conditions(in_flight=9), 5) == Load(15, 15)
    assert Crowding(peak=50).highest(Conditions(in_flight=9, in_flight_growth=1000), 5) == Load(100, 100)


def test_bursts_that_overtake_quiet_tasks_widen_the_room_for_arrivals():
    crowding, quiet = Crowding(), Conditions(in_flight=0)
    for tasks in range(8):
        crowding.learn(Load(0, 20), quiet, 5, tasks, 0.01)
    assert 20 <= crowding.highest(quiet, 5).beside <= 40
    assert crowding.highest(Conditions(), 5).beside >= 20


def test_only_a_jump_that_the_larger_sizes_bear_out_is_a_cliff():
    def cliff(*tasks):
        costs = Costs()
        for task in tasks:
            costs.add(*task)
        return costs.cliff()

    small = (1, 1.0), (2, 1.0)
    found = cliff(*small, (3, 8.0), (4, 8.0))
    assert (found.above, found.times) == (2, 8)
    assert cliff(*small, (3, 8.0)) is cliff(*small, (3, 8.0), (4, 1.0)) is cliff(*small, (8, 4.0), (16, 8.0)) is None


def test_beyond_the_load_seen_tasks_wait_for_one_another():
    crowding = Crowding()
    crowding.include(Load(9, 9))
    assert crowding.within_seen(Load(29, 29)) == (Load(9, 9), 3)


def test_an_extent_says_how_far_a_job_lies_outside_it():
    extent = Extent()
    extent.include((1.0, 100.0, 0.0))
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
        pace.add(ratio)
    assert pace.slowdown == slowdown


def test_honest_misses_at_the_miss_rate_seldom_start_a_trial():
    timeouts, numbers, in_trial = Timeouts(), random.Random(1), 0
    for _ in range(200_000):
        in_trial += timeouts.trial_tasks_left > 0
        if numbers.random() >= 0.01:
            timeouts.finished(0.5, 0.01, overdue=False)
        elif timeouts.trial_tasks_left:
            timeouts.finished(1.2, 0.01, overdue=True)
        else:
            timeouts.timed_out(1.0, had_trial_time=False)
    assert in_trial / 200_000 < 0.005
