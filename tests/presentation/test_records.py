"""What pages and commands say of a record."""

import random
from itertools import product

import pytest

from tasktime import Conditions, Gpu, LlmWorkload, Model, Settings, TaskType, Workload
from tasktime.domain.question import Question
from tasktime.domain.sample import Outcome, Sample
from tasktime.estimation.adaptive.speed_change import Moment, speed_change
from tasktime.estimation.engine import Engine
from tasktime.estimation.scorecard import MISS_MEMORY, Point, Scorecard
from tasktime.estimation.serialization import packed
from tasktime.presentation.records import RecordView

MODEL, GPU = Model("m"), Gpu("G", 24)


def task(tokens=200, others=0, *, slowdown=1.0, prompt=100, **more):
    """Alone it takes 1 s and 40 tokens a second, and each other request adds a tenth."""
    fields = {
        "workload": LlmWorkload(input_tokens=prompt, completion_tokens=tokens, max_new_tokens=1000),
        "duration_seconds": (1 + tokens / 40) * (1 + others / 10) * slowdown,
        "conditions": Conditions(in_flight=others, mean_in_flight=others),
    }
    return Sample(model=MODEL, gpu=GPU, **fields | more)


def learned(samples, **settings):
    engine = Engine(Settings(**settings))
    for sample in samples:
        engine.learn(sample)
    return engine


def view(samples, **settings):
    return RecordView.of(learned(samples, **settings), 0)


@pytest.mark.parametrize("policy", ["adaptive", "relay"])
def test_it_says_how_much_slower_a_task_is_under_load(policy):
    record = view([task(n, others) for n in range(100, 300, 10) for others in (0, 10, 50)], policy=policy)
    assert [band.others for band in record.bands] == ["0", "8 to 15", "32 to 63"]
    assert [band.slowdown for band in record.bands] == pytest.approx([1, 2, 6])
    assert record.under_load == "6× as long beside 32 to 63 others"
    assert record.speeds == [("33.2", "output tokens/s overall, alone")]


def test_the_load_chart_rises_though_the_busy_tasks_are_short_and_a_burst_starts_from_nothing():
    alone = [task(tokens) for tokens in (10, 500, 1000) * 10]
    burst = [task(10, 20, conditions=Conditions(in_flight=ahead, mean_in_flight=20)) for ahead in range(21)]
    dots = view(alone + burst).load_chart().series[0].dots
    assert [dot.y for dot in dots] == pytest.approx([1, 3], rel=0.15)


def test_a_load_of_long_ago_is_forgotten():
    card = Scorecard()
    for others in [10] * 10 + [0] * (MISS_MEMORY + 500):
        card.add_usual(1, (1,), Conditions(in_flight=others), None)
    assert list(card.by_load) == [0]


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ({}, {"others": 25}, ""),
        ({}, {"tokens": 10}, ""),
        ({"others": 3}, {"others": 3, "slowdown": 2}, "slower"),
    ],
    ids=["load", "size", "speed"],
)
def test_only_a_change_of_speed_is_called_one(before, after, change):
    assert view([task(**before)] * 400 + [task(**after)] * 110).change.partition("× ")[2] == (
        change and f"{change} lately"
    )


def test_under_load_a_change_that_the_fits_own_error_could_explain_is_not_given():
    def change(spread, is_busy):
        return speed_change(*(Moment(0, packed((weight,)), packed((1,)), spread, is_busy) for weight in (1, 2)))

    assert (change(0.3, True), change(0.3, False), change(0.05, True)) == (None, 2, 2)


def test_a_term_never_has_two_speeds():
    record = view([task(tokens) for tokens in range(100, 900, 20)])
    assert record.not_told_apart == "constant, input"
    assert [(float(value), unit) for value, unit in record.speeds] == [(pytest.approx(40, 0.01), "output tokens/s")]


@pytest.mark.parametrize(
    ("cost", "speed"),
    [
        (0.5, ("0.500", "s × pixels")),
        (2e-4, ("0.200", "s per thousand pixels")),
        (3.2e-6, ("3.20", "s per million pixels")),
        (4e-18, ("4.00", "s per 10^18 pixels")),
    ],
)
def test_a_tiny_cost_is_given_for_many_units(cost, speed):
    jobs = [(Workload.of("upscale", pixels=seconds / cost), 1 + seconds) for seconds in (1, 5, 20) * 20]
    samples = [task(workload=job, duration_seconds=seconds) for job, seconds in jobs]
    assert view(samples, task_types=[TaskType("upscale", sizes=["pixels"])]).speeds[-1] == speed


def test_misses_are_a_true_count_among_the_latest_tasks():
    draw, card, missed = random.Random(1), Scorecard(), []
    for number in range(12_345):
        missed.append(draw.random() < (0.05 if number < 6000 else 0.004))
        card.add(Point(0, 20 if missed[-1] else 5, 5, 10, False))
        if number % 499 == 0:
            assert min(number + 1, 4500) <= card.recent_tasks <= MISS_MEMORY
            assert card.recent_misses == sum(missed[-card.recent_tasks :])


def test_a_point_comes_back_as_it_was_added():
    card = Scorecard()
    points = [Point(1.5, 2, 3, 4, *rest) for rest in product((False, True), (False, True), (None, 0, 5000))]
    for point in points:
        card.add(point)
    assert list(card.history()) == points


def test_a_callers_own_timeout_is_shown_and_is_no_miss():
    early, late = (task(timed_out=True, duration_seconds=seconds) for seconds in (20, 60))
    engine = learned([task()] * 15 + [early, early, late])
    record = RecordView.of(engine, 0)
    assert record.kinds_of_timeouts == ["1 whole task", "2 by callers"] and record.misses.counts == "1 of 6"
    assert [point.stopped_early for point in engine.history(0)[-3:]] == [True, True, False]


def test_a_deadline_far_beyond_every_task_is_flagged_unless_it_is_the_minimum():
    wide = view([task(outcome=Outcome(timeout_seconds=600))] * 20)
    assert wide.too_wide == "Deadlines of 10 min are 100× the longest recent task"
    at_minimum = view([task()] * 20, min_timeout_seconds=600)
    assert (at_minimum.too_wide, at_minimum.deadline.note) == ("", "the minimum; longest recent task 6 s")


@pytest.mark.parametrize(("others", "has_tools"), [(0, False), (3, False), (0, True)])
def test_a_records_limits_on_silence_are_those_that_its_usual_task_gets(others, has_tools):
    conditions = Conditions(in_flight=others, has_tools=has_tools, model_switched=False)
    stream = task(others=others, conditions=conditions, outcome=Outcome(first_token_seconds=2, longest_gap_seconds=0.5))
    engine = learned([stream] * 60, min_silence_seconds=1)
    given, record = engine.deadline(Question(MODEL, stream.workload, GPU, None, None, conditions)), engine.record(0)
    assert record.first_token_timeout_seconds == pytest.approx(given.first_token_timeout_seconds)
    assert record.stall_timeout_seconds == pytest.approx(given.stall_timeout_seconds)
